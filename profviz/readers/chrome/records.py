"""Collect Chrome events into columns, batch by batch. `conversion` interprets them once all are in.

A live profiler's results are the same Kineto records that it would export, so they are collected here too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from profviz.arrays.blocks import concatenated
from profviz.arrays.indexing import Array, Ints
from profviz.readers.chrome.span_args import Args, DecodedArgs, MemoryFields, SpanFields
from profviz.readers.chrome.timestamps import json_array
from profviz.readers.typed_columns import Interner
from profviz.tables.args import ArgsBlock
from profviz.tables.notes import Notes

_Scalar = str | int | float | None
_NULL = msgspec.Raw(b"null")


class ChromeEvent(msgspec.Struct, gc=False):
    """One record of a Chrome trace. Times stay text so that they lose no digits, and `args` stay raw."""

    ph: _Scalar = None
    cat: _Scalar = None
    name: _Scalar = None
    pid: _Scalar = None
    tid: _Scalar = None
    ts: msgspec.Raw = _NULL
    dur: msgspec.Raw = _NULL
    args: msgspec.Raw = _NULL
    id: Any = None
    id2: Any = None


class Track(NamedTuple):
    """A record's type, category, process and thread. Many events share these, so we interpret them once."""

    ph: Any
    cat: Any
    pid: Any
    tid: Any


class OpenOp(NamedTuple):
    """An op or a `record_function` label that had not ended when a live profiler stopped."""

    name: str
    is_label: bool
    tid: int


class ColumnBatches:
    """A table that is built by appending batches of rows, and concatenated once at the end."""

    def __init__(self) -> None:
        self._parts: defaultdict[str, list[Array]] = defaultdict(list)

    def append(self, **columns: Array) -> None:
        for name, values in columns.items():
            self._parts[name].append(values)

    def extend(self, other: "ColumnBatches", new_numbers: dict[str, Ints]) -> None:
        for name, parts in other._parts.items():
            self._parts[name] += [new_numbers[name][part] for part in parts] if name in new_numbers else parts

    def so_far(self, name: str) -> Array:
        return np.concatenate(self._parts[name])

    def finish(self) -> dict[str, Array]:
        """Join the batches, freeing them column by column. A column that got no batch reads as empty."""
        joined = {name: concatenated(self._parts.pop(name)) for name in list(self._parts)}
        return defaultdict(lambda: np.empty(0, dtype=np.int64), joined)


class Records:
    """The spans, flow arrows and allocations of one file or profiler, in columns, not yet interpreted."""

    def __init__(self) -> None:
        self.tracks: Interner[tuple[Any, ...]] = Interner()
        self.names: Interner[Any] = Interner()
        self.shapes: Interner[bytes] = Interner()
        self.call_stacks: Interner[str] = Interner()
        self.spans, self.arrows, self.memory = ColumnBatches(), ColumnBatches(), ColumnBatches()
        self.blocks: list[ArgsBlock] = []
        self.labels: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
        """The names of processes and threads, by (what is named, pid, tid)."""
        self.own_tables: list[bytes] = []
        """The tables in a file that `to_chrome` wrote."""
        self.notes: Notes = Counter()
        self.open_ops: list[OpenOp] = []
        self.call_lines: dict[int, int] = {}
        """The source line of each call from the user's code, by its start time. Only `pv.record` has it."""

    def extend(self, part: "Records") -> None:
        """Append the records that another thread read, renumbering their names, tracks and so on."""
        interners = {"track": "tracks", "name": "names", "shapes": "shapes", "call_stack": "call_stacks"}
        numbers = {
            column: getattr(self, name).number(getattr(part, name).values())
            for column, name in interners.items()
        }
        for table in ("spans", "arrows", "memory"):
            getattr(self, table).extend(getattr(part, table), numbers)
        self.blocks += part.blocks
        self.own_tables += part.own_tables
        self.notes.update(part.notes)
        for named, labels in part.labels.items():
            self.labels[named] |= labels

    def add_spans(self, names: Iterable[Any], texts: Sequence[Any], **columns: Array) -> None:
        """Add spans with their arguments as JSON text. `columns` has track, start_ns and dur_ns."""
        self.add_span_columns(self.names.number(names), DecodedArgs(json_array(texts), SpanFields), **columns)

    def add_span_columns(self, name: Ints, args: Args, **columns: Array) -> None:
        """Like `add_spans`, with the names' numbers in `self.names`."""
        if len(args):
            self.blocks.append(ArgsBlock.pack(args.text, len(args)))

        def numbered(interner: Interner[Any], field: str) -> Ints:
            codes, values = args.values(field)
            return interner.number(values).take(np.broadcast_to(codes, len(args)))

        shapes, shapes_2021 = (numbered(self.shapes, field) for field in ("shapes", "shapes_2021"))
        self.spans.append(
            name=name,
            sequence_nr=args.integers("sequence_nr").astype(np.int64),
            forward_thread=args.integers("forward_thread").astype(np.int32),
            correlation=args.integers("correlation"),
            order=args.integers("external_id").astype(np.int64) + args.integers("python_id"),
            finished=args.integers("finished").astype(bool),
            call_stack=numbered(self.call_stacks, "call_stack"),
            shapes=np.where(shapes == self.shapes.number([b""]), shapes_2021, shapes),
            **columns,
        )

    def add_memory(self, args: Args, track: Ints, start_ns: Ints) -> None:
        numbers = {name: args.integers(name).astype(np.int64) for name in MemoryFields.__struct_fields__}
        self.memory.append(track=track, start_ns=start_ns, **numbers)
