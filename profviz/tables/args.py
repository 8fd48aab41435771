"""Every event's recorded arguments, kept as compressed JSON and parsed on demand.

Arguments make up half of a trace file, but few of them are ever read.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from profviz.arrays.indexing import Ints, split_by

_BLOCK_ROWS = 16_384
_Fields = TypeVar("_Fields")
_CODEC = pa.Codec("zstd", compression_level=1)
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


def parse_json(text: bytes) -> Any:
    """Parse JSON, leaving very long integers as text, since Python refuses thousands of digits."""
    return json.loads(
        text.decode(errors="replace"), parse_int=lambda digits: int(digits) if len(digits) < 100 else digits
    )


def parse_list(text: str | bytes) -> list[Any]:
    """Parse a JSON list, such as an op's shapes. Any other input gives an empty list."""
    try:
        value = json.loads(text)
    except ValueError:
        return []
    return value if isinstance(value, list) else []


@dataclass(frozen=True)
class ArgsBlock:
    """A JSON array with the arguments of `rows` consecutive events."""

    rows: int
    text_bytes: int
    compressed: bytes

    @classmethod
    def pack(cls, text: bytes, rows: int) -> "ArgsBlock":
        return cls(rows, len(text), _CODEC.compress(text, asbytes=True))

    def unpack(self) -> list[msgspec.Raw]:
        return _split(_CODEC.decompress(self.compressed, self.text_bytes, asbytes=True))


def _batches(rows: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(rows)
    return iter(lambda: list(islice(rest, _BLOCK_ROWS)), [])


class ArgsStore:
    """The arguments of all events, in compressed blocks. The events' `args_row` column indexes them."""

    def __init__(self, blocks: Iterable[ArgsBlock] = ()) -> None:
        self.blocks = tuple(blocks)
        self._first_rows = [0, *accumulate(block.rows for block in self.blocks)]

    @classmethod
    def of(cls, rows: Iterable[Any]) -> "ArgsStore":
        """Build a store from each event's arguments, given as a dict or a `msgspec.Raw` of JSON text."""
        return cls(ArgsBlock.pack(msgspec.json.encode(batch), len(batch)) for batch in _batches(rows))

    @classmethod
    def of_texts(cls, rows: Iterable[bytes]) -> "ArgsStore":
        return cls(ArgsBlock.pack(b"[%b]" % b",".join(batch), len(batch)) for batch in _batches(rows))

    def __len__(self) -> int:
        return self._first_rows[-1]

    def texts(self, rows: Ints) -> list[bytes]:
        """The JSON text of the arguments at `rows`. Each compressed block is unpacked only once."""
        found = np.full(len(rows), b"null", dtype=object)
        block = np.searchsorted(self._first_rows, rows, "right") - 1
        for positions in split_by(block, np.flatnonzero(rows >= 0)):
            index = int(block[positions[0]])
            unpacked, offsets = self.blocks[index].unpack(), rows[positions] - self._first_rows[index]
            found[positions] = np.fromiter(map(bytes, map(unpacked.__getitem__, offsets.tolist())), object)
        texts: list[bytes] = found.tolist()
        return texts

    def decoded(self, rows: Ints, fields: type[_Fields]) -> list[_Fields]:
        """Decode the arguments at `rows` into the msgspec struct `fields`, which lists the wanted keys."""
        objects = b",".join(text if text.startswith(b"{") else b"{}" for text in self.texts(rows))
        return msgspec.json.decode(b"[" + objects + b"]", type=list[fields])  # type: ignore[valid-type]

    def subset(self, rows: Ints) -> "ArgsStore":
        """A new `ArgsStore` with only the arguments in `rows`, in that order."""
        batches = (self.texts(rows[at : at + _BLOCK_ROWS]) for at in range(0, len(rows), _BLOCK_ROWS))
        return ArgsStore.of_texts(chain.from_iterable(batches))

    def get(self, row: int) -> dict[str, Any]:
        value = parse_json(self.texts(np.array([row]))[0])
        if value is None:
            return {}
        return value if isinstance(value, dict) else {"value": value}
