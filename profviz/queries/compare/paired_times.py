"""Judge the times of variants that were called in rounds, with a new random order for each round.

If two variants are the same code, the order alone decides which of them meets a pause or a cold cache. Which
one wins a round is then the toss of a coin, whatever the machine does, and the intervals rest only on that.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from profviz.arrays.indexing import Array
from profviz.queries.compare.comparison import FASTER, SAME, SLOWER, UNCLEAR

# The chance that any ratio's interval misses, however often a trial looks at it.
ALPHA = 0.01
# A ratio whose whole interval is this close to 1 is "same".
SAME_SHARE = 0.02
# Two copies of a model lie at different addresses, which alone can make one slightly faster in every round.
# So a change counts only if its whole interval is further from 1 than this.
_LEAST_SHARE = 0.01
# A median overlooks a cost that only some calls pay. So the ratio of total times must support a verdict too,
# by lying in this range. If it misses the range by `_CONTRADICTING_ERRORS` standard errors, there is none.
_SUPPORTING_TOTALS = {FASTER: (0, 1), SLOWER: (1, np.inf), SAME: (0.95, 1.05), UNCLEAR: (0, np.inf)}
_CONTRADICTING_ERRORS = 3


class Estimate(NamedTuple):
    """A value and its interval. The interval is NaN if there are too few rounds for one."""

    value: float
    low: float
    high: float


class Timing(NamedTuple):
    """One variant's time for a call, and how it compares with the baseline, which is the first variant."""

    rounds: int
    ns: Estimate
    ratio: Estimate
    mean_ratio: float
    verdict: int | None
    """A code of `VERDICTS`, or None for the baseline."""
    is_settled: bool
    """Whether the timing has answered its question, so that it needs no more rounds."""
    is_uneven: bool = False
    """Whether the verdict is "unclear" because the median round and the total time contradict each other."""


def judge_times(times_ns: Mapping[str, Sequence[float]]) -> dict[str, Timing]:
    """Compare each variant with the first. All have one time for each round."""
    if not times_ns:
        return {}
    (first, baseline), *others = ((label, np.asarray(ns, float)) for label, ns in times_ns.items())
    ns = _median(baseline, ALPHA)
    timings = {first: Timing(len(baseline), ns, Estimate(1, 1, 1), 1, None, not np.isnan(ns.low))}
    return timings | {label: _against(baseline, ns, own, ALPHA / len(others)) for label, own in others}


@cache
def least_rounds(variants: int) -> int:
    """The fewest rounds that can give a verdict, which they do if one variant wins them all."""
    return next(rounds for rounds in count(1) if _too_few_wins(rounds, ALPHA / max(variants - 1, 1)))


def _against(baseline: Array, baseline_ns: Estimate, own: Array, alpha: float) -> Timing:
    ratio = Estimate(*np.exp(_median(np.log(own / baseline), alpha)))
    verdict, mean_ratio = _verdict(ratio), own.sum() / baseline.sum()
    nearest = np.clip(mean_ratio, *_SUPPORTING_TOTALS[verdict])
    is_supported, excess = bool(nearest == mean_ratio), own - nearest * baseline
    error = excess.std() / np.sqrt(len(excess))
    is_uneven = not is_supported and bool(abs(excess.mean()) > _CONTRADICTING_ERRORS * error)
    # On a machine whose speed drifts, two separate medians can differ by more than the variants do. Scaling
    # the baseline's time by the ratio keeps the times in agreement with the verdict.
    ns = Estimate(*np.multiply(baseline_ns, ratio))
    is_settled = is_supported and verdict != UNCLEAR
    return Timing(len(own), ns, ratio, mean_ratio, UNCLEAR if is_uneven else verdict, is_settled, is_uneven)


def _verdict(ratio: Estimate) -> int:
    if ratio.high < 1 - _LEAST_SHARE:
        return FASTER
    if ratio.low > 1 + _LEAST_SHARE:
        return SLOWER
    return SAME if ratio.low >= 1 - SAME_SHARE and ratio.high <= 1 + SAME_SHARE else UNCLEAR


def _median(values: Array, alpha: float) -> Estimate:
    """The median, with an interval that stays valid if the trial stops because of what it shows."""
    ordered, outside = np.sort(values), _too_few_wins(len(values), alpha)
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (np.nan, np.nan)
    return Estimate(float(np.median(ordered)), low, high)


def _too_few_wins(rounds: int, alpha: float) -> int:
    """Winning fewer than this many of the rounds is too lopsided for a fair coin.

    The evidence is how much likelier the wins are with a coin of unknown bias (Jeffreys' prior) than with a
    fair one. By Ville's inequality, a fair coin ever takes it to 1 / alpha with a chance of at most alpha.
    """
    wins = np.arange(rounds // 2 + 1)
    log_evidence = betaln(wins + 0.5, rounds - wins + 0.5) - betaln(0.5, 0.5) + rounds * np.log(2)
    return int(np.count_nonzero(log_evidence >= -np.log(alpha)))
