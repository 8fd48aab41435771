"""Operations on time intervals. A *layer* is a `Segments` that is sorted by time and has no overlaps."""

from collections.abc import Sequence

import numpy as np

from profviz.arrays.blocks import by_blocks, in_blocks
from profviz.arrays.indexing import Ints, gathered, take
from profviz.arrays.nesting import Segments, cut_segments, joined, self_segments

NOTHING = Segments(*np.zeros((3, 0), dtype=np.int64))
_NEVER_NS = np.iinfo(np.int64).max


def between(start_ns: Ints, end_ns: Ints) -> Segments:
    """The intervals of positive length, as `Segments` whose `row` is their index in the arguments."""
    nonempty = np.flatnonzero(end_ns > start_ns)
    return Segments(nonempty, start_ns[nonempty], (end_ns - start_ns)[nonempty])


def stacked(parts: Sequence[Segments]) -> Segments:
    return joined([NOTHING, *parts])


def gaps_before(start_ns: Ints, end_ns: Ints) -> Ints:
    """For intervals sorted by start, the gap from the latest end so far to each one's start.

    The gap is negative for an interval that overlaps an earlier one, and 0 for the first.
    """
    return start_ns - np.append(start_ns[:1], np.maximum.accumulate(end_ns)[:-1])


def flattened(segments: Segments) -> Segments:
    """Sort intervals and remove overlaps. Time shared by two intervals goes to the later-starting one."""
    if (segments.start_ns[1:] >= segments.end_ns[:-1]).all():
        return segments.only(segments.dur_ns > 0)
    # The input is usually a few sorted runs, which a stable sort only has to merge.
    order = np.argsort(segments.start_ns, kind="stable")
    same_start = np.diff(gathered(segments.start_ns, order)) == 0
    is_tied = np.append(same_start, False) | np.append(False, same_start)
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((-segments.dur_ns[tied], segments.start_ns[tied]))]
    segments = segments.only(order)
    count = len(segments.row)
    flat = self_segments(np.zeros(count, np.int8), segments.start_ns, segments.end_ns, np.arange(count))
    return flat._replace(row=gathered(segments.row, flat.row))


def position_at(layer: Segments, times_ns: Ints) -> Ints:
    """For each time, the index of the interval that covers it, or -1. `layer` is sorted, with no overlap."""

    def positions(block: slice) -> Ints:
        times = times_ns[block]
        near = _near(layer, times.min(), times.max())
        starts, lengths = layer.start_ns[near], layer.dur_ns[near]
        index = np.searchsorted(starts, times, "right") - 1
        return np.where((index >= 0) & (times < (starts + lengths)[index]), index + near.start, -1)

    if len(layer.row) == 0 or len(times_ns) == 0:
        return np.full(len(times_ns), -1, dtype=np.int64)
    return by_blocks(positions, len(times_ns), np.int64)


def _near(layer: Segments, first_ns: int, last_ns: int) -> slice:
    """The slice of the sorted intervals `layer` that may overlap this time range. It is never empty."""
    first, last = np.searchsorted(layer.start_ns, [first_ns, last_ns], "right")
    return slice(max(first - 1, 0), max(last, 1))


def overlay(layers: Sequence[Segments], cuts_ns: Ints) -> Segments:
    """Merge several lists of sorted intervals. Each instant goes to the first list that covers it.

    The result runs from the earliest of the times `cuts_ns` to the latest, and is split at each of them.
    """
    layers, cuts_ns = [layer for layer in layers if len(layer.row)], np.sort(cuts_ns)
    # Split the work among threads at the longest list's start times, where the result has cuts anyway.
    starts_ns = max((layer.start_ns for layer in layers), key=len, default=cuts_ns[:0])

    def part(block: slice) -> Segments:
        since_ns = starts_ns[block.start] if block.start else cuts_ns[0]
        until_ns = starts_ns[block.stop] if block.stop < len(starts_ns) else cuts_ns[-1]
        bounds_ns = np.clip([since_ns, until_ns], cuts_ns[0], cuts_ns[-1])
        inner_ns = cuts_ns[slice(*np.searchsorted(cuts_ns, bounds_ns))]
        return _overlay(
            [layer.only(_near(layer, *bounds_ns)) for layer in layers], np.append(bounds_ns, inner_ns)
        )

    return joined(in_blocks(part, len(starts_ns)))


def _overlay(layers: Sequence[Segments], cuts_ns: Ints) -> Segments:
    # Most segments end where the next one starts, so those ends need not be sorted or looked up as well.
    before_gaps = [np.flatnonzero(one.end_ns != np.append(one.start_ns[1:], _NEVER_NS)) for one in layers]
    ends = [layer.only(own).end_ns for layer, own in zip(layers, before_gaps, strict=True)]
    edges = np.sort(np.concatenate([cuts_ns, *(layer.start_ns for layer in layers), *ends]), kind="stable")
    edges = edges[np.append(True, np.diff(edges) > 0) & (edges >= cuts_ns.min()) & (edges <= cuts_ns.max())]
    owner = np.full(len(edges) - 1, -1, dtype=np.int64)
    for layer, before_gap, end_ns in reversed(list(zip(layers, before_gaps, ends, strict=True))):
        # Each interval starts and ends on `edges`, so it covers a run of consecutive gaps between them.
        first = np.searchsorted(edges[:-1], layer.start_ns)
        last = np.roll(first, -1)
        last[before_gap] = np.searchsorted(edges[:-1], end_ns)
        counts = last - first
        owner[np.arange(counts.sum()) + np.repeat(last - np.cumsum(counts), counts)] = np.repeat(
            layer.row, counts
        )
    return Segments(owner, edges[:-1], np.diff(edges))


def cut_by(segments: Segments, layer: Segments) -> tuple[Segments, Ints]:
    """Split sorted intervals wherever an interval of `layer` starts or ends.

    Also returns, for each part, the `row` of the interval of `layer` that covers it, or -1.
    """
    if len(segments.row) == 0 or len(layer.row) == 0:
        return segments, np.full(len(segments.row), -1, dtype=np.int64)
    # Drop the intervals of `layer` outside the time range of `segments`. That saves work in a trace with
    # thousands of short-lived threads, each of which overlaps only a few intervals.
    layer = layer.only(_near(layer, segments.start_ns[0], segments.end_ns.max()))
    edges = np.column_stack([layer.start_ns, layer.end_ns]).ravel()
    cut = cut_segments(segments, edges[np.diff(edges, append=_NEVER_NS) != 0])
    return cut, take(layer.row, position_at(layer, cut.start_ns))


class Coverage:
    """Measures how much of a time range is covered by intervals, which are sorted but may overlap."""

    def __init__(self, start_ns: Ints, end_ns: Ints) -> None:
        self._start_ns, self._reach_ns = start_ns, np.maximum.accumulate(end_ns)
        self._sums_ns = self._reach_ns - start_ns[:1] - np.cumsum(gaps_before(start_ns, end_ns).clip(0))

    def before(self, times_ns: Ints) -> Ints:
        last = np.searchsorted(self._start_ns, times_ns, "right") - 1
        beyond_ns = (take(self._reach_ns, last, 0) - times_ns).clip(0)
        return np.where(last >= 0, take(self._sums_ns, last, 0) - beyond_ns, 0)

    def within(self, start_ns: Ints, end_ns: Ints) -> Ints:
        return self.before(end_ns) - self.before(start_ns)
