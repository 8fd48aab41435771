"""An optimizer that could be fused takes much of the step."""

from collections.abc import Iterator

import numpy as np

from profviz.analysis.findings.inspection import Finding, Inspection, finding
from profviz.tables.schema import Phase

LEAST_SHARE = 0.3
# torch's optimizers that take fused=True.
_FUSIBLE_STEP = r"Optimizer\.step#(?:Adam|AdamW|Adagrad|SGD)\.step$"
_FUSED = r"aten::_fused_|Torch-Compiled Region"


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    steps = np.flatnonzero(tables.named(_FUSIBLE_STEP) & tables.is_host & inspection.counted)
    if len(steps) and not ((tables.column("phase") == Phase.OPTIMIZER) & tables.named(_FUSED)).any():
        cost_ns = inspection.charged(inspection.ledger.phase == Phase.OPTIMIZER)[1].sum()
        yield finding(steps, tables.column("dur_ns")[steps])._replace(cost_ns=int(cost_ns))
