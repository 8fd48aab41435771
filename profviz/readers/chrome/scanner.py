"""Compiled loops over JSON text. They know its syntax, and nothing of traces. Importing this loads numba.

    text     {"name": "mm", "args": {"id": 7}}, {"name": "add"}
    keys     name, args, and id inside args
    spans    [[9, 13], [23, 32], [30, 31]], [[44, 49], [0, 0], [0, 0]]

A *span* is where a value starts and ends in the text, or (0, 0) if the object lacks that key. numba checks
no bounds, so the text is read only through `_byte`, or inside a span that `scan` has found.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import boolean, int8, int32, int64, types, uint8, void

from profviz.arrays.compiling import compiled
from profviz.arrays.indexing import Array, Ints, Mask

_TEXT = types.Array(uint8, 1, "C", readonly=True)
_SPANS, _ROWS = int32[:, :, ::1], int64[::1]
_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _NINE = b'"\\,:-+.09'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _SPACE, _LETTER_E, _LETTER_U = b"{}[] eu"
_TRUE, _FALSE, _NULL = (tuple(word) for word in (b"true", b"false", b"null"))
_LOWER_CASE = 0x20
# Whether each open bracket is an object or a list is kept in the bits of one integer.
_MAX_DEPTH = 60
# An int64 holds any number of this many digits.
_MAX_DIGITS = 18
_BUCKETS = 256
REFUSED = -1


def _table(characters: bytes) -> Mask:
    return np.isin(np.arange(256), list(characters))


_IS_BLANK, _IS_HEX = _table(b" \t\r\n"), _table(b"0123456789abcdefABCDEF")
_IS_ESCAPE = _table(b'"\\/bfnrt')
_IS_PLAIN = ~_table(bytes(range(_SPACE)) + b'"\\')


def _typed(signature: Any) -> Callable[[Any], Any]:
    return lambda function: compiled(function, signature)


@compiled
def _byte(text: Array, at: Any) -> Any:
    """0 beyond the text's end. JSON allows that byte nowhere, so every loop stops there."""
    return text[np.uint64(at)] if np.uint64(at) < np.uint64(len(text)) else np.uint8(0)


@compiled
def _after_blanks(text: Array, at: int) -> int:
    while _IS_BLANK[_byte(text, at)]:
        at += 1
    return at


@compiled
def _after_digits(text: Array, at: int) -> int:
    """REFUSED if there is none."""
    start = at
    while _ZERO <= _byte(text, at) <= _NINE:
        at += 1
    return at if at > start else REFUSED


@compiled
def _after_plain_text(text: Array, at: int) -> int:
    while _IS_PLAIN[_byte(text, at)]:
        at += 1
    return at


@compiled
def _after_escape(text: Array, at: int) -> int:
    if _IS_ESCAPE[_byte(text, at + 1)]:
        return at + 2
    for digit in range(at + 2, at + 6):
        if not _IS_HEX[_byte(text, digit)]:
            return REFUSED
    # Surrogates (D800 to DFFF) are valid only in pairs. They are rare, and left to the other reader.
    is_surrogate = _byte(text, at + 2) | _LOWER_CASE == ord("d") and _byte(text, at + 3) >= ord("8")
    return at + 6 if _byte(text, at + 1) == _LETTER_U and not is_surrogate else REFUSED


@compiled
def _after_number(text: Array, at: int) -> int:
    at += _byte(text, at) == _MINUS
    at = at + 1 if _byte(text, at) == _ZERO else _after_digits(text, at)
    if _byte(text, at) == _POINT:
        at = _after_digits(text, at + 1)
    if _byte(text, at) | _LOWER_CASE == _LETTER_E:
        is_signed = _byte(text, at + 1) == _MINUS or _byte(text, at + 1) == _PLUS
        at = _after_digits(text, at + 1 + is_signed)
    return at


@compiled
def _after_word(text: Array, at: int, word: tuple[int, ...]) -> int:
    for letter in word:
        if _byte(text, at) != letter:
            return REFUSED
        at += 1
    return at


@compiled
def _bucket(depth: int, length: int, first: int, last: int) -> int:
    return (depth * 101 + length * 31 + first * 7 + last) % _BUCKETS


class Keys(NamedTuple):
    """A hash table of the keys whose values `scan` looks for."""

    table: Ints
    """For each bucket, a key's number, depth and length, and then its bytes. The number is -1 if empty."""
    inner_owner: int
    """The number of the key whose value is the object with the inner keys."""


def key_table(outer: Sequence[str], owner: str, inner: Sequence[str]) -> Keys:
    """Number the keys of a record, and after them those of the object under its key `owner`."""
    keys = [(1, key.encode()) for key in outer] + [(2, key.encode()) for key in inner]
    table = np.full((_BUCKETS, 3 + max(len(key) for _, key in keys)), -1, dtype=np.int32)
    for number, (depth, key) in enumerate(keys):
        bucket = _bucket(depth, len(key), key[0], key[-1])
        while table[bucket, 0] >= 0:
            bucket = (bucket + 1) % _BUCKETS
        table[bucket, : 3 + len(key)] = [number, depth, len(key), *key]
    return Keys(table, outer.index(owner))


@compiled
def _key_number(text: Array, start: int, end: int, depth: int, table: Ints) -> Any:
    bucket = np.uint64(_bucket(depth, end - start, _byte(text, start), _byte(text, end - 1)))
    while table[bucket, 0] >= 0:
        is_equal = table[bucket, 1] == depth and table[bucket, 2] == end - start
        for at in range(end - start if is_equal else 0):
            is_equal &= table[bucket, np.uint64(3 + at)] == _byte(text, start + at)
        if is_equal:
            return table[bucket, 0]
        bucket = np.uint64((bucket + 1) % _BUCKETS)
    return -1


@_typed(int64(_TEXT, int32[:, ::1], int64, _SPANS))
def scan(text: Array, table: Ints, inner_owner: int, spans: Ints) -> int:
    """Check that the text is JSON objects with commas between them, and fill in `spans[object, key]`.

    Returns the number of objects, or REFUSED. Besides damaged text, it refuses some that is valid and rare:
    a key with an escape, a wanted key that comes twice, deep nesting, and more objects than `spans` has room
    for. It does not check that the text is UTF-8.
    """
    at, depth, objects, row = 0, 0, 0, -1
    outer = inner = -1  # The wanted keys whose values are being read, at the depths 1 and 2.
    while True:
        at = _after_blanks(text, at)
        if depth == 0:
            row += 1
            if row == len(spans) or _byte(text, at) != _OPEN_OBJECT:
                return REFUSED
            for key in range(spans.shape[1]):
                spans[row, key, 0] = spans[row, key, 1] = 0
        elif objects & 1:
            start, end = at + 1, _after_plain_text(text, at + 1)
            if _byte(text, at) != _QUOTE or _byte(text, end) != _QUOTE:
                return REFUSED
            at = _after_blanks(text, end + 1)
            if _byte(text, at) != _COLON:
                return REFUSED
            at = _after_blanks(text, at + 1)
            if depth == 1 or (depth == 2 and outer == inner_owner):
                key = _key_number(text, start, end, depth, table)
                outer, inner = (key, -1) if depth == 1 else (outer, key)
                if key >= 0:
                    if spans[row, key, 0]:
                        return REFUSED
                    spans[row, key, 0] = at

        first = _byte(text, at)
        if first == _QUOTE:
            at = _after_plain_text(text, at + 1)
            while _byte(text, at) == _BACKSLASH:
                at = _after_plain_text(text, _after_escape(text, at))
            at = at + 1 if _byte(text, at) == _QUOTE else REFUSED
        elif (first == _OPEN_OBJECT) | (first == _OPEN_LIST):
            at = _after_blanks(text, at + 1)
            if _byte(text, at) != (_CLOSE_OBJECT if first == _OPEN_OBJECT else _CLOSE_LIST):
                depth, objects = depth + 1, 2 * objects + (first == _OPEN_OBJECT)
                if depth > _MAX_DEPTH:
                    return REFUSED
                continue
            at += 1
        elif first == _TRUE[0]:
            at = _after_word(text, at, _TRUE)
        elif first == _FALSE[0]:
            at = _after_word(text, at, _FALSE)
        elif first == _NULL[0]:
            at = _after_word(text, at, _NULL)
        else:
            at = _after_number(text, at)

        # A value has ended, and with it perhaps the objects and lists around it. If it was refused, the byte
        # at that position reads as 0, which is neither a comma nor a bracket.
        while True:
            if (key := outer if depth == 1 else inner if depth == 2 else -1) >= 0:
                spans[row, key, 1] = at
            at = _after_blanks(text, at)
            if _byte(text, at) == _COMMA:
                at += 1
                break
            if depth == 0:
                return row + 1 if at == len(text) else REFUSED
            if _byte(text, at) != (_CLOSE_OBJECT if objects & 1 else _CLOSE_LIST):
                return REFUSED
            at, depth, objects = at + 1, depth - 1, objects // 2


@_typed(int64(_TEXT, _SPANS, _ROWS, _ROWS, int32[::1], int32[::1], _ROWS))
def number_texts(
    text: Array, spans: Ints, rows: Ints, keys: Ints, table: Ints, codes: Ints, firsts: Ints
) -> int:
    """Give `rows` the same code where they have the same text under all of `keys`.

    Fills in `codes`, and each code's first row in `firsts`. Returns the number of codes. `table` is a hash
    table full of -1, whose length is a power of two beyond that of `rows`.
    """
    slots, count = len(table), 0
    for position in range(len(rows)):
        row, hashed = rows[position], np.uint64(0)
        for key in keys:
            for at in range(spans[row, key, 0], spans[row, key, 1]):
                hashed = hashed * np.uint64(31) + text[np.uint64(at)]
        slot = np.int64(hashed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & (slots - 1)
        while table[slot] >= 0:
            other, differences = firsts[table[slot]], 0
            for key in keys:
                start, other_start = spans[row, key, 0], spans[other, key, 0]
                length = spans[row, key, 1] - start
                differences |= length != spans[other, key, 1] - other_start
                for at in range(0 if differences else length):
                    differences |= text[np.uint64(start + at)] ^ text[np.uint64(other_start + at)]
            if not differences:
                break
            slot = (slot + 1) & (slots - 1)
        if table[slot] < 0:
            table[slot], firsts[count], count = count, row, count + 1
        codes[position] = table[slot]
    return count


@_typed(void(_TEXT, _SPANS, _ROWS, int64, _ROWS, _ROWS, int8[::1], boolean[::1]))
def read_numbers(
    text: Array,
    spans: Ints,
    rows: Ints,
    key: int,
    whole: Ints,
    fraction: Ints,
    decimals: Ints,
    is_plain: Mask,
) -> None:
    """Read numbers such as `12` and `12.050`. A sign, an exponent or too many digits is not plain."""
    for position in range(len(rows)):
        start, end = spans[rows[position], key, 0], spans[rows[position], key, 1]
        at, before, after = np.int64(start), 0, 0
        while at < end and _ZERO <= _byte(text, at) <= _NINE:
            before, at = 10 * before + _byte(text, at) - _ZERO, at + 1
        point = at
        if at < end and _byte(text, at) == _POINT:
            at += 1
            while at < end and _ZERO <= _byte(text, at) <= _NINE:
                after, at = 10 * after + _byte(text, at) - _ZERO, at + 1
        digits = int(at - point - 1) if at > point else 0
        whole[position], fraction[position], decimals[position] = before, after, min(digits, _MAX_DIGITS)
        is_plain[position] = start < at == end and point - start <= _MAX_DIGITS and digits <= _MAX_DIGITS


@_typed(int64(_TEXT, _SPANS, _ROWS, int64, uint8[::1]))
def join(text: Array, spans: Ints, rows: Ints, key: int, joined: Array) -> int:
    """Write the values as a JSON list, with null for an absent one. Returns its length.

    `joined` needs room for the values, five more bytes a row, and the brackets.
    """
    at = 0
    for row in rows:
        start, length = spans[row, key, 0], spans[row, key, 1] - spans[row, key, 0]
        joined[at] = _COMMA
        for offset in range(length):
            joined[np.uint64(at + 1 + offset)] = text[np.uint64(start + offset)]
        for offset in range(0 if length else len(_NULL)):
            joined[at + 1 + offset] = _NULL[offset]
        at += (length or len(_NULL)) + 1
    joined[0], joined[at or 1] = _OPEN_LIST, _CLOSE_LIST
    return (at or 1) + 1
