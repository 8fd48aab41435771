"""Decide which variant to call next, how many times, and when to stop. The caller supplies the clock."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from profviz.queries.compare.paired_times import Timing, judge_times, least_rounds

# A variant is warm once it has neither compiled nor beaten its best time by `_FASTER_SHARE` for this many
# calls and this long. One that keeps compiling gets `_MOST_RESTARTS` tries.
_STEADY_CALLS, _STEADY_NS, _FASTER_SHARE, _MOST_RESTARTS = 3, 100e6, 0.05, 30
# A batch this long hides the cost of the clock and of synchronizing, and still often fits in one time slice
# of a busy machine.
_BATCH_NS = 2e6
# Even a clear verdict waits this long, so that it does not rest on one moment of the machine.
_LEAST_NS = 0.5e9
# Judging takes time too, so it is repeated only when the number of rounds has grown by this factor.
_LOOK_FACTOR = 1.1
_USUAL_S, _MOST_S, _SPARE_ROUNDS = 30, 300, 5


@dataclass(frozen=True)
class Budget:
    rounds: int | None
    max_seconds: float | None

    def is_spent(self, seconds: float, rounds: int, variants: int) -> bool:
        if self.max_seconds is not None:
            return seconds >= self.max_seconds
        # A slow step needs longer for the fewest rounds that can give a verdict, and a few to spare.
        return seconds >= (_MOST_S if rounds < least_rounds(variants) + _SPARE_ROUNDS else _USUAL_S)


def warm_up(time_call: Callable[[], float], compiler_state: Callable[[], object]) -> float:
    """Call until the time has settled, and return the shortest time."""
    best_ns, compiled, calls, steady_ns, restarts = math.inf, compiler_state(), 0, 0.0, 0
    while (calls < _STEADY_CALLS or steady_ns < _STEADY_NS) and restarts < _MOST_RESTARTS:
        ns, before, compiled = time_call(), compiled, compiler_state()
        calls, steady_ns = calls + 1, steady_ns + ns
        if ns < (1 - _FASTER_SHARE) * best_ns or compiled != before:
            calls, steady_ns, restarts = 0, 0.0, restarts + 1
        best_ns = min(best_ns, ns)
    return best_ns


def batch_sizes(call_ns: Mapping[str, float]) -> dict[str, int]:
    """How many calls of each variant to time at once.

    A longer batch is interrupted more often, so variants of about the same speed must get the same size.
    """
    sizes: dict[str, int] = {}
    leader_ns = 0.0
    for label, ns in sorted(call_ns.items(), key=lambda item: item[1]):
        leader_ns = ns if ns > 4 * leader_ns else leader_ns
        sizes[label] = math.ceil(_BATCH_NS / leader_ns)
    return sizes


def alternate(
    timers: Mapping[str, Callable[[], float | None]],
    budget: Budget,
    clock_ns: Callable[[], float],
    shuffler: random.Random,
    on_progress: Callable[[int], None],
) -> dict[str, Timing]:
    """Run rounds of all the timers until the verdicts are clear. A timer that returns None drops out."""
    times_ns: dict[str, list[float]] = {label: [] for label in timers}
    start_ns, rounds, next_look = clock_ns(), 0, 1.0
    while times_ns and rounds != budget.rounds:
        # The statistics need a fresh random order in each round. A fixed pattern could fall in step with
        # something periodic on the machine.
        means_ns = _round(timers, shuffler.sample(list(times_ns), len(times_ns)))
        times_ns = {label: own for label, own in times_ns.items() if label in means_ns}
        for label, ns in means_ns.items():
            times_ns[label].append(ns)
        rounds, spent_ns = rounds + 1, clock_ns() - start_ns
        if budget.rounds is None and budget.is_spent(spent_ns / 1e9, rounds, len(timers)):
            break
        if rounds >= next_look:
            next_look = rounds * _LOOK_FACTOR
            on_progress(rounds)
            may_stop = budget.rounds is None and spent_ns >= _LEAST_NS
            if may_stop and all(one.is_settled for one in judge_times(times_ns).values()):
                break
    return judge_times(times_ns)


def _round(timers: Mapping[str, Callable[[], float | None]], order: list[str]) -> dict[str, float]:
    """Each timer's mean over a pass in `order` and a pass back, so that going first or last cancels out."""
    there = {label: ns for label in order if (ns := timers[label]()) is not None}
    return {
        label: (there[label] + ns) / 2 for label in reversed(there) if (ns := timers[label]()) is not None
    }
