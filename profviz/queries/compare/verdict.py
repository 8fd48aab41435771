"""Tell change from noise. docs/how-it-works/diff.md explains the method.

The steps of one run are all slowed by the same things, so their spread says nothing of the noise between
runs. That noise is measured on layers whose calls did not change. An op or module counts as changed only if
its time moved much more than the times of those layers.
"""

from typing import NamedTuple

import numpy as np

from profviz.arrays.indexing import Array, Ints, Mask
from profviz.queries.compare.comparison import ADDED, FASTER, REMOVED, SAME, SLOWER, UNCLEAR
from profviz.queries.compare.measurements import Figures
from profviz.queries.compare.row_work import work_changed

ALPHA = 0.05
# These thresholds are shares of a step's time. An op or module that makes the same calls before and after
# needs a larger time difference to count as changed, because time is then the only evidence.
_NEGLIGIBLE = 0.001
_MIN_FOR_CHANGED_WORK = 0.002
_MIN_FOR_SAME_WORK = 0.03
_SAME_RATIO = 0.05
# The noise between runs, as log ratios of times: the minimum assumed, and the default when too few ops are
# unchanged (the "controls") to measure it.
_MIN_SPREAD = 0.06
_DEFAULT_SPREAD = 0.25
_MIN_CONTROLS = 5
_ENOUGH_RUNS = 3
# A busy machine slows some ops more than others, by up to this share of the slowdown common to all ops.
_UNEVENNESS = 0.35
# Even an op's lower-quartile time may include slowdown from other processes. Allow this multiple of the run's
# overall slowdown: the first value if the op's calls changed, the second if they did not.
_INFLATION = (0.5, 1.3)
# The noise measured on unchanged ops is pooled with a row's own variance, with this many degrees of freedom.
_PRIOR_FREEDOM = 24


class Noise(NamedTuple):
    """How times moved between two runs, as log ratios, among ops whose calls and tensors did not change."""

    whole: float
    """The cost of a step without noise from other processes, before or after, whichever is smaller."""
    shift: float
    spread: float
    run_offsets: tuple[Array, Array]
    disturbance: tuple[float, float]
    """For before and for after, log(mean step time / step time without noise from other processes)."""
    removed: float = 0
    """What was taken out of a step for the profiler and for waits for a core. Its noise is still there."""


class Judgement(NamedTuple):
    verdict: Ints
    changed: Mask
    """True where the calls or their tensors differ between before and after."""
    excess: Array
    """The change in cost beyond the slowdown common to all ops. `low` and `high` bound its interval."""
    low: Array
    high: Array


def measure_noise(before: Figures, after: Figures) -> Noise:
    """Estimate the noise between runs. The figures must have a group for each op, module and phase."""
    whole = max(1.0, min(side.quiet.sum(axis=1).mean() for side in (before, after)))
    size = np.minimum(before.quiet.mean(axis=0), after.quiet.mean(axis=0))
    is_control = ~work_changed(before, after) & (size > _NEGLIGIBLE * whole / 5)
    if np.count_nonzero(is_control) < _MIN_CONTROLS:
        return Noise(
            whole, 0, _DEFAULT_SPREAD, (np.zeros(len(before.quiet)), np.zeros(len(after.quiet))), (0, 0)
        )
    # Longer ops are measured more precisely and weigh more. Cap the weight so that no op dominates.
    weight = np.sqrt(np.minimum(size[is_control], whole / 20))
    logs = [_logs(side, whole / 5)[:, is_control] for side in (before, after)]
    moved = logs[1].mean(axis=0) - logs[0].mean(axis=0)
    shift = _quantile(moved, weight, 0.5)
    # Three quarters of a normal distribution lie within 1.15 standard deviations of the mean.
    spread = _quantile(np.abs(moved - shift), weight, 0.75) / 1.15
    first, second = (
        np.array([_quantile(run - side.mean(axis=0), weight, 0.5) for run in side]) for side in logs
    )
    old, new = (
        max(0.0, float(np.log(side.mean[:, is_control].sum() / side.quiet[:, is_control].sum())))
        for side in (before, after)
    )
    return Noise(whole, shift, spread, (first, second), (old, new))


def judge(before: Figures, after: Figures, noise: Noise, is_exact: bool) -> Judgement:
    """Give each group a verdict. `is_exact` is for calls and bytes, which have no noise."""
    old, new = before.mean.mean(axis=0), after.mean.mean(axis=0)
    delta, changed = new - old, work_changed(before, after)
    if is_exact:
        verdict = _with_presence(exact_verdict(before.mean, after.mean), before, after)
        return Judgement(verdict, changed, delta, *_change_range(before.mean, after.mean))
    whole, logs = noise.whole, [_logs(side, noise.whole) for side in (before, after)]
    expected = np.exp(logs[0].mean(axis=0) + noise.shift)
    moved = logs[1].mean(axis=0) - logs[0].mean(axis=0) - noise.shift
    tested = max(1, int(np.sum(np.maximum(old, new) >= _MIN_FOR_CHANGED_WORK * whole)))
    # Apply the Bonferroni correction only to rows with unchanged calls. Changed calls are evidence already.
    margin = np.where(changed, *(_margin(logs, noise, ALPHA / count) for count in (1, tested)))
    # Other processes interrupt a long call in every step, so even its lower quartile may be too high.
    inflated = [np.where(changed, *_INFLATION) * disturbance for disturbance in noise.disturbance]
    excess, low, high = (
        expected * np.expm1(moved + by) for by in (0, -margin - inflated[1], margin + inflated[0])
    )

    # Page faults can slow the same op in one run and not in another. With few runs, allow for the most that
    # they can cost. With enough runs, require that the before and after times don't overlap.
    if min(len(logs[0]), len(logs[1])) < _ENOUGH_RUNS:
        low, high = low - ~changed * after.luck.mean(axis=0), high + ~changed * before.luck.mean(axis=0)
    else:
        gaps = _change_range(*_without_run_offsets(logs, noise))
        least_gap, most_gap = (expected * np.expm1(gap - noise.shift) for gap in gaps)
        low = np.where(changed, low, np.minimum(low, least_gap))
        high = np.where(changed, high, np.maximum(high, most_gap))

    repeats = np.sqrt(2 / (1 / len(logs[0]) + 1 / len(logs[1])))
    least = np.where(
        changed, _MIN_FOR_CHANGED_WORK * whole, _MIN_FOR_SAME_WORK * (whole + noise.removed) / repeats
    )
    is_small = np.abs(delta) <= np.maximum(_NEGLIGIBLE * whole, _SAME_RATIO * np.minimum(old, new))
    is_small &= np.abs(delta) < _MIN_FOR_SAME_WORK * whole
    slower = (low > 0) & (excess >= least) & (delta > 0)
    faster = (high < 0) & (-excess >= least) & (delta < 0)
    verdict = np.select([slower, faster, is_small], [SLOWER, FASTER, SAME], UNCLEAR)
    # A kernel that moved into a CUDA graph and was not matched leaves one row and turns up in another.
    misplaced = after.unmatched.mean(axis=0) - before.unmatched.mean(axis=0)
    is_misplaced = (misplaced * delta > 0) & (2 * np.abs(misplaced) >= np.abs(delta))
    verdict = np.where(is_misplaced & ~is_small, UNCLEAR, _with_presence(verdict, before, after))
    return Judgement(verdict, changed, excess, low, high)


def exact_verdict(before: Array, after: Array) -> Ints:
    """Judge call and byte counts. They can vary among repeats, so before and after must not overlap."""
    low, high = _change_range(before, after)
    is_same = after.mean(axis=0) == before.mean(axis=0)
    return np.select([low > 0, high < 0, is_same], [SLOWER, FASTER, SAME], UNCLEAR)


def _change_range(before: Array, after: Array) -> tuple[Array, Array]:
    """The least and the greatest change from any run before to any run after."""
    return after.min(axis=0) - before.max(axis=0), after.max(axis=0) - before.min(axis=0)


def refine_by_parts(rows: Judgement, parts: Judgement, row_of_part: Ints, delta: Array) -> Judgement:
    """If a diff row's verdict is `unclear` but one of its ops clearly changed, use that op's verdict."""
    verdict, low, high = rows.verdict.copy(), rows.low.copy(), rows.high.copy()
    for code, sign, bound, part_bound in ((SLOWER, 1, low, parts.low), (FASTER, -1, high, parts.high)):
        decided = parts.verdict == code
        excess, least = (
            np.bincount(row_of_part, values * decided, len(verdict)) for values in (parts.excess, part_bound)
        )
        # The row's net change must be at least half of the change in its significant ops.
        follows = (
            (verdict == UNCLEAR)
            & (excess != 0)
            & (sign * rows.excess >= sign * excess / 2)
            & (sign * delta > 0)
        )
        verdict[follows] = code
        bound[follows] = sign * np.minimum(sign * least, sign * rows.excess)[follows]
    return rows._replace(verdict=verdict, low=low, high=high)


def run_interval(before: Array, after: Array, alpha: float) -> tuple[float, float] | None:
    """Welch's confidence interval for after - before, from a value per run. Needs two runs of each."""
    if min(len(before), len(after)) < 2:
        return None
    variances = np.array([side.var(ddof=1) / len(side) for side in (before, after)]) + 1e-30
    freedom = variances.sum() ** 2 / (variances**2 / np.array([len(before) - 1, len(after) - 1])).sum()
    margin = _t_quantile(freedom, alpha) * np.sqrt(variances.sum())
    delta = after.mean() - before.mean()
    return float(delta - margin), float(delta + margin)


def _margin(logs: list[Array], noise: Noise, alpha: float) -> Array:
    """How far a row's log cost can move by chance, judged from unchanged ops and the row's own repeats."""
    scale = 1 / len(logs[0]) + 1 / len(logs[1])
    variance = max(noise.spread, _MIN_SPREAD * np.sqrt(scale / 2)) ** 2
    freedom = len(logs[0]) + len(logs[1]) - 2
    squares = sum(((side - side.mean(axis=0)) ** 2).sum(axis=0) for side in _without_run_offsets(logs, noise))
    pooled = (_PRIOR_FREEDOM * variance + scale * squares) / (_PRIOR_FREEDOM + freedom)
    margin: Array = np.hypot(
        _t_quantile(_PRIOR_FREEDOM + freedom, alpha) * np.sqrt(pooled), _UNEVENNESS * noise.shift
    )
    return margin


def _without_run_offsets(logs: list[Array], noise: Noise) -> list[Array]:
    """Subtract each run's overall slowdown relative to the other repeats of the same program."""
    return [side - offsets[:, None] for side, offsets in zip(logs, noise.run_offsets, strict=True)]


def _t_quantile(freedom: float, alpha: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - alpha / 2))


def _logs(side: Figures, whole: float) -> Array:
    """The log of each row's denoised cost. A small offset keeps the ratios of tiny costs near 1."""
    return np.log(side.quiet + _NEGLIGIBLE * whole)


def _with_presence(verdict: Ints, before: Figures, after: Figures) -> Ints:
    """Mark a group as added if it is in every run after and no run before, or as removed if the reverse."""
    was, is_now = (side.events.any(axis=0) | side.mean.any(axis=0) for side in (before, after))
    return np.select(
        [~was & after.calls.all(axis=0), ~is_now & before.calls.all(axis=0)], [ADDED, REMOVED], verdict
    )


def _quantile(values: Array, weight: Array, share: float) -> float:
    """A weighted quantile. `np.quantile` accepts weights only in NumPy 2 and later."""
    order = np.argsort(values)
    reached = np.cumsum(weight[order], dtype=float)
    return float(values[order[np.searchsorted(reached / reached[-1], share)]])
