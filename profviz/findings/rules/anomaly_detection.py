"""Autograd's anomaly detection is on. It saves a stack for each op, and checks each gradient for NaN."""

from collections.abc import Iterator

import numpy as np

from profviz.arrays.indexing import take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.tables.vocabulary.autograd import ANOMALY_CHECK, ANOMALY_STACK, ANOMALY_VERDICT, WRAPPER_PREFIX
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.05


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    by_engine = take(tables.named(WRAPPER_PREFIX), tables.caller, False) & inspection.counted
    if (by_engine & tables.named(ANOMALY_VERDICT)).any():
        rows = np.flatnonzero(by_engine & tables.named(ANOMALY_CHECK) | tables.named(ANOMALY_STACK))
        members = inspection.under(rows)
        yield Finding(*inspection.cost_of(members), Change(members, 0, unblocked=members))


def describe(say: Subject) -> Words:
    return Words(
        f"Autograd's anomaly detection is on, and takes at least {say.its_cost}.",
        "Unless you are looking for a NaN, remove set_detect_anomaly(True) or detect_anomaly().",
        "Without its checks",
    )
