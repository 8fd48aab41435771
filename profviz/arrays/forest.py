"""Trees held as one array of parent rows, -1 at the roots. Nothing here recurses."""

import numpy as np

from profviz.arrays.blocks import blocks_of, by_blocks
from profviz.arrays.indexing import Array, Ints, Mask, distinct, narrowed, split_by, take

# Walking up a tree takes one pass per level, so after this many we use a method that suits deep trees.
_MAX_SINGLE_STEPS = 64


def nearest(parent: Ints, marked: Mask) -> Ints:
    """For each row, the row itself if it is marked, else its closest marked ancestor, or -1.

    `parent` may also link a kernel to its launch call. A damaged file can make such links cyclic, and a cycle
    with no marked row gives -1.
    """
    if not marked.any():
        return np.full(len(parent), -1, dtype=np.int64)
    up = by_blocks(
        lambda block: np.where(marked[block], np.arange(block.start, block.stop), parent[block]),
        len(parent),
        np.int64,
    )

    def climb(active: Ints) -> Ints:
        """Pointer jumping: point each row at its ancestor's ancestor. Returns the rows still unresolved."""
        for _ in range(len(parent).bit_length() + 1):
            if len(active) == 0:
                break
            above = up[active]
            climbing = ~marked[above]
            active, above = active[climbing], up[above[climbing]]
            up[active] = above
            active = active[above >= 0]
        return active

    # Parents usually precede their children. We go through the array's blocks in order, so that an ancestor
    # in an earlier block has already been resolved.
    unresolved = [
        climb(block.start + np.flatnonzero(~marked[block] & (up[block] >= 0))) for block in blocks_of(len(up))
    ]
    up[climb(np.concatenate(unresolved))] = -1
    return up


def nearest_above(parent: Ints, marked: Mask) -> Ints:
    """For each node, its closest ancestor for which `marked` is true, excluding the node itself."""
    return take(nearest(parent, marked), parent)


def closest(parent: Ints, marked: Mask, rows: Ints) -> Ints:
    """Like `nearest(parent, marked)[rows]`, but faster when `rows` are few."""
    rows = rows.copy()
    climbing = np.flatnonzero(~take(marked, rows, True))
    for _ in range(_MAX_SINGLE_STEPS):
        rows[climbing] = parent[rows[climbing]]
        climbing = climbing[~take(marked, rows[climbing], True)]
        if len(climbing) == 0:
            return rows
    return take(nearest(parent, marked), rows)


def depths(parent: Ints) -> Ints:
    """The number of ancestors of each node."""
    depth = (parent >= 0).astype(np.int32)
    up = parent.copy()

    def climb(active: Ints) -> Ints:
        for _ in range(len(parent).bit_length() + 1):
            if len(active) == 0:
                break
            above = up[active]
            depth[active] += depth[above]
            up[active] = above = up[above]
            active = active[above >= 0]
        return active

    climb(
        np.concatenate([climb(block.start + np.flatnonzero(up[block] >= 0)) for block in blocks_of(len(up))])
    )
    return depth


def levels(parent: Ints) -> list[Ints]:
    """The nodes at each depth of the tree, roots first."""
    return split_by(narrowed(depths(parent)), np.arange(len(parent)))


def holding(parent: Ints, marked: Mask) -> Mask:
    """A mask of the `marked` nodes and all their ancestors."""
    found = np.append(marked, True)

    def climb(block: slice) -> bool:
        rows = block.start + np.flatnonzero(marked[block])
        for _ in range(_MAX_SINGLE_STEPS):
            rows = parent[rows]
            rows = distinct(rows[~found[rows]])
            if len(rows) == 0:
                return True
            found[rows] = True
        return False

    if all(map(climb, blocks_of(len(parent)))):
        return found[:-1]
    return subtree_sums(parent, marked) > 0


def add_to_ancestors(parent: Ints, *arrays: Array) -> None:
    """Add each node's values to all its ancestors, in place. The arrays may have any dtype and width."""
    for rows in reversed(levels(parent)[1:]):
        for sums in arrays:
            np.add.at(sums, parent[rows], sums[rows])


def subtree_sums(parent: Ints, values: Array) -> Ints:
    """Each row's value plus those of all its descendants."""
    sums = values.astype(np.int64)
    if sums.any():
        # Sum the array in blocks, last block first. If a parent comes after its child's block, use one block.
        blocks = blocks_of(len(parent))
        if any(parent[block].max() >= block.stop for block in blocks):
            blocks = [slice(0, len(parent))]
        for block in reversed(blocks):
            own, totals = parent[block], sums[block]
            inner = np.maximum(own - block.start, -1)
            add_to_ancestors(inner, totals)
            leaving = np.flatnonzero((own >= 0) & (inner < 0))
            np.add.at(sums, own[leaving], totals[leaving])
    return sums


def outermost_of_label(parent: Ints, label: Ints) -> Mask:
    """True for the nodes that have no ancestor with the same label, as the first call of a recursion."""
    size, first = subtree_sums(parent, np.ones(len(parent))), np.zeros(len(parent), dtype=np.int64)
    # Number the nodes depth first, so that the descendants of a node are the numbers up to `first + size`.
    siblings = np.argsort(parent, kind="stable")
    before = np.cumsum(size[siblings]) - size[siblings]
    first[siblings] = before - before[np.searchsorted(parent[siblings], parent[siblings])]
    for rows in levels(parent)[1:]:
        first[rows] += first[parent[rows]] + 1
    first += label.astype(np.int64) * len(parent)
    order, found = np.argsort(first), np.ones(len(parent), dtype=bool)
    found[order[1:]] = first[order[1:]] >= np.maximum.accumulate((first + size)[order])[:-1]
    return found


def ancestors(parent: Ints, row: int) -> list[int]:
    """The ancestors of one node, innermost first."""
    chain = []
    while (row := int(parent[row])) >= 0:
        chain.append(row)
    return chain
