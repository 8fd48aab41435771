"""An optimizer that could be fused takes much of the step."""

from collections.abc import Iterator

import numpy as np

from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.tables.schema import Phase
from profviz.tables.vocabulary.compiler import COMPILED_REGION
from profviz.tables.vocabulary.loop import FUSIBLE_STEP
from profviz.tables.vocabulary.ops import FUSED_OPTIMIZER_OP, SPARSE_GRADIENT
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.3
EXPLAINED_BY = ("costly_backward",)
_FUSED_GAIN = 3


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    steps = np.flatnonzero(tables.named(FUSIBLE_STEP) & tables.is_host & inspection.counted)
    is_fused = tables.named(f"{FUSED_OPTIMIZER_OP}|{COMPILED_REGION}")
    # A fused optimizer refuses sparse gradients.
    if (
        len(steps)
        and not inspection.has(SPARSE_GRADIENT)
        and not (is_fused & (tables.column("phase") == Phase.OPTIMIZER)).any()
    ):
        charged = inspection.charged(inspection.ledger.phase == Phase.OPTIMIZER)
        rows = costliest_first(steps, tables.column("dur_ns")[steps])[1]
        change = Change(
            np.ones(len(tables), dtype=bool), 1 / _FUSED_GAIN, gaps=True, phases=[Phase.OPTIMIZER]
        )
        yield Finding(int(charged[1].sum()), rows, change, causes=charged)


def describe(say: Subject) -> Words:
    return Words(
        f"The optimizer takes {say.its_cost}, in several passes over the parameters.",
        "Give the optimizer fused=True, or use a larger batch.",
        "With a fused optimizer",
    )
