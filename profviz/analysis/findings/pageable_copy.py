"""Copies go through pageable memory."""

from collections.abc import Iterator

from profviz.analysis.findings.inspection import Finding, Inspection, finding
from profviz.tables.arrays import take
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.runtime import PAGEABLE_COPY

LEAST_SHARE = 0.02


def find(inspection: Inspection) -> Iterator[Finding]:
    is_pageable = inspection.tables.of_kind(Kind.MEMCPY) & inspection.tables.named(PAGEABLE_COPY)
    yield finding(*inspection.charged(take(is_pageable, inspection.ledger.row, False)))
