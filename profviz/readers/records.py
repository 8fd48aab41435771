"""Gather trace records into columns, batch by batch, whichever source they come from."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from profviz.readers.clock import json_array
from profviz.tables.args import ArgsBlock
from profviz.tables.arrays import Array, Ints
from profviz.tables.notes import Notes

_Key = TypeVar("_Key", bound=Hashable)
_NO_SHAPES = msgspec.Raw(b"")


class Track(NamedTuple):
    """What a record shares with thousands of others, so it is looked at once."""

    ph: Any
    cat: Any
    pid: Any
    tid: Any


class OpenOp(NamedTuple):
    """An op or label that had not ended when a live profiler stopped."""

    name: str
    is_label: bool
    tid: int


class Interner(Generic[_Key]):
    """Numbers values in the order that they are first seen."""

    def __init__(self) -> None:
        self._numbers: defaultdict[_Key, int] = defaultdict(count().__next__)

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, values: Iterable[_Key]) -> Ints:
        return np.fromiter(map(self._numbers.__getitem__, values), dtype=np.int32)

    def values(self) -> list[_Key]:
        return list(self._numbers)


class _SpanArgs(msgspec.Struct, gc=False):
    """The arguments that become columns."""

    sequence_nr: int = msgspec.field(name="Sequence number", default=-1)
    forward_thread: int = msgspec.field(name="Fwd thread id", default=-1)
    correlation: int = -1
    external_id: int = msgspec.field(name="External id", default=0)
    python_id: int = msgspec.field(name="Python id", default=0)
    finished: bool = True
    call_stack: str = msgspec.field(name="Call stack", default="")
    shapes: msgspec.Raw = msgspec.field(name="Input Dims", default=_NO_SHAPES)
    early_shapes: msgspec.Raw = msgspec.field(name="Input dims", default=_NO_SHAPES)


class _MemoryArgs(msgspec.Struct, gc=False):
    bytes: int = msgspec.field(name="Bytes", default=0)
    address: int = msgspec.field(name="Addr", default=-1)
    allocated_bytes: int = msgspec.field(name="Total Allocated", default=-1)
    reserved_bytes: int = msgspec.field(name="Total Reserved", default=-1)
    device_type: int = msgspec.field(name="Device Type", default=0)
    device_index: int = msgspec.field(name="Device Id", default=-1)


class Columns:
    """A table that grows by batches."""

    def __init__(self) -> None:
        self._parts: defaultdict[str, list[Array]] = defaultdict(list)

    def append(self, **columns: Array) -> None:
        for name, values in columns.items():
            self._parts[name].append(values)

    def finish(self) -> dict[str, Array]:
        """The whole columns. Each one's batches are freed before the next is joined."""
        return {name: np.concatenate(self._parts.pop(name)) for name in list(self._parts)}


class Records:
    """The spans, arrows and allocations of one source, before their meaning is worked out."""

    def __init__(self) -> None:
        self.tracks: Interner[tuple[Any, ...]] = Interner()
        self.names: Interner[Any] = Interner()
        self.shapes: Interner[bytes] = Interner()
        self.call_stacks: Interner[str] = Interner()
        self.spans, self.arrows, self.memory = Columns(), Columns(), Columns()
        self.blocks: list[ArgsBlock] = []
        self.labels: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
        """The names of processes and threads, by (what is named, pid, tid)."""
        self.notes: Notes = Counter()
        self.open_ops: list[OpenOp] = []

    def add_spans(self, names: Iterable[Any], args: Sequence[Any], **columns: Array) -> None:
        """Add spans with their arguments as JSON text. `columns` has track, start_ns and dur_ns."""
        text = json_array(args)
        parsed = _parse_args(text, _SpanArgs)
        if args:
            self.blocks.append(ArgsBlock.pack(text, len(args)))

        # Most traces lack most arguments, and looking for a key in the text is far quicker than a pass.
        def integers(field: str, key: bytes, default: int) -> Ints:
            return _integers(parsed, field) if key in text else np.full(len(args), default, dtype=np.int8)

        def numbered(interner: Interner[Any], values: Iterable[Any] | None, default: Hashable) -> Ints:
            return interner.number([default]).repeat(len(args)) if values is None else interner.number(values)

        shapes: Iterable[bytes] | None = None
        if b'"Input dims"' in text:
            shapes = (bytes(found.shapes or found.early_shapes) for found in parsed)
        elif b'"Input Dims"' in text:
            shapes = map(bytes, map(attrgetter("shapes"), parsed))
        stacks = map(attrgetter("call_stack"), parsed) if b'"Call stack"' in text else None
        self.spans.append(
            name=self.names.number(names),
            sequence_nr=integers("sequence_nr", b'"Sequence number"', -1).astype(np.int64),
            forward_thread=integers("forward_thread", b'"Fwd thread id"', -1).astype(np.int32),
            correlation=integers("correlation", b'"correlation"', -1),
            order=integers("external_id", b'"External id"', 0).astype(np.int64)
            + integers("python_id", b'"Python id"', 0),
            finished=integers("finished", b'"finished"', 1).astype(bool),
            call_stack=numbered(self.call_stacks, stacks, ""),
            shapes=numbered(self.shapes, shapes, b""),
            **columns,
        )

    def add_memory(self, args: Sequence[Any], track: Ints, start_ns: Ints) -> None:
        parsed = _parse_args(json_array(args), _MemoryArgs)
        columns = {name: _integers(parsed, name) for name in _MemoryArgs.__struct_fields__}
        self.memory.append(track=track, start_ns=start_ns, **columns)


def _parse_args(text: bytes, struct: Any) -> list[Any]:
    try:
        parsed: list[Any] = msgspec.json.decode(text, type=list[struct | None], strict=False)
    except (msgspec.ValidationError, UnicodeDecodeError):
        whole = text.decode(errors="replace")
        return [_parse_odd_args(one, struct) for one in msgspec.json.decode(whole, type=list[msgspec.Raw])]
    blank = struct()
    return [blank if found is None else found for found in parsed]


def _parse_odd_args(text: msgspec.Raw, struct: Any) -> Any:
    """Keep the fields of the expected type. Other tools give the same keys other meanings."""
    try:
        return msgspec.json.decode(text, type=struct, strict=False)
    except msgspec.ValidationError:
        parsed = struct()
    if bytes(text).startswith(b"{"):
        members = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        for field in msgspec.structs.fields(struct):
            try:
                value = msgspec.json.decode(members[field.encode_name], type=field.type, strict=False)
            except (KeyError, msgspec.ValidationError):
                continue
            setattr(parsed, field.name, value)
    return parsed


def _integers(parsed: list[Any], field: str) -> Ints:
    return signed(list(map(attrgetter(field), parsed)))


def signed(values: list[int]) -> Ints:
    """An int64 column. torch gives -1 and high addresses as unsigned."""
    try:
        return np.fromiter(values, dtype=np.int64, count=len(values))
    except OverflowError:
        return np.array([value % 2**64 for value in values], dtype=np.uint64).view(np.int64)
