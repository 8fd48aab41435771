"""Whether the steps become slower during the run, and stay so."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Array
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.vocabulary.loop import STEP_MARK
from profviz.time.baseline import own_ns, plain_steps
from profviz.time.mean_step import mean_windows
from profviz.time.pauses import paused_share

# The later steps must take this many times as long as the earlier ones. A long history needs less.
_RATIO, _HISTORY_RATIO = 1.5, 1.2
# Fewer slow steps may be outliers, and a single quick one may be the outlier itself.
_LEAST_BEFORE, _LEAST_AFTER, _LEAST_IN_HISTORY = 2, 3, 15


class LastingChange(NamedTuple):
    before: pd.DataFrame
    after: pd.DataFrame
    """The recorded steps on each side of the change, as rows of `mean_windows`. Either may be empty."""
    before_ns: float
    after_ns: float
    step: int
    """The first slow step."""
    is_gradual: bool
    """If true, the time grows step by step, and the two sides are the first and last few steps."""


@cached_per_trace
def timed_steps(tables: Tables) -> pd.DataFrame:
    """The steps of the mean in time order, each less its wait for a core. Steps of no length are left out."""
    windows = mean_windows(tables).reset_index(drop=True)
    # The waits are taken as a share, because `tables` may be without the profiler's overhead.
    history = tables.history[tables.history["step"] >= 0].drop_duplicates("step").set_index("step")
    share = windows["step"].map((history["descheduled_ns"] / history["wall_ns"]).clip(0, 0.99)).fillna(0)
    windows = windows.assign(waited_ns=(windows["dur_ns"] * share).astype("int64"))
    windows["dur_ns"] -= windows["waited_ns"]
    return windows[windows["in_mean"] & (windows["step"] >= 0) & (windows["dur_ns"] > 0)].sort_values(
        "start_ns"
    )


@cached_per_trace
def lasting_change(tables: Tables) -> LastingChange | None:
    if change := _in_history(tables):
        return change
    if (change := _in_recorded_steps(tables)) is None:
        return None
    # A window may have fallen into a slow stretch that has ended since.
    plain, recorded = plain_steps(tables), tables.history["number"][tables.history["step"] >= 0]
    latest_ns = own_ns(plain[plain["number"] > recorded.max()]).tail(_LEAST_IN_HISTORY)
    has_ended = (
        len(latest_ns) == _LEAST_IN_HISTORY
        and latest_ns.median() < (change.before_ns * change.after_ns) ** 0.5
    )
    return None if has_ended else change


def _in_recorded_steps(tables: Tables) -> LastingChange | None:
    steps = timed_steps(tables)
    is_short = len(steps) < _LEAST_IN_HISTORY and steps["step"].diff().max() == 1
    if (
        sides := _sides(_for_equal_work(steps["dur_ns"], steps["items"]), _RATIO, _LEAST_BEFORE, _LEAST_AFTER)
    ) is None:
        return None
    before, after = steps.iloc[: sides[0]], steps.iloc[sides[1] :]
    ends = before["step"].iloc[-1], after["step"].iloc[-1]
    # On a busy machine, a few steps prove nothing.
    if is_short and (paused_share(tables) or _only_computes_slower(tables, *ends)):
        return None
    # The profiler's overhead is largest in the first steps. Taking too much of it out is no slowdown.
    timed = [own_ns(tables.history[tables.history["step"].isin(one["step"])]) for one in (before, after)]
    if len(timed[0]) and timed[1].median() <= timed[0].median():
        return None
    before_ns, after_ns = (one["dur_ns"].mean() for one in (before, after))
    return LastingChange(before, after, before_ns, after_ns, int(after["step"].iloc[0]), sides[0] != sides[1])


def _only_computes_slower(tables: Tables, step: int, later: int) -> bool:
    """Whether the later step makes the same calls, and its extra time is CPU time.

    Page faults and other programs do that to a few steps at a time, so it is no sign of a lasting change.
    """
    history = tables.history[tables.history["step"].isin([step, later]) & (tables.history["cpu_ns"] >= 0)]
    if len(history) != 2 or 2 * history["cpu_ns"].diff().iloc[1] < own_ns(history).diff().iloc[1]:
        return False
    is_call = tables.column("is_call") & ~tables.named(STEP_MARK)
    calls = [tables.events[is_call & (tables.column("step") == one)] for one in (step, later)]
    first, second = (
        np.sort(pd.util.hash_pandas_object(one[["key", "shapes"]], index=False)) for one in calls
    )
    return np.array_equal(first, second)


def _in_history(tables: Tables) -> LastingChange | None:
    history, plain, steps = tables.history, plain_steps(tables), timed_steps(tables)
    if len(plain) < 2 * _LEAST_IN_HISTORY or tables.is_selection or not history["number"].is_unique:
        return None
    plain = plain[plain["stage"] == plain["stage"].mode()[0]]
    ns = _for_equal_work(own_ns(plain), plain["items"])
    if (sides := _sides(ns, _HISTORY_RATIO, _LEAST_IN_HISTORY, _LEAST_IN_HISTORY)) is None:
        return None
    number = steps["step"].map(history[history["step"] >= 0].set_index("step")["number"])
    first_slow, window = int(plain["number"].iloc[sum(sides) // 2]), (number.diff() > 1).cumsum()
    # Compare the first window with the last, if the change lies between them.
    before = steps[(window == 0) & (number < first_slow)]
    after = steps[(window == window.max()) & (number >= first_slow)]
    before_ns, after_ns = (float(np.median(part)) for part in (ns[: sides[0]], ns[sides[1] :]))
    return LastingChange(before, after, before_ns, after_ns, first_slow, sides[0] != sides[1])


def _for_equal_work(ns: pd.Series, items: pd.Series) -> Array:
    """A longer prompt or a larger batch takes longer, and is no slowdown."""
    has_items = len(items) and (items > 0).all()
    return (ns / (items / items.iloc[0]).clip(lower=1) if has_items else ns).to_numpy(float)


def _sides(ns: Array, ratio: float, least_before: int, least_after: int) -> tuple[int, int] | None:
    """Where the quick steps end and where the slow ones begin, which is the same place after a jump."""
    if (count := len(ns)) < least_before + least_after:
        return None
    # Fit two shapes to the times, a jump and a straight line. A rolling median keeps outliers out of the fit.
    smooth_ns = pd.Series(ns).rolling(3, center=True).median().fillna(pd.Series(ns)).to_numpy()
    centred_ns, cuts = smooth_ns - smooth_ns.mean(), np.arange(least_before, count - least_after + 1)
    explained = np.cumsum(centred_ns)[cuts - 1] ** 2 * count / (cuts * (count - cuts))
    position = np.arange(count) - (count - 1) / 2
    is_gradual = (centred_ns @ position) ** 2 / (position @ position) > explained.max()
    ends = max(least_before, count // 5), count - max(least_after, count // 5)
    first, last = ends if is_gradual else (int(cuts[explained.argmax()]),) * 2
    before_ns, after_ns = ns[:first], ns[last:]
    lasts = min(np.median(after_ns), np.median(ns[-least_after:])) > ratio * np.median(before_ns)
    # The two groups must hardly overlap, as they do when every other step is slow.
    return (first, last) if lasts and np.quantile(after_ns, 0.2) > np.quantile(before_ns, 0.8) else None
