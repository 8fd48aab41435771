"""The time ranges of a trace that must be read to load some of its steps completely."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from profviz.arrays.indexing import Ints, Mask
from profviz.readers.typed_columns import INVALID_NS

StepTimes: TypeAlias = dict[int, tuple[int, int]]
"""The start and end of each step, in nanoseconds on the file's own clock."""
_FAR_NS = 2**62


class StepSearch(NamedTuple):
    """What a first pass over a file has found."""

    times: StepTimes
    extents: Ints = np.zeros((0, 4), dtype=np.int64)
    """A row for each part of the file that can be skipped: its first and last byte and its time range."""


class TimeWindows(NamedTuple):
    """Time ranges to read from a file, sorted, on the file's own clock. They may overlap."""

    start_ns: Ints
    end_ns: Ints
    extents: Mapping[str, Ints] = {}
    """The `StepSearch.extents` of each file."""

    def needless(self, file: str) -> list[list[int]]:
        """The ranges of bytes in which a file has nothing of these times."""
        start_ns, end_ns = self.extents[file][:, 2:].T
        found: list[list[int]] = self.extents[file][~self.overlap(start_ns, end_ns - start_ns), :2].tolist()
        return found

    def overlap(self, start_ns: Ints, dur_ns: Ints | int = 0) -> Mask:
        """Which spans overlap a range. Spans with invalid starts are included, so that they get reported."""
        first = np.searchsorted(self.end_ns, start_ns).clip(max=len(self.end_ns) - 1)
        inside = (start_ns <= self.end_ns[first]) & (start_ns + np.maximum(dur_ns, 0) >= self.start_ns[first])
        found: Mask = inside | (start_ns <= INVALID_NS)
        return found


def windows_around(times: StepTimes, steps: Collection[int], margin: int) -> TimeWindows:
    """A time range for each of `steps`, widened by `margin` steps on either side. A neighbouring step's GPU
    work can overlap a step and change its time, so it must be read too."""
    order = sorted(times, key=times.__getitem__)
    starts = [-_FAR_NS] * (margin + 1) + [times[step][0] for step in order[1:]]
    ends = [times[step][1] for step in order[:-1]] + [_FAR_NS] * (margin + 1)
    places = [place for place, step in enumerate(order) if step in steps]
    return TimeWindows(np.array(starts)[places], np.maximum.accumulate(ends)[np.add(places, margin)])
