"""Find the steps on the host, and put each event in one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from profviz.analysis.rpc import is_rpc_call
from profviz.analysis.steps import step_index
from profviz.tables.arrays import Ints, split_by, take
from profviz.tables.forest import nearest, nearest_above
from profviz.tables.model import Tables
from profviz.tables.schema import MARK_COLUMNS, empty_frame
from profviz.tables.vocabulary.autograd import ANY_BACKWARD
from profviz.tables.vocabulary.loop import OPTIMIZER_STEP, STEP_NUMBER
from profviz.tables.vocabulary.rpc_names import REGISTRATION


def with_steps(tables: Tables) -> Tables:
    numbers = [int(match[1]) if (match := STEP_NUMBER.match(name)) else -1 for name in tables.texts("name")]
    marked = np.array(numbers, dtype=np.int32)[tables.column("name")]
    is_mark = tables.is_host & (marked >= 0)
    workers = split_by(tables.column("worker"), np.arange(len(tables)))
    own, inferred = [_marked_steps(tables, rows[is_mark[rows]], marked) for rows in workers], False
    is_call = is_rpc_call(tables)
    # Of the workers of one recording, the first to make a call runs the loop, if it has steps.
    leaders = np.argsort([rows[is_call[rows]].min(initial=len(tables)) for rows in workers], kind="stable")
    if all(steps.empty for steps in own):
        own, inferred = [_optimizer_steps(tables, rows) for rows in workers], True
    loop = next((own[index] for index in leaders if not own[index].empty), empty_frame(MARK_COLUMNS))

    step, found = np.full(len(tables), -1, dtype=np.int32), [empty_frame(MARK_COLUMNS)]
    # A call belongs to the step that made it, however long the answer takes.
    start_ns = tables.column("start_ns")
    end_ns = np.where(is_call, start_ns, tables.end_ns)
    for rows, steps in zip(workers, own, strict=True):
        # An RPC server's optimizer works for the caller's steps, while each rank of a job has its own.
        if steps is not loop and (steps.empty or (inferred and is_call.any())):
            steps = loop.assign(mark_id=-1)
        step[rows] = _step_by_time(steps, start_ns[rows], end_ns[rows])
        found.append(steps.assign(worker=tables.events["worker"].iloc[rows[0]]))
    step = np.where(np.isin(marked, step[step >= 0]) | is_mark, marked, step)
    step = np.where(is_mark, step, step[_origins(tables)])
    steps = pd.concat(found, ignore_index=True).astype(MARK_COLUMNS)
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
    nodes = tables.column("start_ns")[rows[tables.named(ANY_BACKWARD)[rows]]]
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
