"""An op that its device lacks ran on the CPU."""

from collections.abc import Iterator

from profviz.analysis.fallbacks import fallback_rows
from profviz.analysis.findings.inspection import Finding, Inspection, finding
from profviz.tables.arrays import split_by

LEAST_SHARE = 0.0


def find(inspection: Inspection) -> Iterator[Finding]:
    rows = fallback_rows(inspection.tables)[0]
    for calls in split_by(inspection.tables.column("key"), rows[inspection.counted[rows]]):
        calls = calls[inspection.on_worst_worker(calls, inspection.under_ns[calls])]
        yield finding(calls, inspection.under_ns[calls])
