"""Data from simulating the run: its critical path, and what a faster op or module would gain."""

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest, subtree_sums
from profviz.arrays.indexing import sum_by, take
from profviz.tables.model import Tables
from profviz.tables.schema import PHASES, Kind
from profviz.tables.units import format_share
from profviz.time.mean_step import mean_ledger, step_count
from profviz.time.replay.critical_path import critical_frame
from profviz.time.replay.wait_graph import can_replay
from profviz.time.replay.what_if import Change, change_of, mean_step_saving_ns
from profviz.time.true_step import true_step
from profviz.views.explorer.data_source import Name
from profviz.views.explorer.serialization import Table
from profviz.views.explorer.trace.split_trace import SplitTrace

# An HTML page can't call Python, so its what-if answers are precomputed. Each one simulates the whole trace,
# so a large trace gets fewer. An op or module gets one only if it takes _MIN_SHARE of the wall time.
_MAX_ANSWERS, _MAX_EVENTS_REPLAYED, _MIN_SHARE = 48, 1_000_000, 0.02
_NEEDS_ALL = "That needs all the events of the steps, and this is a selection."


def critical(trace: SplitTrace, part: int) -> Table:
    """The device work on the critical path, and the calls that are mostly on it."""
    tables = trace.tables
    if not can_replay(tables):
        return {"rows": None, "note": _NEEDS_ALL}
    path = critical_frame(tables)
    rows = tables.rows_of(path["event_id"].to_numpy())
    # A call that mostly waits for the GPU has a few microseconds on the path too, so half of it must be.
    path_ns = subtree_sums(tables.caller, sum_by(rows, path["critical_ns"].to_numpy(), len(tables)))
    is_on = (path_ns > 0) & (tables.is_work | (2 * path_ns >= tables.column("dur_ns")))
    on_device = format_share(
        path["critical_ns"][take(tables.is_work, rows, False)].sum(), path["critical_ns"].sum()
    )
    note = "In colour: what decides when each step is done."
    note += f" Device work is {on_device} of it." if tables.is_work.any() else ""
    note += " Some of its waits were not recorded, and are inferred." if path["is_inferred"].any() else ""
    return {"rows": np.flatnonzero(is_on[trace.part(part).keep]).astype(np.int32), "note": note}


def what_if(trace: SplitTrace, key: str | None, group: str | None, phase: str | None) -> Table:
    """The mean step time if the matching events took half their time, and if they took no time.

    `key` is an event's name without its run-specific parts, and `group` a module path such as `layers.*`. A
    filter that is None matches every event.
    """
    tables = true_step(trace.tables)
    if not can_replay(tables):
        return {"problem": _NEEDS_ALL}
    rows = np.ones(len(tables), dtype=bool)
    if key is not None:
        rows &= tables.where("key", key.__eq__)
    if group is not None:
        rows &= tables.where("module_group", lambda path: f"{path}.".startswith(f"{group}."))
    if phase is not None:
        rows &= tables.where("phase", phase.__eq__)
    if key is not None:
        rows = nearest(np.where(tables.is_host, tables.caller, tables.cause), rows) >= 0
    return _answer(tables, Change(rows, 0.5))


def what_if_selected(trace: SplitTrace, ids: str) -> Table:
    """The same for exactly the events `ids`, joined by commas, as `trace.what_if(ids=...)` has it."""
    tables = true_step(trace.tables)
    if not can_replay(tables):
        return {"problem": _NEEDS_ALL}
    return _answer(
        tables, change_of(tables, 0.5, ["device", "host"], {"ids": list(map(int, ids.split(",")))})
    )


def _answer(tables: Tables, change: Change) -> Table:
    wall_ns, steps = mean_ledger(tables).dur_ns.sum(), step_count(tables)
    half_ns, zero_ns = (
        (wall_ns - mean_step_saving_ns(tables, change._replace(scale=one))) / steps for one in (0.5, 0)
    )
    return {
        "hasSteps": len(tables.steps) > 0,
        "wallNs": wall_ns / steps,
        "halfNs": half_ns,
        "zeroNs": zero_ns,
    }


def page_questions(tables: Tables) -> list[Name]:
    """The `what_if` queries to precompute for an HTML page: those about the costliest ops and modules."""
    if not can_replay(tables):
        return []
    ledger, up = mean_ledger(tables), np.where(tables.is_host, tables.caller, tables.cause)
    own_ns = sum_by(ledger.row, ledger.dur_ns, len(tables))
    names = ["key", "module_group", "phase"]
    events = pd.DataFrame({name: tables.column(name) for name in names}).assign(ns=subtree_sums(up, own_ns))
    calls = events[(tables.of_kind(Kind.OP, Kind.ANNOTATION) | tables.is_work) & (events["ns"] > 0)]
    of_key = calls.groupby("key")
    # An op is asked about within a module or phase only if all its calls share that.
    least, most = (of_key[names[1:]].agg(how) for how in ("min", "max"))
    by_key = least.where(least == most, -1).assign(ns=of_key["ns"].sum()).reset_index()
    modules = events.assign(key=-1, ns=own_ns)[events["module_group"] >= 0]
    parts = [by_key, *(one.groupby(names, as_index=False).sum() for one in (calls, modules))]
    asked = pd.concat(parts).sort_values("ns", ascending=False, kind="stable").drop_duplicates(names)
    asked = asked[asked["ns"] >= _MIN_SHARE * ledger.dur_ns.sum()]
    count = min(_MAX_ANSWERS, _MAX_EVENTS_REPLAYED // max(1, len(tables)))
    texts = [[*one, None] for one in (tables.texts("key"), tables.texts("module_group"), PHASES)]
    return [
        ("what-if", *(own[code] for own, code in zip(texts, codes, strict=True)))
        for codes in asked[names].head(count).to_numpy()
    ]
