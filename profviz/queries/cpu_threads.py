"""How many threads and cores a recording had, and how much of the time its loop did not run."""

import math

from profviz.tables.model import Tables
from profviz.time.mean_step import steady_steps


def threads_and_cores(tables: Tables) -> tuple[int, int]:
    """torch's threads for an op, and the cores that the process may use. Both are 0 if one is unknown."""
    match tables.meta:
        case {"settings": {"num_threads": int(threads)}, "cpu_count": int(cores)}:
            return threads, cores
    return 0, 0


def stopped_share(tables: Tables) -> float:
    """The share of the steady steps in which the loop's thread slept or waited. NaN if that is unknown."""
    history = tables.history
    steps = history[history["step"].isin(steady_steps(tables)) & (history["cpu_ns"] >= 0)]
    return float(1 - steps["cpu_ns"].sum() / max(1, steps["wall_ns"].sum())) if len(steps) else math.nan
