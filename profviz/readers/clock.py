"""Microseconds as text to exact integer nanoseconds.

A float64 steps by 250 ns at today's epoch times, so the digits never pass through one.
"""

from collections.abc import Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal, DecimalException
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profviz.tables.arrays import Ints

ABSENT = np.iinfo(np.int64).min
INVALID = ABSENT + 1
# No span lasts a month. Longer ones come from a lost start or an unsigned underflow.
LONGEST_NS = 30 * 24 * 3600 * 10**9

# Leaves room to add a base time and a duration without overflow.
_LIMIT_NS = 2**62
_CONTEXT = Context(prec=60, rounding=ROUND_HALF_EVEN)
_NANOSECOND = Decimal("0.001")


def json_array(texts: Sequence[Any]) -> bytes:
    """The array of JSON values that are all `bytes`, or all `msgspec.Raw`, which msgspec joins faster."""
    if texts and type(texts[0]) is msgspec.Raw:
        return msgspec.json.encode(texts)
    return b"[" + b",".join(texts) + b"]"


def parse_microseconds(texts: Sequence[Any]) -> tuple[Ints, Ints]:
    """Nanoseconds (or ABSENT, or INVALID) for JSON numbers or strings, and their counts of decimals."""
    joined = json_array(texts)[1:-1].replace(b'"', b"")
    if (regular := _parse_regular(joined, len(texts))) is not None:
        return regular
    try:
        strings = pc.split_pattern(pa.array([joined], pa.binary()).cast(pa.string()), ",").flatten()
        words = np.frombuffer(strings.cast(pa.decimal128(30, 3)).buffers()[1], dtype=np.int64)
    except pa.ArrowInvalid:
        pass
    else:
        low, high = words[0 : 2 * len(strings) : 2], words[1 : 2 * len(strings) : 2]
        if len(strings) == len(texts):
            point = pc.find_substring(strings, ".").to_numpy()
            decimals = np.where(point < 0, 0, pc.binary_length(strings).to_numpy() - point - 1)
            fits = (high == low >> 63) & (low < _LIMIT_NS) & (low > -_LIMIT_NS)
            return np.where(fits, low, INVALID), np.minimum(decimals, 4).astype(np.int8)
    values = np.array([_parse_one(bytes(text)) for text in texts], dtype=np.int64)
    return values, np.full(len(texts), 4, dtype=np.int8)


def _parse_regular(joined: bytes, count: int) -> tuple[Ints, Ints] | None:
    """Kineto writes three decimals on every number, or on none. Those are integers once the point is gone."""
    if joined.translate(None, b"0123456789.,") or not joined:
        return None
    characters = np.frombuffer(joined, dtype=np.uint8)
    ends = np.append(np.flatnonzero(characters == ord(",")), len(joined))
    points = joined.count(b".")
    if (
        len(ends) != count
        or points not in (0, count)
        or np.diff(ends, prepend=-1).min() < (6 if points else 2)
    ):
        return None
    if points and not (characters[ends - 4] == ord(".")).all():
        return None
    removed = np.arange(count) + (np.arange(1, count + 1) if points else 0)
    buffers = [None, pa.py_buffer(np.append(0, ends - removed)), pa.py_buffer(joined.translate(None, b".,"))]
    try:
        values = pa.Array.from_buffers(pa.large_string(), count, buffers).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    scale = 1 if points else 1000
    return np.where(values < _LIMIT_NS // scale, values * scale, INVALID), np.full(
        count, 3 * bool(points), np.int8
    )


def _parse_one(text: bytes) -> int:
    if text == b"null":
        return ABSENT
    try:
        rounded = _CONTEXT.quantize(Decimal(text.strip(b'" ').decode()), _NANOSECOND)
        value = int(_CONTEXT.scaleb(rounded, 3))
    except (DecimalException, ValueError):
        return INVALID
    return value if abs(value) < _LIMIT_NS else INVALID


def lacks_padding(ns: Ints, decimals: Ints) -> bool:
    """Whether `.5` means 5 ns, as it did in Kineto for two weeks of spring 2024.

    Such a file keeps trailing zeros, yet no fraction starts with a zero, as one in ten should.
    """
    fraction = ns % 1000
    full = decimals == 3
    return bool(
        np.count_nonzero(full) >= 100
        and decimals.max() == 3
        and ((decimals == 2) & (fraction > 0)).any()
        and (fraction[full] % 10 == 0).any()
        and not ((fraction > 0) & (fraction < 100)).any()
    )


def restore_padding(ns: Ints, decimals: Ints) -> Ints:
    fraction = np.where(ns > INVALID, ns % 1000, 0)
    restored: Ints = ns - fraction + fraction // 10 ** (3 - decimals.astype(np.int64).clip(0, 3))
    return restored
