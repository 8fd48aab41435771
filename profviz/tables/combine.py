"""Smaller and larger traces from finished ones. Every event keeps the figures that it had."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from profviz.tables.args import ArgsStore
from profviz.tables.arrays import Ints, Mask, take
from profviz.tables.forest import depths, nearest_above
from profviz.tables.model import Tables
from profviz.tables.notes import Notes
from profviz.tables.schema import HOW_DTYPE, KIND_DTYPE, PHASE_DTYPE

_FIXED_DTYPES = {"kind": KIND_DTYPE, "phase": PHASE_DTYPE, "how": HOW_DTYPE}
# A clock that reads earlier than 1980 counts from the start of profiling, or of the machine.
_WALL_CLOCK_NS = 10 * 365 * 24 * 3600 * 10**9


def narrow(tables: Tables, keep: Mask) -> Tables:
    """Only the rows in `keep`, under the same ids. A parent that goes passes its children up."""
    parent = nearest_above(tables.parent, keep)
    op = tables.rows_of(tables.column("op_id"))
    events = tables.with_columns(
        parent_id=tables.ids_of(parent),
        depth=depths(parent),
        cause_id=np.where(take(keep, tables.cause, False), tables.column("cause_id"), -1),
        op_id=np.where(take(keep, op, False), tables.column("op_id"), -1),
    ).events[keep]
    for name in events.select_dtypes("category").columns.difference(list(_FIXED_DTYPES)):
        events[name] = events[name].cat.remove_unused_categories()
    steps, memory = tables.steps, tables.memory
    steps = steps[
        steps["step"].isin(events["step"].unique()) & steps["worker"].isin(events["worker"].unique())
    ]
    first, last = events["start_ns"].min(), (events["start_ns"] + events["dur_ns"]).max()
    memory = memory[
        memory["worker"].isin(events["worker"].unique()) & memory["start_ns"].between(first, last)
    ]
    return replace(
        tables,
        events=events,
        steps=steps.reset_index(drop=True),
        links=tables.links[tables.links["backward_id"].isin(events.index)].reset_index(drop=True),
        memory=memory.reset_index(drop=True),
    )


def rename_worker(tables: Tables, name: str) -> Tables:
    """Call a trace's one worker `name`, or prefix the names of several."""
    old = tables.texts("worker")
    names = {worker: name if len(old) == 1 else f"{name}/{worker}" for worker in old}
    return _replace_values(tables, "worker", names)


def join(parts: Sequence[Tables]) -> Tables:
    """One trace of several, on one clock, with new ids."""
    notes: Notes = sum((part.notes for part in parts), Counter())
    origins = [part.meta["origin_ns"] for part in parts]
    if walls := [origin for origin in origins if origin > _WALL_CLOCK_NS]:
        notes["clock_assumed"] += len(origins) - len(walls)
        origins = [origin if origin > _WALL_CLOCK_NS else min(walls) for origin in origins]
    shifts = [origin - min(origins) for origin in origins]
    parts = _tell_apart(parts, shifts, notes)

    start_ns = np.concatenate([part.column("start_ns") + by for part, by in zip(parts, shifts, strict=True)])
    order = np.lexsort((-np.concatenate([part.column("dur_ns") for part in parts]), start_ns))
    new_ids = np.split(np.argsort(order), np.cumsum([len(part) for part in parts])[:-1])
    args_offsets = np.cumsum([0] + [len(part.args) for part in parts])

    def stacked(table: str) -> pd.DataFrame:
        moves = zip(parts, new_ids, shifts, args_offsets.tolist(), strict=False)
        return _stack([_moved(getattr(move[0], table), *move) for move in moves])

    metas = [part.meta for part in parts]
    agreed = {key: value for key, value in metas[0].items() if all(meta.get(key) == value for meta in metas)}
    return Tables(
        events=stacked("events").take(order).set_axis(pd.RangeIndex(len(order), name="id")),
        args=ArgsStore(block for part in parts for block in part.args.blocks),
        meta=agreed | {"origin_ns": min(origins), "sources": metas},
        notes=+notes,
        steps=stacked("steps").sort_values("start_ns", kind="stable", ignore_index=True),
        links=stacked("links").sort_values("backward_id", ignore_index=True),
        memory=stacked("memory").sort_values("start_ns", kind="stable", ignore_index=True),
    )


def _tell_apart(parts: Sequence[Tables], shifts: list[int], notes: Notes) -> list[Tables]:
    """Two runs must not share a worker, nor two recordings of one process a step number."""
    done: list[Tables] = []
    for part, shift in zip(parts, shifts, strict=True):
        for worker in part.texts("worker"):
            mine = _host_extent(part, worker, shift)
            others = [_host_extent(other, worker, by) for other, by in zip(done, shifts, strict=False)]
            if mine and any(
                other and (not mine[0] & other[0] or (mine[1] < other[2] and other[1] < mine[2]))
                for other in others
            ):
                part = _replace_values(part, "worker", {worker: f"{worker}#{len(done) + 1}"})
                notes["worker_renamed"] += 1
        used = {
            pair for other in done for pair in zip(other.steps["worker"], other.steps["step"], strict=True)
        }
        if not used.isdisjoint(zip(part.steps["worker"], part.steps["step"], strict=True)):
            offset = max(step for _, step in used) + 1 - part.steps["step"].min()
            part = _replace_values(part, "step", {step: step + offset for step in part.steps["step"]})
            notes["steps_renumbered"] += 1
        done.append(part)
    return done


def _host_extent(tables: Tables, worker: str, shift: int) -> tuple[set[str], int, int] | None:
    """A worker's host processes, and when their first span starts and last one ends."""
    rows = tables.is_host & tables.where("worker", worker.__eq__)
    if not rows.any():
        return None
    processes = set(tables.events["process"][rows].unique())
    return processes, tables.column("start_ns")[rows].min() + shift, tables.end_ns[rows].max() + shift


def _replace_values(tables: Tables, column: str, new: dict[str, str] | dict[int, int]) -> Tables:
    def changed(frame: pd.DataFrame) -> pd.DataFrame:
        if column not in frame:
            return frame
        values = frame[column].map(lambda value: new.get(value, value))
        is_category = isinstance(frame[column].dtype, pd.CategoricalDtype)
        return frame.assign(**{column: values if is_category else values.astype(frame[column].dtype)})

    frames = {name: changed(getattr(tables, name)) for name in ("events", "steps", "links", "memory")}
    return replace(tables, **frames)  # type: ignore[arg-type]


def _moved(frame: pd.DataFrame, part: Tables, new_ids: Ints, shift_ns: int, args_offset: int) -> pd.DataFrame:
    changes = {
        str(name): take(new_ids, part.rows_of(frame[name].to_numpy())) for name in frame.filter(regex="_id$")
    }
    for name, offset in (("start_ns", shift_ns), ("args_row", args_offset)):
        if name in frame:
            changes[name] = frame[name].to_numpy() + offset
    return frame.assign(**changes)


def _stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    def column(name: str) -> "pd.Series | pd.Categorical":
        pieces = [frame[name] for frame in frames]
        if name in _FIXED_DTYPES or not isinstance(pieces[0].dtype, pd.CategoricalDtype):
            return pd.concat(pieces, ignore_index=True)
        return union_categoricals(pieces, sort_categories=True)

    return pd.DataFrame({name: column(name) for name in frames[0].columns}, copy=False)
