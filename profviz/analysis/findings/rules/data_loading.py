"""The loop waits for its DataLoader."""

from collections.abc import Iterator

import numpy as np

from profviz.analysis.findings.inspection import Finding, Inspection, costliest_first
from profviz.tables.arrays import take
from profviz.tables.schema import Phase, Resource
from profviz.tables.vocabulary.loop import LOADER_WITHOUT_WORKERS

LEAST_SHARE = 0.1


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, ledger = inspection.tables, inspection.ledger
    loading = (tables.column("phase") == Phase.DATA) & tables.is_host
    outermost = np.flatnonzero(loading & inspection.counted & ~take(loading, tables.parent, False))
    rows = costliest_first(outermost, tables.column("dur_ns")[outermost])[1]
    cost_ns = int(inspection.charged(ledger.resource == Resource.DATA)[1].sum())
    has_no_workers = tables.named(LOADER_WITHOUT_WORKERS).any()
    workers = "Give the DataLoader num_workers" if has_no_workers else "Raise the DataLoader's num_workers"
    what = f"The loop waits {inspection.cost(cost_ns)} for data loading."
    yield Finding(cost_ns, rows, what, f"{workers}, or make each sample cheaper to load.")
