"""torch.compile compiled a function again."""

from collections.abc import Iterator

from profviz.analysis.compilations import compilations_frame
from profviz.analysis.findings.inspection import Finding, Inspection, finding
from profviz.tables.schema import Phase

LEAST_SHARE = 0.0


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    if (tables.column("phase") == Phase.COMPILE).any():
        again = compilations_frame(tables)
        again = again[again["is_recompile"].fillna(False).astype(bool)]
        rows, costs_ns = tables.rows_of(again["event_id"].to_numpy()), again["total_ns"].to_numpy()
        own = inspection.on_worst_worker(rows, costs_ns)
        yield finding(rows[own], costs_ns[own])
