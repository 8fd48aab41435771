"""The loop waits for its DataLoader."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from profviz.arrays.forest import nearest
from profviz.arrays.indexing import Mask, mask_of, take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.queries.cpu_threads import stopped_share, threads_and_cores
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Phase, Resource
from profviz.tables.units import counted, format_ns, format_share
from profviz.tables.vocabulary.loop import LOADER_WITH_WORKERS, LOADER_WITHOUT_WORKERS
from profviz.tables.vocabulary.python_frames import frame_pattern, parse_frame
from profviz.time.dataloader import (
    Costliest,
    batch_times,
    batches_of_main_stage,
    costliest_function,
    in_loader_worker,
    worker_batches,
)
from profviz.time.loader_start import epoch_edges
from profviz.time.mean_step import slowest_worker_events
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.1
# The message names a function or op only if it takes at least this share of the time to load a batch.
_LEAST_NAMED = 0.2
# Nobody can run more DataLoader workers than this, so a larger number is not advised.
_MOST_WORKERS = 128
# This is appended to the advice to add workers. A DataLoader splits a dataset's indices among its workers,
# but an IterableDataset has no indices, so each worker would yield every sample.
_SPLIT_ITERABLE = " If the dataset is iterable, split it by get_worker_info(), or each worker repeats it."
_GETS_BY_INDEX = frame_pattern("", "__getitems?__")
_TIME_ALONE = "Record with stacks=False to time the batches alone."
_Evidence = tuple[dict[str, float], dict[str, Any]]


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, ledger, dur_ns = inspection.tables, inspection.ledger, inspection.tables.column("dur_ns")
    loading = (tables.column("phase") == Phase.DATA) & tables.is_host
    on_loop = loading & inspection.counted & ~in_loader_worker(tables)
    outermost = np.flatnonzero(on_loop & ~take(loading, tables.parent, False))
    rows = costliest_first(outermost, dur_ns[outermost])[1]
    cost_ns = int(ledger.dur_ns[ledger.resource == Resource.DATA].sum())
    if len(rows) == 0 or cost_ns < LEAST_SHARE * inspection.wall_ns:
        return
    on_loop &= slowest_worker_events(tables)
    alone, helped = (on_loop & tables.named(one) for one in (LOADER_WITHOUT_WORKERS, LOADER_WITH_WORKERS))
    busy_ns = inspection.wall_ns - cost_ns
    fetches = np.flatnonzero(helped)
    if len(fetches) > 1 and (epoch_edges(tables, fetches)[0] >= 0).sum() >= max(2, inspection.steps):
        figures, facts = dict[str, float](), {"restarts": True}
    elif dur_ns[alone].sum() > dur_ns[helped].sum():
        figures, facts = _batches(tables, on_loop, float(dur_ns[alone].mean()), int(alone.sum()), busy_ns)
        facts["is_crowded"] = _is_crowded(inspection, cost_ns, int(figures["workers_needed"]))
    elif len(worker_batches(tables)):
        figures, facts = _workers(inspection.recorded, int(helped.sum()), busy_ns, cost_ns)
    else:
        figures, facts = {}, {}
    yield Finding(cost_ns, rows, Change(loading, 0), figures, facts)


def _is_crowded(inspection: Inspection, loading_ns: int, workers: int) -> bool:
    """Whether workers would take cores from torch's threads, and so lose half of what they gain, or more."""
    tables, (threads, cores) = inspection.tables, threads_and_cores(inspection.tables)
    left = max(1, cores - workers)
    if tables.is_work.any() or (threads <= left and cores != 1):
        return False
    # A worker that mostly waits, as for a disk or a network, needs no core.
    if not 2 * stopped_share(inspection.recorded) * inspection.wall_ns < loading_ns:
        return False
    is_op = tables.of_kind(Kind.OP) & (tables.column("phase") != Phase.DATA)
    return cores == 1 or 2 * inspection.cost_of(is_op)[0] * (min(threads, cores) / left - 1) > loading_ns


def _batches(tables: Tables, making: Mask, batch_ns: float, fetches: int, busy_ns: int) -> _Evidence:
    """Figures for the message. `making` masks batch-loading events; `busy_ns` is the loop's other time."""
    # With this many workers, batches are made as fast as the loop uses them.
    figures = {"batch_ns": batch_ns, "workers_needed": math.ceil(fetches * batch_ns / max(1, busy_ns))}
    # The loader's own `fetch` calls `__getitem__` only on a dataset that has indices.
    is_fetch = tables.where("name", re.compile(frame_pattern("_utils/fetch", ".*")).match)
    by_index = making & tables.where("name", re.compile(_GETS_BY_INDEX).match)
    facts: dict[str, Any] = {
        "may_be_iterable": not (by_index & take(is_fetch, tables.caller, False)).any(),
        "has_stacks": (making & tables.of_kind(Kind.PYTHON)).any(),
    }
    if (top := costliest_function(tables, making)) and top.share >= _LEAST_NAMED:
        figures["function_share"], facts["function"] = top.share, top
    if isinstance(cores := tables.meta.get("cpu_count"), int) and cores < figures["workers_needed"]:
        figures["cores"] = cores
    return figures, facts


def _workers(tables: Tables, fetches: int, busy_ns: int, wait_ns: int) -> _Evidence:
    batches = batches_of_main_stage(tables)
    whole_ns, slowed = batch_times(tables, batches)
    if not (is_timed := whole_ns >= 0).any():
        return {}, {}
    whole_ns, slowed = whole_ns[is_timed], slowed[is_timed]
    # Only some batches were recorded with Python frames. Leave out the batches without frames, since they
    # would dilute each function's share of the time.
    followed = np.intersect1d(batches, tables.parent)
    making = nearest(tables.parent, mask_of(followed if len(followed) else batches, len(tables))) >= 0
    batch_ns = float((whole_ns if slowed.all() else whole_ns[~slowed]).mean())
    figures, facts = _batches(tables, making, batch_ns, fetches, busy_ns)
    # Count workers by name and not by process id, since each epoch starts new processes with the same names.
    figures["workers"] = len(np.unique(tables.column("process_name")[batches]))
    keeps_up = figures["workers_needed"] <= figures["workers"]
    if slowed.all() or (keeps_up and (whole_ns[slowed] - batch_ns).sum() > wait_ns / 2):
        figures |= {"slowed_batches": int(slowed.sum()), "batches": len(slowed)}
    return figures, facts


def describe(
    say: Subject,
    batch_ns: float | None = None,
    function: Costliest | None = None,
    function_share: float = 0,
    restarts: bool = False,
    is_crowded: bool = False,
    **of_workers: Any,
) -> Words:
    problem, cheaper = f"The loop waits {say.its_cost} for data loading.", "make each sample cheaper to load"
    if restarts:
        return Words(
            f"{problem} Every step starts the DataLoader anew, as next(iter(loader)) does.",
            "Make the iterator once, before the loop, or loop over the DataLoader itself.",
            "Without the wait",
        )
    if batch_ns is None:
        remedy = f"Raise the DataLoader's num_workers, or {cheaper}.{_SPLIT_ITERABLE} "
        return Words(problem, (remedy + _how_to_see_workers(say.tables)).strip(), "Without the wait")
    problem += f" A batch takes {format_ns(batch_ns)} to make"
    if function:
        problem += f", {format_share(function_share, 1)} of it in {say.label(function.row)}"
        problem += f", which spends most in {say.label(function.inner)}" if function.inner >= 0 else ""
        frame = parse_frame(say.tables.events["name"].iloc[function.row])
        cheaper = f"make {frame.function if frame else say.label(function.row)} cheaper"
    if is_crowded:
        remedy = (
            f"{cheaper[0].upper()}{cheaper[1:]}, or prepare the samples ahead of time. Workers would gain "
            "little, since the model's ops keep all cores busy."
        )
        return Words(f"{problem}.", remedy, "If loading took no time")
    return Words(f"{problem}.", _remedy(cheaper, **of_workers), "Without the wait")


def _remedy(
    cheaper: str,
    workers_needed: int,
    may_be_iterable: bool,
    has_stacks: bool,
    workers: int = 0,
    cores: int = 0,
    slowed_batches: int = 0,
    batches: int = 0,
) -> str:
    if batches and slowed_batches == batches:
        return f"Following the workers' Python calls slowed every batch. {_TIME_ALONE}"
    if batches:
        return (
            f"Its {counted(workers, 'worker')} can keep up, and the wait is the recording's: following their "
            f"Python calls slowed {slowed_batches} of {batches} batches. {_TIME_ALONE}"
        )
    if workers and workers >= workers_needed:
        return (
            f"Its {counted(workers, 'worker')} can keep up, so the wait is for their start, or for uneven "
            "batches: try persistent_workers=True, or a larger prefetch_factor. "
            "Persistent workers don't see changes that are made to the dataset between epochs."
        )
    if workers_needed > _MOST_WORKERS:
        remedy = f"{cheaper[0].upper()}{cheaper[1:]}: it would take over {_MOST_WORKERS} workers to keep up."
    else:
        more = f"Raise num_workers from {workers}" if workers else "Give the DataLoader num_workers"
        enough = f"{'about ' * (workers_needed > 1)}{counted(workers_needed, 'worker')} would keep up"
        limit = f", but the process may use only {counted(cores, 'core')}" if cores else ""
        remedy = f"{more}, or {cheaper}: {enough}{limit}.{_SPLIT_ITERABLE * may_be_iterable}"
    return remedy if has_stacks else f"{remedy} To see the function, record with stacks."


def _how_to_see_workers(tables: Tables) -> str:
    if missing := tables.notes["loader_workers_missing"]:
        return f"The {counted(missing, 'worker')} that started before the recording can't be seen."
    if "loader_workers" in tables.meta:
        return "The whole trace shows what the workers do." if tables.is_selection else ""
    return "To see what the workers do, use pv.record(loader_workers=True)."
