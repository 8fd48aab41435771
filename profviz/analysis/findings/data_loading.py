"""The loop waits for its DataLoader."""

from collections.abc import Iterator

import numpy as np

from profviz.analysis.findings.inspection import Finding, Inspection, finding
from profviz.tables.arrays import take
from profviz.tables.schema import Phase, Resource

LEAST_SHARE = 0.1


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, ledger = inspection.tables, inspection.ledger
    loading = (tables.column("phase") == Phase.DATA) & tables.is_host
    outermost = np.flatnonzero(loading & inspection.counted & ~take(loading, tables.parent, False))
    in_process = bool(tables.named(r"enumerate\(DataLoader\)#_SingleProcess").any())
    found = finding(outermost, tables.column("dur_ns")[outermost], in_process=in_process)
    yield found._replace(cost_ns=int(inspection.charged(ledger.resource == Resource.DATA)[1].sum()))
