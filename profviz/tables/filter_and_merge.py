"""Filter, merge and add events to fully loaded traces, without recomputing any event's times."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from profviz.arrays.forest import closest, depths
from profviz.arrays.indexing import Ints, Mask, categorical, take
from profviz.tables.args import ArgsBlock, ArgsStore
from profviz.tables.columns import EVENT_COLUMNS, as_declared
from profviz.tables.model import FRAMES, Tables
from profviz.tables.notes import Notes
from profviz.tables.vocabulary.python_frames import parse_frame

# These columns have the same categories in every trace. `how` is in the `links` table.
_FIXED_DTYPES = [
    "how",
    *(name for name, one in EVENT_COLUMNS.items() if isinstance(one.dtype, pd.CategoricalDtype)),
]
# A timestamp before 1980 is not Unix time: it counts from the start of profiling, or from boot.
_WALL_CLOCK_NS = 10 * 365 * 24 * 3600 * 10**9


class _Extent(NamedTuple):
    """The process ids of one worker (rank), and the start and end of its host activity."""

    processes: set[str]
    start_ns: int
    end_ns: int

    def can_share_worker(self, other: "_Extent") -> bool:
        """Whether both are one process at different times, or `self` has no host events at all."""
        overlap = self.start_ns < other.end_ns and other.start_ns < self.end_ns
        return not self.processes or (bool(self.processes & other.processes) and not overlap)


def narrow(tables: Tables, keep: Mask) -> Tables:
    """Keep only the events in `keep`, with their ids. Each is reparented to its closest kept ancestor."""
    rows = np.flatnonzero(keep)
    parent = closest(tables.parent, keep, tables.parent[rows])

    def kept_ids(column: str) -> Ints:
        ids = tables.column(column)[rows]
        return np.where(take(keep, tables.rows_of(ids), False), ids, -1)

    events = tables.events.take(rows).assign(
        parent_id=tables.ids_of(parent),
        depth=depths(np.where(parent >= 0, np.searchsorted(rows, parent), -1)),
        **{name: kept_ids(name) for name in EVENT_COLUMNS if name.endswith("_id") and name != "parent_id"},
    )
    for name in events.select_dtypes("category").columns.difference(_FIXED_DTYPES):
        events[name] = categorical(tables.column(name)[rows], tables.texts(name))
    steps = tables.steps
    steps = steps[
        steps["step"].isin(events["step"].unique()) & steps["worker"].isin(events["worker"].unique())
    ]
    first, last = events["start_ns"].min(), (events["start_ns"] + events["dur_ns"]).max()

    def within(frame: pd.DataFrame) -> pd.DataFrame:
        kept = frame["worker"].isin(events["worker"].unique()) & frame["start_ns"].between(first, last)
        return frame[kept].reset_index(drop=True)

    cycles = tables.cycles[tables.cycles["worker"].isin(events["worker"].unique())]
    if len(cycles):
        begins_ns = cycles["start_ns"].clip(lower=first)
        cycles = cycles.assign(
            start_ns=begins_ns, dur_ns=(cycles["start_ns"] + cycles["dur_ns"]).clip(upper=last) - begins_ns
        )
    paths = [frame.path for frame in map(parse_frame, events["source"].cat.categories) if frame]
    charged = tables.charges["event_id"].to_numpy()
    is_lost = (charged >= 0) & ~take(keep, tables.rows_of(charged), False)
    return replace(
        tables,
        events=events,
        is_selection=tables.is_selection or not keep.all(),
        steps=steps.reset_index(drop=True),
        links=tables.links[tables.links["backward_id"].isin(events.index)].reset_index(drop=True),
        memory=within(tables.memory),
        samples=within(tables.samples),
        held=tables.held[tables.held["worker"].isin(events["worker"].unique())].reset_index(drop=True),
        out_of_memory=within(tables.out_of_memory),
        cycles=cycles[cycles["dur_ns"] >= 0].reset_index(drop=True),
        # A filtered trace may be saved or shared, so drop the source code of files that it does not use.
        code=tables.code[tables.code["path"].isin(paths)].reset_index(drop=True),
        charges=tables.charges.assign(
            event_id=np.where(is_lost, -1, charged), is_left_out=tables.charges["is_left_out"] | is_lost
        ),
    )


def rename_worker(tables: Tables, name: str) -> Tables:
    """Rename a trace's only worker (rank) to `name`. Several workers each become `name/<old name>`."""
    old = tables.texts("worker") or tables.memory["worker"].unique().tolist()
    names = {worker: name if len(old) == 1 else f"{name}/{worker}" for worker in old}
    return _replace_values(tables, "worker", names)


def join(parts: Sequence[Tables]) -> Tables:
    """Merge several traces into one, on one clock and with new ids."""
    notes: Notes = sum((part.notes for part in parts), Counter())
    origins = [part.meta["origin_ns"] for part in parts]
    if walls := [origin for origin in origins if origin > _WALL_CLOCK_NS]:
        notes["clock_assumed"] += len(origins) - len(walls)
        origins = [origin if origin > _WALL_CLOCK_NS else min(walls) for origin in origins]
    shifts = [origin - min(origins) for origin in origins]
    parts = _resolve_clashes(parts, shifts, notes)

    start_ns = np.concatenate([part.column("start_ns") + by for part, by in zip(parts, shifts, strict=True)])
    order = np.lexsort((-np.concatenate([part.column("dur_ns") for part in parts]), start_ns))
    new_ids = np.split(np.argsort(order), np.cumsum([len(part) for part in parts])[:-1])
    args_offsets = np.cumsum([0] + [len(part.args) for part in parts])

    def stacked(table: str) -> pd.DataFrame:
        moves = zip(parts, new_ids, shifts, args_offsets.tolist(), strict=False)
        return _stack([_moved(getattr(move[0], table), *move) for move in moves])

    def in_time_order(table: str) -> pd.DataFrame:
        return stacked(table).sort_values("start_ns", kind="stable", ignore_index=True)

    links = stacked("links")  # `links` has no columns until the derive passes have run on the parts.
    metas = [part.meta for part in parts]
    agreed = {key: value for key, value in metas[0].items() if all(meta.get(key) == value for meta in metas)}
    joined = Tables(
        events=stacked("events").take(order).set_axis(pd.RangeIndex(len(order), name="id")),
        args=ArgsStore(block for part in parts for block in part.args.blocks),
        meta=agreed | {"origin_ns": min(origins), "sources": metas},
        notes=+notes,
        steps=in_time_order("steps"),
        links=links.sort_values("backward_id", ignore_index=True) if len(links) else links,
        memory=in_time_order("memory"),
        samples=in_time_order("samples"),
        held=in_time_order("held"),
        out_of_memory=in_time_order("out_of_memory"),
        cycles=in_time_order("cycles"),
        charges=in_time_order("charges"),
        step_facts=stacked("step_facts").drop_duplicates("step", ignore_index=True),
        history=stacked("history"),
        files=stacked("files").groupby("path", as_index=False).max(),
        code=_consistent_code(stacked("code")),
        is_selection=any(part.is_selection for part in parts),
    )
    # A recording's RPC workers are joined before the derive passes run, when most columns are still missing.
    return joined.with_columns(**as_declared(joined.events)) if "phase" in joined.events else joined


def with_rows(tables: Tables, added: pd.DataFrame) -> Tables:
    """Add events to an unfiltered trace, then sort and renumber all events.

    The ids in `added` continue from the trace's last id. An added event has no arguments, and sorts before an
    existing event with the same times.
    """
    events = _stack([tables.events, added.assign(args_row=np.int32(len(tables.args)))])
    is_old = np.arange(len(events)) < len(tables)
    order = np.lexsort((is_old, -events["dur_ns"].to_numpy(), events["start_ns"].to_numpy()))
    both, new_ids = replace(tables, events=events), np.argsort(order)

    def moved(frame: pd.DataFrame) -> pd.DataFrame:
        return _moved(frame, both, new_ids, 0, 0).astype(frame.filter(regex="_id$").dtypes.to_dict())

    return replace(
        tables,
        events=moved(events).take(order).set_axis(pd.RangeIndex(len(order), name="id")),
        args=ArgsStore([*tables.args.blocks, ArgsBlock.pack(b"[{}]", 1)]),
        steps=moved(tables.steps),
        links=moved(tables.links),
        charges=moved(tables.charges),
    )


def with_code_of(tables: Tables, others: Sequence[Tables]) -> Tables:
    """Add the other traces' source text, and their record of which files are user code."""
    files, code = (_stack([getattr(one, name) for one in (tables, *others)]) for name in ("files", "code"))
    return replace(tables, files=files.groupby("path", as_index=False).max(), code=_consistent_code(code))


def _consistent_code(code: pd.DataFrame) -> pd.DataFrame:
    """Drop any file whose text differs between recordings, because it was edited in between."""
    code = code.drop_duplicates(["path", "line", "text"])
    edited = code["path"][code.duplicated(["path", "line"])]
    return code[~code["path"].isin(edited)].sort_values(["path", "line"], ignore_index=True)


def _resolve_clashes(parts: Sequence[Tables], shifts: list[int], notes: Notes) -> list[Tables]:
    """Rename a rank whose name another run uses (`0` to `0#2`), and renumber steps that a rank repeats."""
    done: list[Tables] = []
    runs: defaultdict[str, list[_Extent]] = defaultdict(list)
    used: set[tuple[str, int]] = set()
    for part, shift in zip(parts, shifts, strict=True):
        names = {}
        for worker in part.texts("worker"):
            mine = _host_extent(part, worker, shift)
            for name in chain([worker], (f"{worker}#{number}" for number in count(2))):
                is_free = name == worker or name not in part.texts("worker")
                if is_free and all(map(mine.can_share_worker, runs[name])):
                    break
            runs[name] += [mine] if mine.processes else []
            if name != worker:
                names[worker] = name
        if names:
            part = _replace_values(part, "worker", names)
            notes["worker_renamed"] += len(names)
        if not used.isdisjoint(zip(part.steps["worker"], part.steps["step"], strict=True)):
            offset = max(step for _, step in used) + 1 - part.steps["step"].min()
            part = _replace_values(part, "step", {step: step + offset for step in part.steps["step"]})
            notes["steps_renumbered"] += 1
        used.update(zip(part.steps["worker"], part.steps["step"], strict=True))
        done.append(part)
    return done


def _host_extent(tables: Tables, worker: str, shift: int) -> _Extent:
    rows = tables.is_host & tables.where("worker", worker.__eq__)
    if not rows.any():
        return _Extent(set(), 0, 0)
    processes = set(tables.events["process"][rows].unique())
    return _Extent(
        processes, tables.column("start_ns")[rows].min() + shift, tables.end_ns[rows].max() + shift
    )


def _replace_values(tables: Tables, column: str, new: dict[Any, Any]) -> Tables:
    def changed(frame: pd.DataFrame) -> pd.DataFrame:
        if column not in frame:
            return frame
        codes, distinct = pd.factorize(frame[column])
        values = [new.get(value, value) for value in distinct.tolist()]
        if isinstance(frame[column].dtype, pd.CategoricalDtype):
            return frame.assign(**{column: categorical(codes, values)})
        return frame.assign(**{column: pd.Index(values, dtype=frame[column].dtype).take(codes)})

    frames = {name: changed(getattr(tables, name)) for name in FRAMES}
    return replace(tables, **frames)  # type: ignore[arg-type]


def _moved(frame: pd.DataFrame, part: Tables, new_ids: Ints, shift_ns: int, args_offset: int) -> pd.DataFrame:
    changes = {
        str(name): take(new_ids, part.rows_of(frame[name].to_numpy())) for name in frame.filter(regex="_id$")
    }
    for name, offset in (("start_ns", shift_ns), ("wall_start_ns", shift_ns), ("args_row", args_offset)):
        if name in frame:
            changes[name] = frame[name].to_numpy() + offset
    return frame.assign(**changes)


def _stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    def column(name: str) -> "pd.Series | pd.Categorical":
        pieces = [frame[name] for frame in frames]
        if name in _FIXED_DTYPES or not isinstance(pieces[0].dtype, pd.CategoricalDtype):
            return pd.concat([one for one in pieces if len(one)] or pieces[:1], ignore_index=True)
        return union_categoricals(pieces, sort_categories=True)

    return pd.DataFrame({name: column(name) for name in frames[0].columns}, copy=False)
