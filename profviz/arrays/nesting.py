"""Nest the spans of each lane (a thread or stream) by time, and find their self time.

    0         10        20
    [--a--------]                 b and c are children of a.
      [-b-]   [-c]                d crosses a's end, so they are siblings; d started
                [--d----]         last, so the time that they share is d's self time.

Rows must be in event order: by start, longer first.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from profviz.arrays.blocks import blocks_of, concatenated, in_blocks
from profviz.arrays.compiling import loop, runs_compiled
from profviz.arrays.indexing import Ints, Mask, chosen_rows, split_by, take

_Result = TypeVar("_Result")
# Real call stacks need a few dozen rounds of vectorized pointer jumping. After this many, use a plain loop.
_VECTOR_ROUNDS = 96
_MAX_CROSSED = 16
_NO_REACH = np.iinfo(np.int64).min


class Segments(NamedTuple):
    """Time intervals, each with the index (`row`) of its event. They are sorted within a thread or stream."""

    row: Ints
    start_ns: Ints
    dur_ns: Ints

    @property
    def end_ns(self) -> Ints:
        return self.start_ns + self.dur_ns

    def only(self, chosen: Mask | Ints | slice) -> "Segments":
        return Segments(*chosen_rows(self, chosen))


def joined(parts: Sequence[Segments]) -> Segments:
    return Segments(*(concatenated(list(column)) for column in zip(*parts, strict=True)))


def nest(lane: Ints, start_ns: Ints, end_ns: Ints, rows: Ints, leaves: Mask | None = None) -> Ints:
    """The innermost span that contains each of `rows` on its thread; -1 for roots and all other spans.

    Only `rows` can be parents, and `leaves` can't. Nor can zero-length spans: with a microsecond clock,
    consecutive short calls share one timestamp and would seem to contain each other.
    """
    parent = np.full(len(lane), -1, dtype=np.int64)
    can_be_parent = end_ns > start_ns if leaves is None else (end_ns > start_ns) & ~leaves

    def find_parents(members: Ints, own: int, _: int | None) -> None:
        ends = end_ns[members]
        reach = np.where(can_be_parent[members], ends, _NO_REACH)
        # `found` points each span to an earlier span that may contain it. The search for later spans follows
        # these pointers, so a span that can't be a parent must skip only spans that ended before it began.
        # The loop below then finds such a span's real parent.
        found = _previous_reaching(reach, np.where(can_be_parent[members], ends, start_ns[members]))
        short = np.flatnonzero(~can_be_parent[members])
        holder = found.copy()
        while len(short := short[(holder[short] >= 0) & (reach[holder[short]] < ends[short])]):
            holder[short] = found[holder[short]]
        parent[members[own:]] = take(members, holder[own:])

    for members in split_by(lane, rows):
        _map_lane(find_parents, members, start_ns, end_ns)
    return parent


def self_segments(lane: Ints, start_ns: Ints, end_ns: Ints, rows: Ints) -> Segments:
    """Cut each thread's time into intervals of self time, each assigned to the innermost running span."""

    def segments(members: Ints, own: int, until_ns: int | None) -> Segments:
        found = _lane_segments(members, start_ns, end_ns)
        first = np.searchsorted(found.start_ns, start_ns[members[own]])
        if until_ns is None:
            return found.only(slice(first, None))
        row, starts, lengths = found.only(slice(first, np.searchsorted(found.start_ns, until_ns)))
        return Segments(row, starts, np.minimum(lengths, until_ns - starts))

    nonzero = rows[(end_ns > start_ns)[rows]]
    parts = [part for own in split_by(lane, nonzero) for part in _map_lane(segments, own, start_ns, end_ns)]
    return joined(parts) if parts else Segments(nonzero, nonzero, nonzero)


def _map_lane(
    work: Callable[[Ints, int, int | None], _Result], members: Ints, start_ns: Ints, end_ns: Ints
) -> list[_Result]:
    """Run `work` on each block of one thread's spans, preceded by the earlier spans that are still open.

    `work` gets those rows, the number of earlier spans among them, and the next block's start time (None for
    the last block).
    """
    still_open = {0: members[:0]}
    for block in blocks_of(len(members))[:-1]:
        rows = np.concatenate([still_open[block.start], members[block]])
        still_open[block.stop] = rows[end_ns[rows] >= start_ns[members[block.stop]]]

    def run(block: slice) -> _Result:
        until_ns = int(start_ns[members[block.stop]]) if block.stop < len(members) else None
        earlier = still_open[block.start]
        return work(np.concatenate([earlier, members[block]]), len(earlier), until_ns)

    return in_blocks(run, len(members))


def crossing_pairs(lane: Ints, start_ns: Ints, end_ns: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Find partly overlapping spans: pairs in which the second starts inside the first and ends after it."""
    firsts, seconds = [rows[:0]], [rows[:0]]
    for members in split_by(lane, rows):
        starts, ends = start_ns[members], end_ns[members]
        open_at_start = _previous_reaching(ends, starts + 1)
        second, first = np.arange(len(members)), open_at_start
        # Check ever earlier open spans until one contains `second`. Real traces need only a few rounds.
        for _ in range(_MAX_CROSSED):
            climbing = (first >= 0) & (ends[first] < ends[second])
            first, second = first[climbing], second[climbing]
            if len(first) == 0:
                break
            crosses = ends[first] > starts[second]
            firsts.append(members[first[crosses]])
            seconds.append(members[second[crosses]])
            first = open_at_start[first]
    return np.concatenate(firsts), np.concatenate(seconds)


def cut_segments(segments: Segments, cuts_ns: Ints) -> Segments:
    """Split segments so that none has one of the sorted times `cuts_ns` inside it."""
    return joined(in_blocks(lambda block: _cut(segments.only(block), cuts_ns), len(segments.row)))


def _cut(segments: Segments, cuts_ns: Ints) -> Segments:
    if len(segments.row) == 0:
        return segments
    end_ns = segments.start_ns + segments.dur_ns
    cuts_ns = cuts_ns[slice(*np.searchsorted(cuts_ns, [segments.start_ns.min(), end_ns.max() + 1]))]
    first = np.searchsorted(cuts_ns, segments.start_ns, side="right")
    pieces = np.searchsorted(cuts_ns, end_ns, side="left") - first + 1
    stops = np.cumsum(pieces)
    # Each piece lies between two cuts, except that a segment's first and last pieces keep its own ends.
    cut = np.arange(stops[-1]) + np.repeat(first + pieces - stops, pieces)
    padded = np.append(cuts_ns, 0)
    starts, ends = padded[cut - 1], padded[cut]
    has_pieces = pieces > 0
    starts[(stops - pieces)[has_pieces]] = segments.start_ns[has_pieces]
    ends[stops[has_pieces] - 1] = end_ns[has_pieces]
    return Segments(np.repeat(segments.row, pieces), starts, ends - starts)


def _lane_segments(members: Ints, start_ns: Ints, end_ns: Ints) -> Segments:
    starts, ends = start_ns[members], end_ns[members]
    if (starts[1:] >= ends[:-1]).all():
        return Segments(members, starts, ends - starts)
    next_owner = _previous_reaching(ends, ends + 1)
    outlasting = _previous_reaching(ends[::-1], ends[::-1] + 1)[::-1]
    # When a span ends, the self time passes to another span only if no later-started span is running.
    changes_owner = (outlasting < 0) | (starts[::-1][outlasting] >= ends)
    times = np.concatenate([ends[changes_owner], starts])
    owners = np.concatenate([next_owner[changes_owner], np.arange(len(members))])
    order = np.argsort(times, kind="stable")
    times, owners = times[order], owners[order][:-1]
    lengths = np.diff(times)
    keep = (lengths > 0) & (owners >= 0)
    return Segments(members[owners[keep]], times[:-1][keep], lengths[keep])


def _previous_reaching(reach: Ints, needed: Ints) -> Ints:
    """For each i, the last j < i with `reach[j] >= needed[i]`, by pointer jumping."""
    if runs_compiled(len(reach)):
        found = np.empty(len(reach), dtype=np.int64)
        _search_back(np.arange(len(reach)), reach, needed, found)
        return found
    found = _first_guesses(reach, needed)
    active = np.flatnonzero((found >= 0) & (reach[found] < needed))
    candidates, wanted = found[active], needed[active]
    for _ in range(_VECTOR_ROUNDS):
        if len(active) == 0:
            return found
        found[active] = candidates = found[candidates]
        short = np.flatnonzero(reach[candidates] < wanted)
        active, candidates, wanted = active[short], candidates[short], wanted[short]
    _search_back(active, reach, needed, found)
    return found


@loop
def _search_back(rows: Ints, reach: Ints, needed: Ints, found: Ints) -> None:
    for row in rows:
        candidate = row - 1
        while candidate >= 0 and reach[candidate] < needed[row]:
            candidate = found[candidate]
        found[row] = candidate


def _first_guesses(reach: Ints, needed: Ints) -> Ints:
    """Where `_previous_reaching` starts its backward search for each i, or -1 if it would find nothing.

    That search is slowest across thousands of siblings, so root spans and their children are solved here.
    """
    before = np.arange(-1, len(reach) - 1)

    def is_unreached(by: Ints) -> Mask:
        return np.append(True, np.maximum.accumulate(by)[:-1] < needed[1:])[: len(by)]

    is_root = is_unreached(reach)
    last_root = np.maximum.accumulate(np.where(is_root, before + 1, -1))
    is_child = is_unreached(np.where(is_root, _NO_REACH, reach))
    return np.where(is_root, -1, np.where(is_child, last_root, before))
