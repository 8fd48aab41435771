"""The GPU runs tiny kernels faster than the host can launch them."""

from collections.abc import Iterator

import numpy as np

from profviz.analysis.findings.inspection import Finding, Inspection, costliest_first
from profviz.tables.arrays import take
from profviz.tables.intervals import stacked
from profviz.tables.nesting import Segments
from profviz.tables.schema import Resource
from profviz.tables.units import format_ns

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
    cost_ns, rows = costliest_first(*inspection.stalled(starved, Resource.HOST))
    if len(rows) >= _LEAST_LAUNCHES:
        kernels = inspection.times(len(rows), "tiny kernel")
        what = (
            f"The GPU waits {inspection.cost(cost_ns)} for the launch of {kernels}, "
            f"which run for about {format_ns(np.median(dur_ns[rows]))} each."
        )
        remedy = "Launch fewer: try torch.compile, CUDA graphs, a fused optimizer or a larger batch."
        yield Finding(cost_ns, rows, what, remedy)
