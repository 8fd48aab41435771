"""Where each step stands in its recording: first, last, or cut short by the profiler's start or stop."""

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, Mask, mask_of, split_by
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.schema import Kind
from profviz.time.ledger import wall_windows
from profviz.time.step_stages import main_stage, step_stages

# torch's profiler is usually told to wait for one step and warm up for another. That is too few for some
# start-up, so a recording that begins by this step may still have it.
_LAST_COLD_STEP = 2
_MOST_LOST = 0.1


@cached_per_trace
def step_order(tables: Tables) -> pd.DataFrame:
    """The steps in which something ran, in time order, by step number. A trace without steps has only -1.

    `window` is the step's row in `wall_windows`, and `stage` is the main stage if the step's own is unknown.
    `is_first` and `is_last` refer to a profiler cycle. `position` counts the earlier steps of the same cycle
    and stage, apart from those that are `is_partial`.
    """
    windows, stages = wall_windows(tables), step_stages(tables)
    steps = windows.assign(window=np.arange(len(windows)))[windows["is_slowest"]]
    if len(stages):
        steps = steps[steps["step"].isin(stages.index)].sort_values("start_ns", kind="stable")
    else:
        steps = steps.assign(dur_ns=steps["dur_ns"].sum()).head(1)
    stage = stages.reindex(steps["step"], fill_value=-1).to_numpy()
    stage = np.where(stage >= 0, stage, main_stage(tables))
    cycle = np.zeros(len(steps), dtype=np.int64)
    for worker, own in steps.groupby("worker").indices.items():
        starts_ns = tables.cycles["start_ns"][tables.cycles["worker"] == worker]
        cycle[own] = np.searchsorted(starts_ns, steps["start_ns"].to_numpy()[own], "right")
    is_first, is_last = np.diff(cycle, prepend=-1) != 0, np.diff(cycle, append=-1) != 0
    is_partial = _partial(tables, steps["step"].to_numpy(), stage, is_first | is_last)
    is_partial |= _lacks_kernels(tables, steps["step"].to_numpy(), stage)
    is_partial |= _cut_off(tables, steps["step"].to_numpy(), stage)
    position = pd.Series(~is_partial).groupby([cycle, stage]).cumsum().to_numpy() - 1
    return steps.set_index("step")[["window", "dur_ns", "items"]].assign(
        stage=stage, is_first=is_first, is_last=is_last, is_partial=is_partial, position=position
    )


def _partial(tables: Tables, steps: Ints, stage: Ints, on_edge: Mask) -> Mask:
    """The steps at a recording's edge that have under half of the calls of any other step of their stage.

    The usual one is opened by the last `step()`, and holds whatever follows the loop.
    """
    found = np.zeros(len(steps), dtype=bool)
    if len(steps) < 2 or tables.is_selection:
        return found
    is_call = tables.of_kind(Kind.OP) | tables.is_work
    calls = pd.Series(tables.column("step")[is_call]).value_counts().reindex(steps, fill_value=0).to_numpy()
    has_no_model = step_stages(tables)[steps].to_numpy() < 0
    for own in split_by(stage, np.arange(len(steps))):
        # With no step in the middle to go by, the longer of two steps may just be the one with the start-up.
        inner = own[~on_edge[own]] if not on_edge[own].all() else own[~has_no_model[own]]
        if len(inner):
            found[own] = on_edge[own] & (2 * calls[own] < calls[inner].min())
    return found


def _lacks_kernels(tables: Tables, steps: Ints, stage: Ints) -> Mask:
    """The steps that have lost many kernels, if others have not. Their GPU would seem idle.

    That happens when the profiler stops while the GPU is still some steps behind the host.
    """
    step, is_lost = tables.column("step"), tables.column("lost_work")
    if not is_lost.any() or tables.is_selection:
        return np.zeros(len(steps), dtype=bool)
    launches = is_lost | mask_of(tables.cause[tables.is_work], len(tables))
    share = pd.Series(is_lost[launches]).groupby(step[launches]).mean().reindex(steps, fill_value=0)
    found: Mask = (share > share.groupby(stage).transform("min") + _MOST_LOST).to_numpy()
    return found


def _cut_off(tables: Tables, steps: Ints, stage: Ints) -> Mask:
    """In a file that is cut short, the last steps, if they have far less GPU work per op than others.

    Kineto writes the GPU's work and its launches after all ops, so a step can lose both and look whole.
    """
    if not tables.notes["truncated"] or not tables.is_work.any() or tables.is_selection:
        return np.zeros(len(steps), dtype=bool)
    work, ops = (
        pd.Series(tables.column("step")[chosen]).value_counts().reindex(steps, fill_value=0)
        for chosen in (tables.is_work, tables.of_kind(Kind.OP))
    )
    ratio = work / ops.clip(lower=1)
    is_short = ratio < (1 - _MOST_LOST) * ratio.where(work > 0).groupby(stage).transform("median")
    found: Mask = np.logical_and.accumulate((is_short | (work == 0)).to_numpy()[::-1])[::-1]
    return found


def began_cold(tables: Tables) -> bool:
    """Whether the recording may have begun with the run, as far as the numbers of its steps tell."""
    # `pv.record` counts its steps from 0 after any warm-up, but its history has the steps before them.
    numbers = tables.history["number"][tables.history["step"] >= 0]
    return tables.steps.empty or bool(
        (numbers if len(numbers) else tables.steps["step"]).min() <= _LAST_COLD_STEP
    )


def warm_up_steps(tables: Tables) -> int:
    """How many steps are known to have run before the recording. Only `pv.record` tells."""
    numbers = tables.history["number"][tables.history["step"] >= 0]
    return int(numbers.min()) if len(numbers) else 0


def unrecorded_waits(tables: Tables) -> pd.DataFrame:
    """In a trace that was cut from a longer one, when each `worker` waited for the GPU's missing work.

    That is the time from a first step's mark to the start of its wall time, if no earlier work explains it.
    """
    steps = tables.steps.drop_duplicates("worker")
    busy = tables.events["worker"][tables.column("is_earlier")].unique()
    steps = steps[(steps["wall_start_ns"] > steps["start_ns"]) & ~steps["worker"].isin(busy)]
    waits = steps[["worker", "start_ns"]].assign(dur_ns=steps["wall_start_ns"] - steps["start_ns"])
    return waits.iloc[:0] if tables.is_selection else waits
