"""Dropout is on although nothing is trained, as happens when `model.eval()` was forgotten."""

from collections.abc import Iterator

import numpy as np

from profviz.arrays.forest import closest, nearest
from profviz.arrays.indexing import mask_of
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.tables.schema import Phase
from profviz.tables.vocabulary.ops import DROPOUT, DROPOUT_MASK
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.03


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    # In eval mode `aten::dropout` is still called, but draws no mask.
    masks = np.flatnonzero(tables.named(DROPOUT_MASK) & inspection.counted)
    if len(masks) == 0 or tables.is_selection:
        return
    if not np.isin(tables.column("phase"), (Phase.BACKWARD, Phase.OPTIMIZER)).any():
        calls = closest(tables.caller, tables.named(DROPOUT), masks)
        members = nearest(tables.owner, mask_of(calls, len(tables))) >= 0
        yield Finding(*inspection.cost_of(members), Change(members, 0))


def describe(say: Subject) -> Words:
    return Words(
        f"Dropout is on and takes {say.its_cost}, although the trace has no backward pass.",
        "If this is inference, call model.eval(), unless you want random results, as in Monte Carlo dropout.",
        "Without dropout",
    )
