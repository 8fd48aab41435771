"""Put each device's work on the host's clock.

Work can't start before its launch, nor end after a synchronize of its device has returned. Where a trace
says otherwise, the device's clock is off, and its work is moved by the least that makes both true.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from profviz.analysis.gpu.streams import gpus
from profviz.tables.arrays import Ints, take
from profviz.tables.model import Tables, remembered
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.runtime import DEVICE_SYNC

# Two clocks never agree exactly, and this little changes no conclusion.
_TOLERANCE_NS = 50_000


class Clock(NamedTuple):
    """The times of all events, as if the clocks agreed."""

    start_ns: Ints
    end_ns: Ints
    devices_off: int


@remembered
def device_clock(tables: Tables) -> Clock:
    start_ns, end_ns, found = tables.column("start_ns"), tables.end_ns, gpus(tables)
    if not found:
        return Clock(start_ns, end_ns, 0)
    syncs = np.flatnonzero(tables.of_kind(Kind.RUNTIME) & tables.named(DEVICE_SYNC))
    counts, worker, shifts = Counter(gpu.worker for gpu in found), tables.column("worker"), []
    for gpu in found:
        # A sync does not say which device it is for, so it is evidence only where the worker has one.
        own_syncs = syncs[(worker[syncs] == worker[gpu.rows[0]]) & (counts[gpu.worker] == 1)]
        if shift_ns := _shift(tables, gpu.rows[tables.cause[gpu.rows] >= 0], own_syncs):
            shifts.append((gpu.rows, shift_ns))
    if shifts:
        start_ns, end_ns = start_ns.copy(), end_ns.copy()
    for rows, shift_ns in shifts:
        start_ns[rows] += shift_ns
        end_ns[rows] += shift_ns
    return Clock(start_ns, end_ns, len(shifts))


def _shift(tables: Tables, work: Ints, syncs: Ints) -> int:
    if len(work) == 0:
        return 0
    start_ns, end_ns = tables.column("start_ns"), tables.end_ns
    launches, first = np.unique(tables.cause[work], return_index=True)
    lags_ns = np.sort(start_ns[work[first]] - start_ns[launches])
    # One kernel far out of line with all others has a wrong stamp or a wrong launch, not a wrong clock.
    least_ns = int(lags_ns[1] if len(lags_ns) > 1 and 2 * lags_ns[1] > lags_ns[0] else lags_ns[0])
    if least_ns < -_TOLERANCE_NS:
        return -least_ns

    by_launch = work[np.argsort(tables.cause[work], kind="stable")]
    queued = np.searchsorted(tables.cause[by_launch], syncs) - 1
    overruns_ns = np.sort(take(np.maximum.accumulate(end_ns[by_launch]), queued, 0) - end_ns[syncs])
    # The profiler ends with one sync of the current device, which need not be this one. So it takes two.
    if len(syncs) > 1 and _TOLERANCE_NS < overruns_ns[-2] <= lags_ns[0]:
        return -int(overruns_ns[overruns_ns <= lags_ns[0]].max())
    return 0
