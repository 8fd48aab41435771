"""torch runs CPU ops on more threads than it gets cores, so each op waits for the thread that runs last."""

import math
from collections.abc import Iterator

from profviz.arrays.forest import nearest
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.queries.cpu_threads import stopped_share, threads_and_cores
from profviz.tables.schema import Category, Kind
from profviz.tables.vocabulary.loop import LOADER_LABEL
from profviz.time.pauses import paused_share
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.15


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, recorded = inspection.tables, inspection.recorded
    threads, cores = threads_and_cores(tables)
    # Giving up a thread costs all its work, so that pays only if other programs take most of its core.
    free = cores if threads > cores else max(1, round(threads * (1 - paused_share(recorded))))
    if free >= threads or tables.is_work.any() or math.isnan(stopped_share(recorded)):
        return
    is_op = (
        tables.of_kind(Kind.OP) & ~tables.of_category(Category.COMMUNICATION) & ~tables.named(LOADER_LABEL)
    )
    in_op = nearest(tables.caller, is_op) >= 0
    ops_ns, rows = inspection.cost_of(in_op)
    # The loop's thread is one of each op's threads. While it does not run, it waits for a core or for the
    # others, unless that time lies outside the ops.
    # It is taken as a share, since the history's steps still have the profiler's overhead.
    stopped_ns = int(inspection.wall_ns * stopped_share(recorded))
    cost_ns = min(ops_ns, stopped_ns - (inspection.wall_ns - ops_ns))
    # With more threads than cores, the waits are the threads' own doing. Other programs' load would remain.
    change = Change(in_op, 1 - cost_ns / max(1, ops_ns)) if threads > cores else None
    yield Finding(cost_ns, rows, change, {"threads": threads, "cores": cores, "free_cores": free})


def describe(say: Subject, threads: int, cores: int, free_cores: int) -> Words:
    room = f"has only {say.count(cores, 'core')}" if threads > cores else "shares its cores with other work"
    return Words(
        f"torch runs its ops on {threads} threads, but the process {room}. Inside ops, the loop waits at "
        f"least {say.its_cost} for a core or for the other threads.",
        f"Call torch.set_num_threads({free_cores}) before the loop, or set OMP_NUM_THREADS={free_cores}.",
        "Without those waits",
    )
