"""The arithmetic runs in float64, or in 16 bits on a CPU that is slow at them."""

from collections.abc import Iterator

import numpy as np

from profviz.arrays.forest import nearest
from profviz.arrays.indexing import mask_of
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.queries.efficiency.peaks import USUAL_SHARE_ON_CPU, measured_cpu_peak
from profviz.queries.efficiency.rated_calls import RatedCalls, rated_calls
from profviz.tables.units import format_rate
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.25
# Only products with this many FLOPs for each byte are limited by arithmetic. Others gain from fewer bits.
_LEAST_INTENSITY = 16
# 16 bits must be this many times slower than float32 usually is.
_SLOWER_RATIO = 3
# If the peak was not measured, any core of the last ten years reaches this many FLOPs a nanosecond.
_LEAST_PEAK = 20


def find(inspection: Inspection) -> Iterator[Finding]:
    calls = rated_calls(inspection.tables)
    calls = calls.only(inspection.counted[calls.row] & (calls.time_ns > 0))
    if (calls.computes & (calls.dtype == "float64")).any():
        yield _finding(inspection, calls.only(calls.dtype == "float64"), 0.5, {})
    if inspection.tables.is_work.any() or not inspection.tables.device_measured:
        return
    peak = measured_cpu_peak(inspection.tables)
    float32_rate = USUAL_SHARE_ON_CPU * (1000 * peak.tflops["float32"] if peak else _LEAST_PEAK)
    for dtype in ("float16", "bfloat16"):
        own = calls.only((calls.dtype == dtype) & (calls.flops > _LEAST_INTENSITY * calls.bytes.clip(1)))
        if len(own.row) and (rate := own.flops.sum() / own.time_ns.sum()) < float32_rate / _SLOWER_RATIO:
            yield _finding(inspection, own, rate / float32_rate, {"gflops_per_s": rate})


def _finding(inspection: Inspection, calls: RatedCalls, scale: float, figures: dict[str, float]) -> Finding:
    members = nearest(inspection.tables.owner, mask_of(calls.row, len(inspection.tables))) >= 0
    # On a GPU only the kernels get shorter, and not the calls that launch them.
    members &= inspection.tables.is_work if np.any(calls.kernel >= 0) else True
    cost_ns, rows = inspection.cost_of(members)
    return Finding(cost_ns, rows, Change(members, scale), figures, {"dtype": calls.dtype[0]})


def describe(say: Subject, dtype: str, gflops_per_s: float = 0) -> Words:
    problem = f"Ops in {dtype} take {say.its_cost}, such as {say.placed(say.rows[0])}."
    if dtype == "float64":
        return Words(
            problem,
            "If seven digits will do, use model.float() and x.float(). NumPy makes float64 by default.",
            "In float32",
        )
    return Words(
        f"{problem} This CPU reaches only {format_rate(gflops_per_s)} GFLOP/s in {dtype}.",
        "Use float32 on the CPU: model.float(), and no autocast. The weights then take twice the memory.",
        "In float32",
    )
