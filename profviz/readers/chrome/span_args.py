"""Extract the arguments that become columns, such as shapes and sequence numbers, from Kineto's JSON."""

from functools import cache
from operator import attrgetter
from typing import Any, Protocol

import msgspec
import numpy as np

from profviz.arrays.indexing import Ints, signed
from profviz.readers.typed_columns import Coded, coded

_NO_SHAPES = msgspec.Raw(b"")


class SpanFields(msgspec.Struct, gc=False):
    sequence_nr: int = msgspec.field(name="Sequence number", default=-1)
    forward_thread: int = msgspec.field(name="Fwd thread id", default=-1)
    correlation: int = -1
    external_id: int = msgspec.field(name="External id", default=0)
    python_id: int = msgspec.field(name="Python id", default=0)
    finished: bool = True
    call_stack: str = msgspec.field(name="Call stack", default="")
    shapes: msgspec.Raw = msgspec.field(name="Input Dims", default=_NO_SHAPES)
    shapes_2021: msgspec.Raw = msgspec.field(name="Input dims", default=_NO_SHAPES)


class MemoryFields(msgspec.Struct, gc=False):
    bytes: int = msgspec.field(name="Bytes", default=0)
    address: int = msgspec.field(name="Addr", default=-1)
    allocated_bytes: int = msgspec.field(name="Total Allocated", default=-1)
    reserved_bytes: int = msgspec.field(name="Total Reserved", default=-1)
    device_type: int = msgspec.field(name="Device Type", default=0)
    device_index: int = msgspec.field(name="Device Id", default=-1)


class Args(Protocol):
    """The arguments of a batch of records, as the fields of `SpanFields` or `MemoryFields`."""

    @property
    def text(self) -> bytes:
        """All their arguments, as a JSON list."""

    def __len__(self) -> int: ...

    def integers(self, field: str) -> Ints: ...

    def values(self, field: str) -> Coded[Any]:
        """A field that is no number. Raw JSON is given as bytes."""


@cache
def fields_of(struct: Any) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(struct)}


def field_value(text: msgspec.Raw | None, field: msgspec.structs.FieldInfo) -> Any:
    """One argument's value. One of the wrong type counts as absent: other tools reuse Kineto's keys."""
    if field.type is msgspec.Raw:
        return bytes(text or b"")
    try:
        return field.default if text is None else msgspec.json.decode(text, type=field.type, strict=False)
    except msgspec.ValidationError:
        return field.default


class DecodedArgs:
    """The `Args` in a JSON list."""

    def __init__(self, text: bytes, struct: Any) -> None:
        self.text, self._fields = text, fields_of(struct)
        self._parsed = _parse_args(text, struct)

    def __len__(self) -> int:
        return len(self._parsed)

    def integers(self, field: str) -> Ints:
        if self._has(field):
            return _integers(self._parsed, field)
        return np.full(len(self), self._fields[field].default, dtype=np.int8)

    def values(self, field: str) -> Coded[Any]:
        if not self._has(field):
            return Coded(0, [field_value(None, self._fields[field])])
        values = map(attrgetter(field), self._parsed)
        return coded(map(bytes, values) if self._fields[field].type is msgspec.Raw else values)

    def _has(self, field: str) -> bool:
        """Whether any record has this argument. It is often absent, and a text search beats a loop."""
        key = f'"{self._fields[field].encode_name}"'.encode()
        # First search for the key's first letter alone. That is many times faster, and some letters are rare.
        return key[1:2] in self.text and key in self.text


def _parse_args(text: bytes, struct: Any) -> list[Any]:
    try:
        parsed: list[Any] = msgspec.json.decode(text, type=list[struct | None], strict=False)
    except (msgspec.ValidationError, UnicodeDecodeError):
        whole = text.decode(errors="replace")
        return [_parse_odd_args(one, struct) for one in msgspec.json.decode(whole, type=list[msgspec.Raw])]
    if all(parsed):
        return parsed
    blank = struct()
    return [found or blank for found in parsed]


def _parse_odd_args(text: msgspec.Raw, struct: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=struct, strict=False)
    except msgspec.ValidationError:
        is_object = bytes(text).startswith(b"{")
    members = msgspec.json.decode(text, type=dict[str, msgspec.Raw]) if is_object else {}
    return struct(*(field_value(members.get(one.encode_name), one) for one in fields_of(struct).values()))


def _integers(parsed: list[Any], field: str) -> Ints:
    try:
        return np.fromiter(map(attrgetter(field), parsed), dtype=np.int64, count=len(parsed))
    except OverflowError:
        return signed(list(map(attrgetter(field), parsed)))
