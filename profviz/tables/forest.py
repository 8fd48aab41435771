"""Trees held as one array of parent rows, -1 at the roots. Nothing here recurses."""

import numpy as np

from profviz.tables.arrays import Array, Ints, Mask, narrowed, split_by, take

_CLIMBS = 64


def nearest(parent: Ints, marked: Mask) -> Ints:
    """For each row, itself if marked, else its closest marked ancestor.

    Callers also climb along causes, which a damaged file can tie into a ring. That has no ancestors.
    """
    if not marked.any():
        return np.full(len(parent), -1, dtype=np.int64)
    up = np.where(marked, np.arange(len(parent)), parent)
    active = np.flatnonzero(~marked & (up >= 0))
    # Each round doubles the distance that is climbed.
    for _ in range(len(parent).bit_length() + 1):
        if len(active) == 0:
            break
        above = up[active]
        climbing = ~marked[above]
        active, above = active[climbing], up[above[climbing]]
        up[active] = above
        active = active[above >= 0]
    up[active] = -1
    return up


def nearest_above(parent: Ints, marked: Mask) -> Ints:
    """For each row, its closest marked ancestor, never itself."""
    return take(nearest(parent, marked), parent)


def closest(parent: Ints, marked: Mask, rows: Ints) -> Ints:
    """`nearest` of some rows. Climbing from a few rows is quicker than answering for all."""
    rows = rows.copy()
    climbing = np.flatnonzero(~take(marked, rows, True))
    for _ in range(_CLIMBS):
        rows[climbing] = parent[rows[climbing]]
        climbing = climbing[~take(marked, rows[climbing], True)]
        if len(climbing) == 0:
            return rows
    return take(nearest(parent, marked), rows)


def depths(parent: Ints) -> Ints:
    """The number of ancestors of each row."""
    depth = (parent >= 0).astype(np.int32)
    up = parent.copy()
    active = np.flatnonzero(up >= 0)
    while len(active):
        above = up[active]
        depth[active] += depth[above]
        up[active] = up[above]
        active = active[up[active] >= 0]
    return depth


def levels(parent: Ints) -> list[Ints]:
    """The rows at each depth, roots first."""
    return split_by(narrowed(depths(parent)), np.arange(len(parent)))


def subtree_sums(parent: Ints, values: Array, add: np.ufunc = np.add) -> Ints:
    """Each row's value plus those of all its descendants."""
    sums = values.astype(np.int64)
    if sums.any():
        for rows in reversed(levels(parent)[1:]):
            add.at(sums, parent[rows], sums[rows])
    return sums


def ancestors(parent: Ints, row: int) -> list[int]:
    """The chain above one row, innermost first."""
    chain = []
    while (row := int(parent[row])) >= 0:
        chain.append(row)
    return chain
