"""A chunk of Chrome records as the compiled scanner reads it, with no Python object for each record.

Only plain numbers are read here. Every other value goes to msgspec, once for each distinct text.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from profviz.arrays.indexing import Array, Ints, Mask, signed
from profviz.readers.chrome import scanner
from profviz.readers.chrome.records import ChromeEvent, Track
from profviz.readers.chrome.span_args import MemoryFields, SpanFields, field_value, fields_of
from profviz.readers.chrome.timestamps import nanoseconds, parse_microseconds
from profviz.readers.typed_columns import MISSING_NS, Coded

_OUTER = fields_of(ChromeEvent)
_INNER = [field.encode_name for struct in (SpanFields, MemoryFields) for field in fields_of(struct).values()]
_KEYS = scanner.key_table(list(_OUTER), "args", _INNER)
_NUMBER = {name: number for number, name in enumerate(_OUTER)}
_INNER_NUMBER = {name: number for number, name in enumerate(_INNER, len(_OUTER))}
# A chunk of shorter records than this is left to the other reader.
_LEAST_RECORD_BYTES = 32


def scanned(chunk: bytes | memoryview) -> "ScannedEvents | None":
    """None if the scanner refuses the chunk, or msgspec one of its values."""
    text = np.frombuffer(chunk, dtype=np.uint8)
    spans = np.empty((len(text) // _LEAST_RECORD_BYTES + 8, len(_OUTER) + len(_INNER), 2), dtype=np.int32)
    if (count := scanner.scan(text, *_KEYS, spans)) == scanner.REFUSED:
        return None
    try:
        if text.max() > 127:
            str(chunk, "utf-8")
        return ScannedEvents(_Values(text, spans[:count]))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


class _Values:
    def __init__(self, text: Array, spans: Ints) -> None:
        self.text, self.spans = text, spans

    def has(self, key: int, rows: Ints) -> Mask:
        found: Mask = self.spans[rows, key, 0] > 0
        return found

    def distinct(self, keys: Sequence[int], rows: Ints) -> tuple[Ints, Ints]:
        """Each row's code, and each code's first row."""
        codes, firsts = np.empty(len(rows), dtype=np.int32), np.empty(len(rows), dtype=np.int64)
        table = np.full(2 << len(rows).bit_length(), -1, dtype=np.int32)
        count = scanner.number_texts(
            self.text, self.spans, rows, np.array(keys, np.int64), table, codes, firsts
        )
        return codes, firsts[:count]

    def numbers(self, key: int, rows: Ints) -> list[Array]:
        """Each number's whole part, its fraction, how many decimals that has, and whether it is plain."""
        found = [np.empty(len(rows), dtype) for dtype in (np.int64, np.int64, np.int8, bool)]
        scanner.read_numbers(self.text, self.spans, rows, key, *found)
        return found

    def joined(self, key: int, rows: Ints) -> bytes:
        size = int((self.spans[rows, key, 1] - self.spans[rows, key, 0]).sum()) + 5 * len(rows) + 2
        joined = np.empty(size, dtype=np.uint8)
        return joined[: scanner.join(self.text, self.spans, rows, key, joined)].tobytes()

    def decoded(self, key: int, rows: Ints, type: Any = msgspec.Raw) -> list[Any]:
        return msgspec.json.decode(self.joined(key, rows), type=list[type])


class ScannedEvents:
    """An `EventBatch`. Every value that `ChromeEvent` can refuse is decoded at once, so both agree."""

    def __init__(self, values: _Values) -> None:
        self._values, rows = values, np.arange(len(values.spans))
        codes, firsts = values.distinct([_NUMBER[name] for name in Track._fields], rows)
        tracks = zip(*(self._field(name, firsts) for name in Track._fields), strict=True)
        self.tracks: Coded[tuple[Any, ...]] = Coded(codes, list(tracks))
        codes, firsts = values.distinct([_NUMBER["name"]], rows)
        self.names: Coded[Any] = Coded(codes, self._field("name", firsts))
        self._ids, _, decimals, is_plain = values.numbers(_NUMBER["id"], rows)
        has_id2 = values.has(_NUMBER["id2"], rows)
        self._has_plain_id = is_plain & (decimals == 0) & ~has_id2
        self.events(np.flatnonzero(values.has(_NUMBER["id"], rows) & ~self._has_plain_id | has_id2))

    def _field(self, name: str, rows: Ints) -> list[Any]:
        return self._values.decoded(_NUMBER[name], rows, _OUTER[name].type)

    def events(self, rows: Ints) -> list[ChromeEvent]:
        return list(map(ChromeEvent, *(self._field(name, rows) for name in _OUTER))) if len(rows) else []

    def times(self, field: str, rows: Ints) -> tuple[Ints, Ints]:
        whole, fraction, decimals, is_plain = self._values.numbers(_NUMBER[field], rows)
        ns, fits = nanoseconds(whole, fraction, decimals)
        if len(odd := np.flatnonzero(~(is_plain & fits))):
            ns[odd], decimals[odd] = MISSING_NS, 0
            odd = odd[self._values.has(_NUMBER[field], rows[odd])]
        if len(odd):
            ns[odd], decimals[odd] = parse_microseconds(self._field(field, rows[odd]))
        return ns, decimals

    def plain_ids(self, rows: Ints) -> tuple[Ints, Mask]:
        return self._ids[rows], self._has_plain_id[rows]

    def args(self, rows: Ints, struct: Any) -> "_ScannedArgs":
        return _ScannedArgs(self._values, rows, struct)


class _ScannedArgs:
    """The `Args` of some scanned records."""

    def __init__(self, values: _Values, rows: Ints, struct: Any) -> None:
        self._values, self._rows, self._fields = values, rows, fields_of(struct)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def text(self) -> bytes:
        return self._values.joined(_NUMBER["args"], self._rows)

    def integers(self, field: str) -> Ints:
        key, default = _INNER_NUMBER[self._fields[field].encode_name], self._fields[field].default
        if not (is_given := self._values.has(key, self._rows)).any():
            return np.full(len(self), default, dtype=np.int8)
        whole, _, decimals, is_plain = self._values.numbers(key, self._rows)
        whole[~is_given] = default
        is_read = is_plain & (decimals == 0) & (self._fields[field].type is int)
        if len(odd := np.flatnonzero(is_given & ~is_read)):
            codes, values = self._coded(field, self._rows[odd])
            whole[odd] = signed(list(values))[codes]
        return whole

    def values(self, field: str) -> Coded[Any]:
        return self._coded(field, self._rows)

    def _coded(self, name: str, rows: Ints) -> Coded[Any]:
        field = self._fields[name]
        key = _INNER_NUMBER[field.encode_name]
        if not self._values.has(key, rows).any():
            return Coded(0, [field_value(None, field)])
        codes, firsts = self._values.distinct([key], rows)
        texts = zip(self._values.decoded(key, firsts), self._values.has(key, firsts).tolist(), strict=True)
        return Coded(codes, [field_value(text if is_given else None, field) for text, is_given in texts])
