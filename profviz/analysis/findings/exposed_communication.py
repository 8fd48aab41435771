"""The step waits for communication that no computing hides."""

from collections.abc import Iterator

from profviz.analysis.findings.inspection import Finding, Inspection, finding
from profviz.tables.schema import Resource

LEAST_SHARE = 0.05


def find(inspection: Inspection) -> Iterator[Finding]:
    yield finding(*inspection.charged(inspection.ledger.resource == Resource.COMMUNICATION))
