"""Process long arrays in cache-sized blocks, on several threads.

A temporary array of millions of rows misses the CPU cache, and the OS must zero fresh pages for it. That
costs more than the arithmetic. NumPy releases the GIL, so the blocks also run in parallel.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")
BLOCK_ROWS = 1 << 17
# More threads would only contend for the GIL.
_MAX_THREADS = 8
_MIN_BLOCKS_FOR_THREADS = 4


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_one_block(count: int) -> bool:
    return count <= BLOCK_ROWS


def blocks_of(count: int) -> list[slice]:
    """Cut `count` rows into slices. With no rows, one empty slice is returned, so results keep a dtype."""
    return [slice(at, min(at + BLOCK_ROWS, count)) for at in range(0, max(count, 1), BLOCK_ROWS)]


def in_blocks(work: Callable[[slice], _Result], count: int) -> list[_Result]:
    return in_threads(work, blocks_of(count), count)


def in_threads(work: Callable[[_Item], _Result], items: Iterable[_Item], rows: int) -> list[_Result]:
    """`map`, in threads if the work goes through enough `rows` for that to pay."""
    if rows <= (_MIN_BLOCKS_FOR_THREADS - 1) * BLOCK_ROWS:
        return list(map(work, items))
    pool = ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS), "profviz")
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def by_blocks(work: Callable[[slice], NDArray[Any]], count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Build an array of `count` rows by calling `work` on each block's slice."""
    if is_one_block(count):
        return work(slice(0, count)).astype(dtype, copy=False)
    column = np.empty(count, dtype=dtype)
    in_blocks(lambda block: column.__setitem__(block, work(block)), count)
    return column


def concatenated(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Like `np.concatenate`, but parallel, and with no copy if only one part has rows."""
    filled = [part for part in parts if len(part)]
    dtype = np.result_type(*{part.dtype for part in parts})
    if len(filled) <= 1:
        return (filled or parts)[0].astype(dtype, copy=False)
    edges = np.cumsum([0, *map(len, filled)])
    column = np.empty(edges[-1], dtype=dtype)

    def fill(block: slice) -> None:
        for nth in range(*np.searchsorted(edges, [block.start, block.stop])):
            column[edges[nth] : edges[nth + 1]] = filled[nth]

    in_blocks(fill, len(column))
    return column
