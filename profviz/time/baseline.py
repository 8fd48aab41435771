"""What the steps that ran without the profiler say about the cost of recording."""

import numpy as np
import pandas as pd

from profviz.tables.model import Tables
from profviz.time.mean_step import steady_steps

# Steps further than this from a recorded window may have run at another speed.
_NEAR_STEPS = 50
_LEAST_STEPS, _CHANGED_RATIO = 3, 1.15
# A step that takes this many times the usual has more work, such as a log. It says nothing of the profiler.
_SLOW_RATIO = 1.5
# After the profiler's start, the first steps run with cold caches, which costs each up to this much.
_COLD_STEPS, _MOST_COLD_NS = 3, 2_000_000
# A page fault takes about a microsecond on bare metal, and up to this in a virtual machine.
MOST_FAULT_NS = 20_000
PAGE_BYTES = 4096


def own_ns(history: pd.DataFrame) -> pd.Series:
    """Each step's time, less what its thread waited for a core. That varies with other programs alone."""
    return history["wall_ns"] - history["descheduled_ns"].clip(lower=0)


def plain_steps(tables: Tables) -> pd.DataFrame:
    """The history's steps that no profiler slowed. The run's first step is cold, and is left out."""
    history = tables.history
    return history[(history["is_plain"] > 0) & (history["wall_ns"] > 0) & (history["number"] > 0)]


def measured_overhead_ns(tables: Tables) -> float | None:
    """How much longer a steady recorded step takes than the steps around it, or None if those are too few."""
    plain, differences_ns = plain_steps(tables), []
    for own in _recorded_windows(tables):
        is_near = plain["number"].between(
            own["number"].min() - _NEAR_STEPS, own["number"].max() + _NEAR_STEPS
        )
        near = plain[is_near & plain["stage"].isin(own["stage"])]
        if len(near) > _LEAST_STEPS:
            # Preparing the profiler for the window has emptied the caches for the step before it.
            near = near[near["number"] != own["number"].min() - own["position"].min() - 1]
        if len(near) >= _LEAST_STEPS:
            times_ns = own_ns(own) - _cold_cache_ns(own)
            usual_ns = times_ns[times_ns <= _SLOW_RATIO * times_ns.median()].mean()
            differences_ns.append(usual_ns + _cold_cache_ns(own).mean() - _baseline_ns(near, own))
    return float(np.mean(differences_ns)) if differences_ns else None


def against_quickest_step(tables: Tables) -> tuple[float, float]:
    """How much more time, and how many more page faults, a recorded step has than the quickest other step.

    The profiler's events lie between the tensors on the heap. That can make malloc return memory to the
    system after each step, and so double the time of large ops. One warm-up step is enough to show that.
    """
    history, windows = tables.history, _recorded_windows(tables)
    others = history[(history["is_plain"] > 0) & (history["wall_ns"] > 0)]
    if not windows or (others := others[others["stage"].isin(windows[0]["stage"])]).empty:
        return 0.0, 0.0
    recorded, quickest = pd.concat(windows), others.loc[[own_ns(others).idxmin()]]
    added_ns = own_ns(recorded).mean() - own_ns(quickest).item()
    return added_ns, max(0.0, recorded["page_faults"].mean() - quickest["page_faults"].item())


def cold_cache_ns(tables: Tables) -> pd.Series:
    """What each steady step loses because starting the profiler has emptied the processor's caches."""
    windows = [] if tables.is_work.any() or tables.is_selection else _recorded_windows(tables)
    costs = [_cold_cache_ns(one).set_axis(one["step"]) for one in windows]
    return pd.concat(costs) if costs else pd.Series([0.0], index=[-1])


def _recorded_windows(tables: Tables) -> list[pd.DataFrame]:
    """The history's rows of the steady steps, window by window. `position` counts from the window's start."""
    history = tables.history
    if history.empty or not history["number"].is_unique:
        return []
    # Take a recorded step's time from the trace, which knows its GPU work, and has evaluations apart.
    recorded, window = history[history["step"] >= 0], (history["step"] < 0).cumsum()
    recorded = recorded.assign(
        wall_ns=recorded["step"].map(tables.steps.groupby("step")["wall_ns"].max()),
        position=recorded.groupby(window).cumcount(),
    )
    return [own for _, own in recorded[recorded["step"].isin(steady_steps(tables))].groupby(window)]


def _cold_cache_ns(window: pd.DataFrame) -> pd.Series:
    times_ns, is_cold = own_ns(window), window["position"] < min(_COLD_STEPS, window["position"].max())
    excess_ns: pd.Series = times_ns - times_ns[~is_cold].median()
    return excess_ns.clip(0, _MOST_COLD_NS).where(is_cold).fillna(0)


def _baseline_ns(plain: pd.DataFrame, recorded: pd.DataFrame) -> float:
    """The plain steps' time. If the run's speed changed around the window, only those after it count."""
    is_before = plain["number"] < recorded["number"].min()
    sides = [plain[is_before], plain[~is_before]]
    times_ns = [float(own_ns(side).median()) for side in sides if len(side) >= _LEAST_STEPS]
    if len(times_ns) == 2 and max(times_ns) > _CHANGED_RATIO * min(times_ns):
        return times_ns[1]
    return float(own_ns(plain).median())
