"""How each GPU spent its time. Streams run together, so every figure is a union of intervals."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from profviz.analysis.steps import mean_step
from profviz.analysis.wall.ledger import is_collective
from profviz.tables.arrays import Ints, Mask, split_by, sum_by
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, empty_frame

TIMES = ["span_ns", "busy_ns", "idle_ns", "compute_ns", "communication_ns", "overlap_ns", "copy_ns"]
_COLUMNS = {"worker": "str", "device": "str", "step": "int64", **dict.fromkeys(TIMES, "int64")}


class Gpu(NamedTuple):
    worker: str
    device: str
    rows: Ints
    """Its kernels, copies and memsets, in the order of their start."""


def gpus(tables: Tables) -> list[Gpu]:
    """Every device that did work, by worker and then by name, with `cuda:2` before `cuda:10`."""
    worker, device = tables.column("worker"), tables.column("device")
    workers, devices = tables.texts("worker"), tables.texts("device")
    found = [
        Gpu(workers[worker[rows[0]]], devices[device[rows[0]]], rows)
        for of_worker in split_by(worker, np.flatnonzero(tables.is_work))
        for rows in split_by(device, of_worker)
    ]
    return sorted(found, key=lambda gpu: (len(gpu.worker), gpu.worker, len(gpu.device), gpu.device))


def check_grouping(per_step: bool, by: str | None) -> None:
    if by not in (None, "step"):
        raise ValueError(f"by={by!r} must be 'step' or None.")
    if by and per_step:
        raise ValueError("by='step' gives every step and per_step=True the mean step. Choose one.")


def devices_frame(tables: Tables, per_step: bool = False, by: str | None = None) -> pd.DataFrame:
    """One row per GPU: of the whole trace, or the mean step. `by="step"` splits the whole into its steps."""
    check_grouping(per_step, by)
    frame = _by_step(tables)
    if by:
        return frame
    counted, steps = mean_step(tables, tables.is_work, per_step)
    frame.loc[~frame["step"].isin(pd.unique(tables.column("step")[counted])), TIMES] = 0
    sums = frame.groupby(["worker", "device"], sort=False)[TIMES].sum()
    return (sums if steps is None else sums / steps).reset_index()


def _by_step(tables: Tables) -> pd.DataFrame:
    if not (found := gpus(tables)):
        return empty_frame(_COLUMNS)
    columns = [tables.column("start_ns"), tables.end_ns, tables.column("step")]
    columns += [tables.of_kind(Kind.KERNEL), is_collective(tables)]
    parts = [_step_times(*(column[gpu.rows] for column in columns)) for gpu in found]
    frame = pd.DataFrame(np.concatenate(parts), columns=["step", *TIMES])
    owners = pd.DataFrame([gpu[:2] for gpu in found], columns=["worker", "device"])
    owners = owners.take(np.repeat(owners.index, [len(part) for part in parts])).reset_index(drop=True)
    return owners.join(frame).astype(_COLUMNS)


def _step_times(start_ns: Ints, end_ns: Ints, step: Ints, is_kernel: Mask, communicates: Mask) -> Ints:
    """A row for each step of one GPU's work: its number, then `TIMES`.

    A busy instant goes to the step of the work that started last, and a gap to that of the work after it.
    The host's own step marks would be wrong here: a GPU may run a whole step behind them.
    """
    reach_ns = np.maximum.accumulate(end_ns)
    firsts = np.flatnonzero(np.diff(step)) + 1
    cuts_ns = np.concatenate(
        [start_ns[:1], np.minimum(start_ns[firsts], reach_ns[firsts - 1]), reach_ns[-1:]]
    )
    busy, kernels, compute, communication, copy = (
        np.diff(_covered(start_ns[chosen], end_ns[chosen], cuts_ns))
        for chosen in (
            np.ones_like(is_kernel),
            is_kernel,
            is_kernel & ~communicates,
            communicates,
            ~is_kernel,
        )
    )
    span = np.diff(cuts_ns)
    times = (span, busy, span - busy, compute, communication, compute + communication - kernels, copy)
    steps, group = np.unique(step[np.append(0, firsts)], return_inverse=True)
    return np.column_stack([steps, *(sum_by(group, values, len(steps)) for values in times)])


def _covered(start_ns: Ints, end_ns: Ints, times_ns: Ints) -> Ints:
    """How much of the time before each of `times_ns` lies in some interval. Starts must be sorted."""
    if len(start_ns) == 0:
        return np.zeros(len(times_ns), dtype=np.int64)
    reach_ns = np.maximum.accumulate(end_ns)
    added = reach_ns - np.maximum(start_ns, np.append(start_ns[0], reach_ns[:-1]))
    last = np.searchsorted(start_ns, times_ns, "right") - 1
    return np.where(last >= 0, np.cumsum(added)[last] - (reach_ns[last] - times_ns).clip(0), 0)
