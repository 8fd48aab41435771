"""One kernel, or on a CPU one op, takes most of the step, and is no product that runs at a fair rate."""

from collections.abc import Iterator

import numpy as np

from profviz.arrays.forest import closest, nearest
from profviz.arrays.indexing import mask_of, sum_by, take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.queries.efficiency.peaks import measured_cpu_peak
from profviz.queries.efficiency.rated_calls import COMPUTE_CATEGORIES, rated_calls
from profviz.queries.efficiency.utilization import time_at_roofline
from profviz.queries.event_labels import group_place
from profviz.tables.model import Tables
from profviz.tables.schema import Category, Kind, Phase
from profviz.tables.units import format_share
from profviz.tables.vocabulary.compiler import COMPILED_GRAPH, GENERATED_KERNEL
from profviz.tables.vocabulary.ops import ATEN
from profviz.tables.vocabulary.python_frames import parse_frame
from profviz.tables.vocabulary.runtime import WHOLE_GRAPH

LEAST_SHARE = 0.5
EXPLAINED_BY = (
    *("costly_backward", "fusible_elementwise", "memory_format", "misaligned_matmul", "missing_kv_cache"),
    *("no_tensor_cores", "slow_dtype", "too_many_threads", "unbatched_calls", "unfused_attention"),
    *("dropout_in_inference", "unfused_optimizer", "wasted_backward", "op_loop", "anomaly_detection"),
    "unused_gradients",
)
# Products and attention are expected to take most of a step. They are named below this share of the peak.
_LOW_SHARE = 0.1
_SHORT_NS = 100_000


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, key = inspection.tables, inspection.tables.column("key")
    if not tables.device_measured:
        return
    is_own = tables.of_kind(Kind.KERNEL if tables.is_work.any() else Kind.OP) & ~tables.named(COMPILED_GRAPH)
    is_own &= ~tables.of_category(Category.COMMUNICATION) & (tables.column("phase") != Phase.DATA)
    is_own &= ~tables.named(WHOLE_GRAPH)
    is_own &= tables.is_work | tables.named(f"{ATEN}|{GENERATED_KERNEL}")
    rows, ns = inspection.charged(take(is_own, inspection.ledger.row, False))
    # A CPU run of one op alone is a benchmark of that op, and its owner knows where the time goes.
    if len(np.unique(key[rows])) < (1 if tables.is_work.any() else 2):
        return
    cost_ns, rows = inspection.cost_of(
        is_own & (key == sum_by(key[rows], ns, len(tables.texts("key"))).argmax())
    )
    if cost_ns < max(LEAST_SHARE * inspection.wall_ns, _SHORT_NS * len(rows)):
        return
    calls = rated_calls(tables)
    calls = calls.only(np.isin(calls.row, nearest(tables.owner, mask_of(calls.row, len(tables)))[rows]))
    least_ns = time_at_roofline(tables, calls, measured_cpu_peak(tables))
    is_rated = ~np.isnan(least_ns) & (calls.time_ns > 0)
    figures: dict[str, float] = {
        "calls": np.count_nonzero(~np.isin(tables.caller[rows], rows)) / inspection.steps
    }
    if is_rated.any():
        figures["share_of_peak"] = min(1, least_ns[is_rated].sum() / calls.time_ns[is_rated].sum())
    is_product = tables.column("category")[rows[0]] in COMPUTE_CATEGORIES
    # A CPU's peak is measured in a millisecond, which is too rough to call a product slow.
    if not is_product or (tables.is_work.any() and figures.get("share_of_peak", 1) < _LOW_SHARE):
        causes = inspection.charged(np.isin(inspection.ledger.row, rows))
        yield Finding(cost_ns, rows, figures=figures, causes=causes)


def _generated_file(tables: Tables, row: int) -> str | None:
    """Inductor's file with a kernel's code. A Triton op names it. A C++ kernel is in its caller's file."""
    if (op := tables.launching_op[row] if tables.is_work[row] else row) < 0:
        return None
    if isinstance(path := tables.args.get(tables.column("args_row")[op]).get("kernel_file"), str):
        return path
    caller = closest(tables.caller, tables.where("name", parse_frame), np.array([op]))[0]
    frame = parse_frame(tables.events["name"].iloc[caller]) if caller >= 0 else None
    return frame.path if frame and "torchinductor" in frame.path else None


def describe(say: Subject, calls: float, share_of_peak: float | None = None) -> Words:
    tables, row = say.tables, say.rows[0]
    what = f"{'The kernel ' * bool(tables.is_work[row])}{say.label(row)}{group_place(tables, say.rows)}"
    problem = f"{what} takes {say.its_cost} in {say.count(calls, 'call')}."
    if isinstance(fused := tables.events["fused"].iloc[row], str):
        problem += f" It fuses the ops of {fused}."
    if share_of_peak is not None:
        problem += f" It reaches {format_share(share_of_peak, 1)} of the device's peak."
    if tables.named(GENERATED_KERNEL)[row]:
        path = _generated_file(tables, row)
        code = f"Its code is in {path}" if path else "Run with TORCH_LOGS=output_code to see its code"
        remedy = f"torch.compile generated it. {code}. It is fused already, so give it less to compute."
        if tables.is_work[row]:
            remedy += ' Or let mode="max-autotune-no-cudagraphs" try more launch configurations.'
    elif nearest(tables.owner, tables.named(ATEN))[row] >= 0:
        script = f"trace.repro({tables.ids_of(say.rows[:1])[0]})"
        remedy = f"Give it less to do, or try another op for the same result. {script} times it alone."
    else:
        remedy = "No other change can gain as much. To see what limits it, run it under a kernel profiler."
    return Words(problem, remedy)
