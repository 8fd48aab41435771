"""Find the steps, put each event in one, and divide each step's time among the phases."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from profviz.analysis.rpc import is_rpc_call
from profviz.tables.arrays import Ints, Mask, split_by, sum_by, take
from profviz.tables.forest import nearest, nearest_above
from profviz.tables.model import Tables
from profviz.tables.nesting import Segments
from profviz.tables.schema import PHASES, STEP_COLUMNS, Kind, Phase, empty_frame
from profviz.tables.vocabulary.rpc_names import REGISTRATION

_STEP_NUMBER = re.compile(r"ProfilerStep#(\d{1,9})$")
OPTIMIZER_STEP = r"Optimizer\.step#"
# When the loop's own thread is in no phase, it is waiting for the first of these that runs elsewhere.
_WAITED_FOR = (Phase.COMPILE, Phase.BACKWARD, Phase.OPTIMIZER, Phase.FORWARD, Phase.DATA)


def with_steps(tables: Tables) -> Tables:
    numbers = [int(match[1]) if (match := _STEP_NUMBER.match(name)) else -1 for name in tables.texts("name")]
    marked = np.array(numbers, dtype=np.int32)[tables.column("name")]
    is_mark = tables.is_host & (marked >= 0)
    workers = split_by(tables.column("worker"), np.arange(len(tables)))
    own, inferred = [_marked_steps(tables, rows[is_mark[rows]], marked) for rows in workers], False
    is_call = is_rpc_call(tables)
    # Of the workers of one recording, the first to make a call runs the loop, if it has steps.
    leaders = np.argsort([rows[is_call[rows]].min(initial=len(tables)) for rows in workers], kind="stable")
    if all(steps.empty for steps in own):
        own, inferred = [_optimizer_steps(tables, rows) for rows in workers], True
    loop = next((own[index] for index in leaders if not own[index].empty), empty_frame(STEP_COLUMNS))

    step, found = np.full(len(tables), -1, dtype=np.int32), [empty_frame(STEP_COLUMNS)]
    # A call belongs to the step that made it, however long the answer takes.
    start_ns = tables.column("start_ns")
    end_ns = np.where(is_call, start_ns, tables.end_ns)
    for rows, steps in zip(workers, own, strict=True):
        if steps is not loop and (steps.empty or inferred):
            steps = loop.assign(mark_id=-1)
        step[rows] = _step_by_time(steps, start_ns[rows], end_ns[rows])
        found.append(steps.assign(worker=tables.events["worker"].iloc[rows[0]]))
    step = np.where(np.isin(marked, step[step >= 0]) | is_mark, marked, step)
    step = np.where(is_mark, step, step[_origins(tables)])
    steps = pd.concat(found, ignore_index=True).astype(STEP_COLUMNS)
    return replace(tables, steps=steps).noting(steps_inferred=inferred * len(loop)).with_columns(step=step)


def _origins(tables: Tables) -> Ints:
    """The row whose time decides each row's step: for all that has a cause, the first cause in the chain."""
    rows = np.arange(len(tables))
    caused = tables.cause >= 0
    if not (caused & tables.is_host).any():
        return np.where(caused, tables.cause, rows)
    # A callback may be registered steps after the call that it waits for.
    up = take(tables.cause, nearest(tables.parent, caused & ~tables.named(REGISTRATION)))
    first = nearest(up, up < 0)
    return np.where(first >= 0, first, rows)


def _marked_steps(tables: Tables, rows: Ints, marked: Ints) -> pd.DataFrame:
    marks = pd.DataFrame(
        {"step": marked[rows], "start_ns": tables.column("start_ns")[rows], "end_ns": tables.end_ns[rows]}
    ).assign(mark_id=rows)
    steps = marks.groupby("step", sort=False).agg({"start_ns": "min", "end_ns": "max", "mark_id": "first"})
    return steps.assign(dur_ns=steps.pop("end_ns") - steps["start_ns"]).reset_index()


def _optimizer_steps(tables: Tables, rows: Ints) -> pd.DataFrame:
    is_update = tables.named(OPTIMIZER_STEP) & tables.is_nested
    updates = rows[(is_update & (nearest_above(tables.parent, is_update) < 0))[rows]]
    ends = np.maximum.accumulate(tables.end_ns[updates])
    # Several optimizers in a row, with no backward between them, end one step.
    nodes = tables.column("start_ns")[rows[tables.named(r".*Backward")[rows]]]
    if len(nodes) and len(updates):
        last_of_run = np.append(np.diff(np.searchsorted(nodes, ends)) > 0, True)
        updates, ends = updates[last_of_run], ends[last_of_run]
    starts = np.append(tables.column("start_ns")[rows[0]], ends)[:-1]
    return pd.DataFrame(
        {"step": np.arange(len(updates)), "start_ns": starts, "dur_ns": ends - starts, "mark_id": updates}
    )


def _step_by_time(steps: pd.DataFrame, start_ns: Ints, end_ns: Ints) -> Ints:
    """The step in which a span starts, unless the span outlasts a whole step."""
    ends = (steps["start_ns"] + steps["dur_ns"]).to_numpy()
    index = step_index(steps, start_ns)
    starts_with_step = start_ns == take(steps["start_ns"].to_numpy(), index)
    covered = np.append(ends, np.iinfo(np.int64).max)[index + ~starts_with_step]
    return take(steps["step"].to_numpy(), np.where(end_ns > covered, -1, index))


def step_index(steps: pd.DataFrame, times_ns: Ints) -> Ints:
    """The position in one worker's `steps` of the step at each time."""
    starts = steps["start_ns"].to_numpy()
    index = np.searchsorted(starts, times_ns, side="right") - 1
    return np.where(times_ns < take(starts + steps["dur_ns"].to_numpy(), index, 0), index, -1)


def working_steps(tables: Tables) -> Ints:
    """The steps in which something ran. Stopping after a last `step()` leaves an empty one."""
    if working_steps not in tables.memo:
        numbers = pd.unique(tables.column("step")[tables.of_kind(Kind.OP) | tables.is_work])
        numbers = numbers[numbers >= 0]
        tables.memo[working_steps] = np.sort(numbers if len(numbers) else tables.steps["step"].unique())
    found: Ints = tables.memo[working_steps]
    return found


def steady_steps(tables: Tables) -> Ints:
    """The steps that make the mean step. One that compiles also warms caches, so it goes if another stays."""
    numbers = working_steps(tables)
    steady = np.setdiff1d(numbers, tables.column("step")[tables.column("phase") == int(Phase.COMPILE)])
    return steady if len(steady) else numbers


def mean_step(tables: Tables, rows: Mask, per_step: bool) -> tuple[Mask, int | None]:
    """The rows to sum, and what to divide by. A trace without steps counts as one."""
    if not per_step:
        return rows, None
    numbers = steady_steps(tables)
    return (rows & np.isin(tables.column("step"), numbers), len(numbers)) if len(numbers) else (rows, 1)


def steps_frame(tables: Tables) -> pd.DataFrame:
    """One row per step. Of several workers, the one that took longest stands for the step."""
    if steps_frame not in tables.memo:
        tables.memo[steps_frame] = _steps_frame(tables)
    frame: pd.DataFrame = tables.memo[steps_frame].copy()
    return frame


def _steps_frame(tables: Tables) -> pd.DataFrame:
    # A worker that only follows another's steps has no mark, so it loses the tie.
    steps = tables.steps.sort_values(["dur_ns", "mark_id"]).drop_duplicates("step", keep="last").sort_index()
    times = np.zeros((len(steps), len(Phase)), dtype=np.int64)
    for worker, positions in steps.groupby("worker").indices.items():
        times[positions] = phase_times(tables, str(worker), steps.iloc[positions])
    frame = steps[["step", "start_ns", "dur_ns"]].assign(
        **{f"{phase}_ns": times[:, code] for code, phase in enumerate(PHASES)}, worker=steps["worker"]
    )
    return frame.set_index("step").sort_index()


def phase_times(tables: Tables, worker: str, windows: pd.DataFrame) -> Ints:
    """The wall time of each phase in each window (start_ns, dur_ns, mark_id), on the host's clock."""
    phase = tables.column("phase")
    segments = tables.self_segments(tables.where("worker", worker.__eq__))
    segments = Segments(*(column[phase[segments.row] != Phase.OTHER] for column in segments))
    on_loop = np.isin(
        tables.lane[segments.row], take(tables.lane, tables.rows_of(windows["mark_id"].to_numpy()))
    )
    layers = [
        (code, _runs(segments, (phase[segments.row] == code) & (on_loop == first)))
        for first in (True, False)
        for code in _WAITED_FOR
    ]
    bounds = [windows["start_ns"].to_numpy(), (windows["start_ns"] + windows["dur_ns"]).to_numpy()]
    edges = np.unique(np.concatenate(bounds + [edge for _, runs in layers for edge in runs]))
    charged = np.full(len(edges) - 1, Phase.OTHER, dtype=np.int64)
    for code, (starts, ends) in reversed(layers):
        charged[np.searchsorted(starts, edges[:-1], "right") > np.searchsorted(ends, edges[:-1], "right")] = (
            code
        )
    window = step_index(windows, edges[:-1])

    # The Python between two ops of one phase is part of that phase, recorded or not.
    known = np.flatnonzero(charged != Phase.OTHER)
    gaps = np.flatnonzero(charged == Phase.OTHER)
    after = np.searchsorted(known, gaps)
    left, right = take(known, after - 1), take(known, np.where(after < len(known), after, -1))
    inside = (left >= 0) & (right >= 0) & (charged[left] == charged[right]) & (window[left] == window[right])
    charged[gaps[inside]] = charged[left[inside]]

    cell = np.where(window >= 0, window * len(Phase) + charged, -1)
    times = sum_by(cell, np.diff(edges), len(windows) * len(Phase)).reshape(-1, len(Phase))
    times[:, Phase.OTHER] += windows["dur_ns"].to_numpy() - times.sum(axis=1)
    return times


def _runs(segments: Segments, chosen: Mask) -> tuple[Ints, Ints]:
    """The sorted starts and the sorted ends of the chosen segments, those that touch joined."""
    starts = segments.start_ns[chosen]
    ends = starts + segments.dur_ns[chosen]
    apart = np.flatnonzero(starts[1:] != ends[:-1])
    return np.sort(np.append(starts[:1], starts[apart + 1])), np.sort(np.append(ends[apart], ends[-1:]))
