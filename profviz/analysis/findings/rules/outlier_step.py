"""Some steps take far longer than the others."""

from collections.abc import Iterator

from profviz.analysis.findings.inspection import Finding, Inspection
from profviz.analysis.wall.ledger import wall_windows
from profviz.tables.units import counted, format_ns
from profviz.tables.vocabulary.loop import OPTIMIZER_STEP

LEAST_SHARE = 0.02
_RATIO, _LEAST_STEPS = 1.5, 3


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, windows = inspection.tables, wall_windows(inspection.tables)
    # A step has no time of its own where the work of the one before it outlasts it.
    steps = windows[windows["counted"] & (windows["step"] >= 0) & (windows["dur_ns"] > 0)]
    # With gradient accumulation only some steps update the weights, and those are longer by design.
    updates = steps["step"].isin(tables.column("step")[tables.named(OPTIMIZER_STEP) & tables.is_host])
    alike = steps.groupby(updates)["dur_ns"]
    steps = steps.assign(usual_ns=alike.transform("median").astype("int64"))
    slow = steps[(alike.transform("size") >= _LEAST_STEPS) & (steps["dur_ns"] > _RATIO * steps["usual_ns"])]
    if len(slow):
        slow = slow.assign(excess_ns=slow["dur_ns"] - slow["usual_ns"]).sort_values(
            "excess_ns", ascending=False
        )
        rows = tables.rows_of(slow["mark_id"].to_numpy())
        step, longest_ns, usual_ns = (slow[name].iloc[0] for name in ("step", "dur_ns", "usual_ns"))
        what = f"Step {step} takes {format_ns(longest_ns)}, against a usual {format_ns(usual_ns)}"
        if more := len(slow) - 1:
            what += f", and {counted(more, 'other')} {'stands' if more == 1 else 'stand'} out too"
        remedy = "Compare it with another: pv.diff(trace.select(steps=…), trace.select(steps=…))."
        yield Finding(int(slow["excess_ns"].sum()), rows[rows >= 0], f"{what}.", remedy)
