"""The GPU runs tiny kernels faster than the host can launch them."""

from collections.abc import Iterator

import numpy as np

from profviz.analysis.findings.inspection import Finding, Inspection, finding
from profviz.tables.arrays import take
from profviz.tables.intervals import stacked
from profviz.tables.nesting import Segments
from profviz.tables.schema import Resource

LEAST_SHARE = 0.1
_TINY_KERNEL_NS, _LAUNCH_GAP_NS, _LEAST_LAUNCHES = 50_000, 500_000, 20


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, dur_ns = inspection.tables, inspection.tables.column("dur_ns")
    gaps = stacked(
        [Segments(one.after, one.opens_ns, one.closes_ns - one.opens_ns) for one in inspection.gaps]
    )
    launched_late = take(tables.end_ns, tables.cause[gaps.row]) > gaps.start_ns
    is_small = (dur_ns[gaps.row] < _TINY_KERNEL_NS) & (gaps.dur_ns < _LAUNCH_GAP_NS)
    starved = gaps.only(launched_late & is_small & inspection.counted[gaps.row])
    rows, costs_ns = inspection.stalled(starved, Resource.HOST)
    found = finding(rows, costs_ns)
    if len(found.rows) >= _LEAST_LAUNCHES:
        yield found._replace(facts={"median_ns": np.median(dur_ns[found.rows])})
