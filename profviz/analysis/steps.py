"""Which steps make the mean step, and which step a time is in."""

import numpy as np
import pandas as pd

from profviz.tables.arrays import Ints, Mask, take
from profviz.tables.model import Tables, remembered
from profviz.tables.schema import Kind, Phase


def step_index(steps: pd.DataFrame, times_ns: Ints) -> Ints:
    """The position in one worker's `steps` of the step at each time."""
    starts = steps["start_ns"].to_numpy()
    index = np.searchsorted(starts, times_ns, side="right") - 1
    return np.where(times_ns < take(starts + steps["dur_ns"].to_numpy(), index, 0), index, -1)


@remembered
def working_steps(tables: Tables) -> Ints:
    """The steps in which something ran. Stopping after a last `step()` leaves an empty one."""
    numbers = pd.unique(tables.column("step")[tables.of_kind(Kind.OP) | tables.is_work])
    numbers = numbers[numbers >= 0]
    return np.sort(numbers if len(numbers) else tables.steps["step"].unique())


@remembered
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


def check_grouping(per_step: bool, by: str | None) -> None:
    if by not in (None, "step"):
        raise ValueError(f"by={by!r} must be 'step' or None.")
    if by and per_step:
        raise ValueError("by='step' gives every step and per_step=True the mean step. Choose one.")
