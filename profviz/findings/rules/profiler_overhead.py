"""The profiler slowed the step much, and no step was timed without it."""

from collections.abc import Iterator

import numpy as np

from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.tables.schema import Kind
from profviz.tables.units import format_ns
from profviz.time.dataloader import in_loader_worker
from profviz.time.fresh_memory import fresh_memory
from profviz.time.mean_step import slowest_worker_events, step_count
from profviz.time.true_step import overhead

LEAST_SHARE = 0.25


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, cost = inspection.tables, overhead(inspection.recorded)
    if not cost.is_measured:
        is_counted = (
            tables.of_kind(Kind.PYTHON, Kind.OP) & slowest_worker_events(tables) & ~in_loader_worker(tables)
        )
        rows = np.flatnonzero(is_counted)
        events_ns = round(cost.ns * inspection.steps)
        memory_ns = int(fresh_memory(inspection.recorded)["system_ns"].sum())
        figures = {"events": len(rows) / inspection.steps}
        yield Finding(events_ns + memory_ns, rows, None, figures, {"is_memory": memory_ns > events_ns})


def describe(say: Subject, events: float, is_memory: bool) -> Words:
    added = format_ns(say.finding.cost_ns / step_count(say.tables))
    how = ", mostly because the process took fresh memory in each step" * is_memory
    return Words(
        f"Recording {say.count(events, 'event')} added about {added}{say.each}{how}. "
        "That is taken out of the other figures, but only by estimate.",
        "To measure it, use pv.record(model, warmup=1, baseline=10) and call run.step() after each of "
        "15 steps." + " With shapes=False, the process takes less fresh memory." * is_memory,
    )
