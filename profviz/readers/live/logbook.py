"""What the recorder knows and torch doesn't: when steps ended, and the names of things.

The time of day can't mark a step. It may jump, and on Windows before Python 3.13 it ticks only every 15.6 ms.
So the recorder reads the steady clock, and leaves a mark among the profiler's events at that moment.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from profviz.readers.assembly.records import Records

OWN_PREFIX = "profviz::"
CLOCK_MARK = "clock "


class Moment(NamedTuple):
    """A time, and the thread that read it."""

    time_ns: int
    tid: int


@dataclass
class Logbook:
    """Its times are on the steady clock, until `on_profilers_clock` moves them."""

    start: Moment
    stop: Moment
    day_ahead_ns: int
    """How far the time of day is ahead of the steady clock."""
    marks: dict[int, int] = field(default_factory=dict)
    """The steady clock's reading at each mark, by the number in the mark's name."""
    step_ends: list[Moment] = field(default_factory=list)
    all_threads: bool = True
    ran_on: bool = False
    """The profiler could not be stopped at `stop`, and recorded what it was not meant to."""
    module_classes: dict[str, str] = field(default_factory=dict)
    thread_names: dict[int, str] = field(default_factory=dict)
    samples: list[tuple[str, str, int, int]] = field(default_factory=list)
    """Each has a device, a name, a time and bytes."""


def on_profilers_clock(log: Logbook, records: Records) -> Logbook:
    """A time that has a mark becomes the mark's. One from an unrecorded thread goes by its neighbours."""
    prefix = OWN_PREFIX + CLOCK_MARK
    readings = {
        number: log.marks[int(name.removeprefix(prefix))]
        for number, name in enumerate(records.names.values())
        if name.startswith(prefix)
    }
    name, start_ns = records.spans.so_far("name"), records.spans.so_far("start_ns")
    rows = np.flatnonzero(np.isin(name, list(readings))).tolist()
    marks = sorted((readings[int(name[row])], int(start_ns[row])) for row in rows)
    steady_ns, marked_ns = np.array(marks or [(0, log.day_ahead_ns)], dtype=np.int64).T
    # Whole times have more digits than a float holds, so only the differences are interpolated.
    ahead_ns = marked_ns - steady_ns
    since_ns, drift_ns = (steady_ns - steady_ns[0]).astype(float), (ahead_ns - ahead_ns[0]).astype(float)

    def moved(time_ns: int) -> int:
        drift = np.interp(time_ns - int(steady_ns[0]), since_ns, drift_ns)
        return time_ns + int(ahead_ns[0]) + round(float(drift))

    start, stop, *ends = (
        Moment(moved(one.time_ns), one.tid) for one in (log.start, log.stop, *log.step_ends)
    )
    samples = [(device, what, moved(time_ns), size) for device, what, time_ns, size in log.samples]
    return replace(log, start=start, stop=stop, step_ends=ends, samples=samples)
