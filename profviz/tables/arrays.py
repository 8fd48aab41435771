"""Operations on columns. A row number of -1 means "none" throughout."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]


def take(values: Array, rows: Ints, fill: Any = -1) -> Array:
    """`values[rows]`, with `fill` where the row is -1."""
    if len(values) == 0:
        return np.full(len(rows), fill, dtype=values.dtype)
    taken = values[rows]
    taken[rows < 0] = fill
    return taken


def mask_of(rows: Ints, size: int) -> Mask:
    """A mask that is true at `rows`."""
    mask = np.zeros(size, dtype=bool)
    mask[rows[rows >= 0]] = True
    return mask


def sum_by(group: Ints, values: Array, size: int) -> Ints:
    """Sums per group. `np.bincount` would add in floats, which stop being exact."""
    sums = np.zeros(size + 1, dtype=np.int64)
    np.add.at(sums, group, values.astype(np.int64, copy=False))
    return sums[:-1]


def group_numbers(*columns: Array) -> tuple[Ints, Ints]:
    """Number the distinct rows of integer columns by first appearance: (numbers, first rows)."""
    numbers = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        codes, distinct = pd.factorize(column)
        numbers, _ = pd.factorize(numbers * len(distinct) + codes)
    return numbers, np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def split_by(group: Ints, rows: Ints) -> list[Ints]:
    """`rows` split by `group[rows]`, groups ascending, each in its original order."""
    if len(rows) == 0:
        return []
    ordered = rows[np.argsort(group[rows], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(group[ordered])) + 1)


def latest_match(keys: Sequence[Array], times: Ints, wanted: Sequence[Array], until: Ints) -> Ints:
    """For each wanted key, the last row with that key whose time is at most `until`."""
    count = len(times)
    key, _ = group_numbers(*(np.concatenate(pair) for pair in zip(keys, wanted, strict=True)))
    order = np.lexsort((np.concatenate([times, until]), key))
    last = np.maximum.accumulate(np.where(order < count, np.arange(len(order)), -1))
    row = take(order, last)
    found = np.empty(len(order), dtype=np.int64)
    found[order] = np.where(take(key, row) == key[order], row, -1)
    return found[count:]


def categorical(codes: Ints, texts: Sequence[str | None]) -> pd.Categorical:
    """The column `texts[codes]`. Texts may repeat or be None; unused ones are dropped.

    Categories are sorted, so equal columns are equal whatever order they were read in.
    """
    used = np.flatnonzero(mask_of(codes, len(texts)))
    used_codes, categories = pd.factorize(pd.Index([texts[i] for i in used.tolist()], dtype="str"), sort=True)
    recode = np.full(len(texts) + 1, -1, dtype=np.int32)
    recode[used] = used_codes
    return pd.Categorical.from_codes(recode[codes], categories=categories, validate=False)


def nullable(values: Ints, missing: Mask) -> pd.arrays.IntegerArray:
    """A column of measurements with NA where `missing`."""
    return pd.arrays.IntegerArray(values.astype(np.int64, copy=False), missing)
