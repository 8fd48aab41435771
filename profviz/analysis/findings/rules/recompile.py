"""torch.compile compiled a function again."""

from collections.abc import Iterator

from profviz.analysis.compilations import compilations_frame
from profviz.analysis.findings.inspection import Finding, Inspection, costliest_first
from profviz.tables.schema import Phase
from profviz.tables.units import counted, format_ns

LEAST_SHARE = 0.0


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    if (tables.column("phase") == Phase.COMPILE).any():
        again = compilations_frame(tables)
        again = again[again["is_recompile"].fillna(False).astype(bool)]
        rows, costs_ns = tables.rows_of(again["event_id"].to_numpy()), again["total_ns"].to_numpy()
        own = inspection.on_worst_worker(rows, costs_ns)
        cost_ns, rows = costliest_first(rows[own], costs_ns[own])
        what = f"torch.compile recompiled {counted(len(rows), 'time')}, for {format_ns(cost_ns)}."
        remedy = "Run with TORCH_LOGS=recompiles for the reason. If shapes vary, compile with dynamic=True."
        yield Finding(cost_ns, rows, what, remedy)
