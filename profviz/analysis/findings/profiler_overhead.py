"""Recording itself may have slowed the step."""

from collections.abc import Iterator

import numpy as np

from profviz.analysis.findings.inspection import Finding, Inspection
from profviz.analysis.wall.ledger import counted_events
from profviz.tables.schema import Kind, Resource

LEAST_SHARE = 0.2
# What recording an op and a Python frame adds, at the least, on a current CPU.
_OP_NS, _FRAME_NS = 1000, 400


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, counted = inspection.tables, inspection.counted & counted_events(inspection.tables)
    is_frame, is_op = (tables.of_kind(kind) & counted for kind in (Kind.PYTHON, Kind.OP))
    added_ns, key = is_frame * _FRAME_NS + is_op * _OP_NS, tables.column("key")
    # Recording can't have taken more than the time that the host was what the step waited for.
    host_ns = inspection.charged(inspection.ledger.resource >= Resource.DATA)[1].sum()
    commonest = np.flatnonzero((added_ns > 0) & (key == np.bincount(key, added_ns).argmax()))
    facts = {"frames": is_frame.sum(), "ops": is_op.sum()}
    yield Finding(int(min(added_ns.sum(), host_ns // 2)), commonest, facts)
