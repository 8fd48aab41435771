"""Every event's recorded arguments, kept as compressed JSON and parsed on demand.

Arguments are half of a trace file and few are ever looked at.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import msgspec
import pyarrow as pa

_CODEC = pa.Codec("zstd", compression_level=1)
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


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


class ArgsStore:
    """Blocks, addressed by one running row number."""

    def __init__(self, blocks: Iterable[ArgsBlock] = ()) -> None:
        self.blocks = tuple(blocks)
        self._first_rows = [0, *accumulate(block.rows for block in self.blocks)]

    def __len__(self) -> int:
        return self._first_rows[-1]

    def get(self, row: int) -> dict[str, Any]:
        if row < 0:
            return {}
        index = bisect_right(self._first_rows, row) - 1
        text = bytes(self.blocks[index].unpack()[row - self._first_rows[index]])
        value = json.loads(text.decode(errors="replace"))
        if value is None:
            return {}
        return value if isinstance(value, dict) else {"value": value}
