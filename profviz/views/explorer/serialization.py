"""Serialize a table for the browser, in a notebook or a page. web/data/unpack.js reads it.

The bytes are gzipped. Inside are the length of a JSON header in 4 bytes, the header, and then each array.
"""

import gzip
import json
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Array

Table: TypeAlias = dict[str, Any]
"""Data for the browser: a JSON-like dict that may also contain NumPy arrays and `bytes`."""

# int64 is sent as float64, which holds nanoseconds exactly for 104 days. JavaScript's BigInt is slow.
_SENT_AS = {"b": "uint8", "f": "float64", "i1": "int8", "i2": "int32", "i4": "int32", "i8": "float64"}
# Larger integers are sent raw: the browser decodes in float64 (53 bits), and delta and zigzag coding add 2.
_LARGEST = 2**50
_SAMPLES = 20_000


def pack(table: Table, level: int = 1) -> bytes:
    """Serialize and gzip a table. A live notebook uses a low `level` for speed, and a file a high one."""
    contents: list[bytes] = []

    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray | bytes):
            layout, content = _array(value)
            contents.append(content)
            return {"$array": layout}
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [item if type(item) in (str, int) else convert(item) for item in value]
        if value is None or pd.isna(value):
            return None
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps(convert(table)).encode()
    return gzip.compress(b"".join([len(header).to_bytes(4, "little"), header, *contents]), level, mtime=0)


def floats(column: pd.Series) -> Any:
    """Convert a column to a float64 array, with NaN for missing values."""
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def _array(array: Array | bytes) -> tuple[list[Any], bytes]:
    """Encode an array as its header, [type, length, byte planes or 0 if raw, is delta-coded], and bytes.

    Integers are written in byte planes: all lowest bytes, then all second bytes, and so on. That puts the
    similar high bytes side by side, so gzip compresses them much better.
    """
    if isinstance(array, bytes):
        return ["uint8", len(array), 0, False], array
    sent_as = _SENT_AS.get(array.dtype.kind) or _SENT_AS[f"i{array.dtype.itemsize}"]
    is_small = array.max(initial=0) < _LARGEST and array.min(initial=0) > -_LARGEST
    if array.itemsize == 1 or not is_small or (array.dtype.kind == "f" and (array % 1).any()):
        return [sent_as, len(array), 0, False], array.astype(np.dtype(sent_as).newbyteorder("<")).tobytes()
    values = array.astype(np.int64)
    differences = np.diff(values, prepend=0)
    # Delta-code only if that saves many bits, since repeating values like name indices gzip well as they are.
    as_differences = _bits(differences) < 0.7 * _bits(values)
    chosen = differences if as_differences else values
    zigzag = ((chosen << 1) ^ (chosen >> 63)).astype("<u8")
    planes = max(1, (int(zigzag.max(initial=0)).bit_length() + 7) // 8)
    content = zigzag.view(np.uint8).reshape(-1, 8).T[:planes].tobytes()
    return [sent_as, len(array), planes, as_differences], content


def _bits(values: Array) -> float:
    return float(np.log2(1.0 + np.abs(values[:: 1 + len(values) // _SAMPLES])).sum())
