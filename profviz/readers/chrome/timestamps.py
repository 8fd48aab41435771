"""Convert microseconds, written as text, to exact integer nanoseconds.

At today's Unix times a float64 of microseconds is only accurate to 250 ns, so no float is used.
"""

from collections.abc import Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal, DecimalException
from typing import Any

import msgspec
import numpy as np

from profviz.arrays.indexing import Array, Ints, Mask
from profviz.readers.typed_columns import INVALID_NS, MISSING_NS

# Later times are rejected, so that adding a base time and a duration can't overflow int64.
_LIMIT_NS = 2**62
_MAX_DIGITS = 16
_POWERS = 10 ** np.arange(_MAX_DIGITS, dtype=np.int64)
_CONTEXT = Context(prec=60, rounding=ROUND_HALF_EVEN)
_NANOSECOND = Decimal("0.001")


def json_array(texts: Sequence[Any]) -> bytes:
    """Join JSON values into a JSON array. The values must be all `bytes` or all `msgspec.Raw` (faster)."""
    if texts and type(texts[0]) is msgspec.Raw:
        return msgspec.json.encode(texts)
    return b"[" + b",".join(texts) + b"]"


def parse_microseconds(texts: Sequence[Any]) -> tuple[Ints, Ints]:
    """The nanoseconds of JSON numbers or strings, and how many decimals each was written with, up to 4.

    Plain decimals are parsed in bulk. Those with a sign, an exponent or over 3 decimals go one by one.
    """
    characters = np.frombuffer(json_array(texts)[1:-1].replace(b'"', b"") + b",", dtype=np.uint8)
    ends = np.flatnonzero(characters == ord(","))
    if len(ends) == len(texts):
        ns, decimals, is_plain = _parse_plain(characters, np.append(0, ends[:-1] + 1), ends)
    else:  # There are no texts, or one has a comma in it.
        ns, decimals, is_plain = (np.zeros(len(texts), dtype) for dtype in (np.int64, np.int8, bool))
    odd = np.flatnonzero(~is_plain)
    odd_texts = [bytes(texts[row]).strip(b'" ') for row in odd.tolist()]
    ns[odd] = list(map(_parse_one, odd_texts))
    decimals[odd] = [min(len(text.partition(b".")[2]), 4) for text in odd_texts]
    return ns, decimals


def _parse_plain(characters: Array, starts: Ints, ends: Ints) -> tuple[Ints, Ints, Mask]:
    """Parse microsecond times. Returns the nanoseconds, each text's number of decimals, and a mask of the
    plain texts, which have no sign and at most three decimals."""
    decimals = np.zeros(len(starts), dtype=np.int8)
    for count in (1, 2, 3):
        at = ends - count - 1
        decimals[(characters.take(at, mode="clip") == ord(".")) & (at > starts)] = count
    point = ends - decimals - (decimals > 0)
    whole, is_plain = _digits(characters, point, point - starts)
    fraction, has_fraction = _digits(characters, ends, decimals)
    is_plain &= has_fraction & (point > starts)
    is_plain &= (characters[starts] != ord("0")) | (point == starts + 1)
    ns, fits = nanoseconds(whole, fraction, decimals)
    return ns, decimals, is_plain & fits


def nanoseconds(whole: Ints, fraction: Ints, decimals: Ints) -> tuple[Ints, Mask]:
    """Microseconds from their digits before and after the point, and whether that is exact and in range."""
    fits = (decimals <= 3) & (whole < _LIMIT_NS // 1000)
    return whole * 1000 + fraction * _POWERS.take(3 - decimals, mode="clip"), fits


def _digits(characters: Array, ends: Ints, lengths: Ints) -> tuple[Ints, Mask]:
    """Read the `lengths` characters before each end as an integer. Also returns which were all digits."""
    places = np.arange(min(int(lengths.max(initial=0)), _MAX_DIGITS))[:, None]
    digits = characters.take(ends - 1 - places, mode="clip") - np.uint8(ord("0"))
    if lengths.min(initial=_MAX_DIGITS) < len(places):
        digits *= places < lengths
    is_number = (lengths <= _MAX_DIGITS) & (digits.max(axis=0, initial=0) <= 9)
    return np.einsum("p,pn->n", _POWERS[: len(places)], digits), is_number


def _parse_one(text: bytes) -> int:
    if text == b"null":
        return MISSING_NS
    try:
        rounded = _CONTEXT.quantize(Decimal(text.decode()), _NANOSECOND)
        value = int(_CONTEXT.scaleb(rounded, 3))
    except (DecimalException, ValueError):
        return INVALID_NS
    return value if abs(value) < _LIMIT_NS else INVALID_NS


def lacks_padding(ns: Ints, decimals: Ints) -> bool:
    """Whether fractions lack their leading zeros: `.5` for `.005`, as in Kineto for two weeks of 2024.

    In such a file no fraction starts with a zero, although in a correct file one in ten does.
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
    fraction = np.where(ns > INVALID_NS, ns % 1000, 0)
    restored: Ints = ns - fraction + fraction // 10 ** (3 - decimals.astype(np.int64).clip(0, 3))
    return restored
