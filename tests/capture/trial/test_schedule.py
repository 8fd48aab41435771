"""The warm-up, the stopping rule and the verdicts of a trial, on a simulated clock."""

import itertools
import math
import random
from collections import Counter
from functools import partial

import pytest

from profviz.capture.trial.schedule import Budget, alternate, batch_sizes, warm_up
from profviz.queries.compare.comparison import VERDICTS
from profviz.queries.compare.paired_times import judge_times, least_rounds

CALL_NS, RUNS = 20e6, 200
MACHINES = {
    "quiet": {},
    "noisy": {"jitter": 0.1},
    "drifting": {"drift": 0.02},
    "pausing": {"pauses": 0.2},
    "the second call of a round is slower": {"order": 0.15},
    "a change of variant finds cold caches": {"cold": 0.1},
    "all at once": {"jitter": 0.04, "drift": 0.02, "pauses": 0.1, "order": 0.05, "cold": 0.05},
}


class Machine:
    def __init__(self, seed, jitter=0.01, drift=0.0, pauses=0.0, order=0.0, cold=0.0):
        self.random, self.now_ns, self.calls, self.log_speed, self.last = (
            random.Random(seed),
            0.0,
            0,
            0.0,
            None,
        )
        self.jitter, self.drift, self.pauses, self.order, self.cold = jitter, drift, pauses, order, cold

    def time(self, label, cost):
        self.log_speed = 0.995 * self.log_speed + self.random.gauss(0, self.drift)
        ns = CALL_NS * cost() * math.exp(self.log_speed + self.random.gauss(0, self.jitter))
        ns *= (1 + self.order * (self.calls % 2)) * (1 + self.cold * (label != self.last))
        if self.random.random() < self.pauses:
            # Pauses with this tail have no finite variance.
            ns += 0.3 * CALL_NS * self.random.paretovariate(1.5)
        self.now_ns, self.calls, self.last = self.now_ns + ns, self.calls + 1, label
        return ns

    def trial(self, *costs, rounds=None):
        """The timing of each variant but the first. A cost is a multiple of `CALL_NS`, or a cycle of them."""
        cycles = [itertools.cycle(cost if isinstance(cost, list) else [cost]).__next__ for cost in costs]
        timers = {str(at): partial(self.time, at, cost) for at, cost in enumerate(cycles)}
        timings = alternate(timers, Budget(rounds, 30), lambda: self.now_ns, self.random, lambda _: None)
        return list(timings.values())[1:]


def verdicts(noise, cost):
    return Counter(VERDICTS[Machine(seed, **noise).trial(1, cost)[0].verdict] for seed in range(RUNS))


@pytest.mark.parametrize("noise", MACHINES.values(), ids=MACHINES)
def test_equal_code_is_called_different_in_at_most_2_of_100_trials(noise):
    found = verdicts(noise, 1)

    assert found["faster"] + found["slower"] <= 0.02 * RUNS


@pytest.mark.parametrize("noise", MACHINES.values(), ids=MACHINES)
def test_a_gain_of_5_percent_is_found(noise):
    found = verdicts(noise, 0.95)

    assert found["faster"] >= 0.9 * RUNS, found
    assert not found["slower"]


def test_more_variants_bring_no_more_false_alarms():
    trials = [Machine(seed, jitter=0.3).trial(*[1] * 6) for seed in range(100)]

    assert sum(any(VERDICTS[one.verdict] in ("faster", "slower") for one in trial) for trial in trials) <= 2


def test_the_interval_holds_the_true_ratio_though_the_trial_stops_when_it_looks_clear():
    ratios = [Machine(seed, jitter=0.05).trial(1, 0.97)[0].ratio for seed in range(RUNS)]

    assert sum(not one.low <= 0.97 <= one.high for one in ratios) <= 0.02 * RUNS


def test_a_clear_verdict_stops_early_and_an_unclear_one_when_the_time_is_spent():
    clear, equal, unclear = Machine(0), Machine(0), Machine(0, jitter=0.5)

    timings = [clear.trial(1, 2)[0], equal.trial(1, 1)[0], unclear.trial(1, 1)[0]]

    assert [VERDICTS[one.verdict] for one in timings] == ["slower", "same", "unclear"]
    assert max(clear.now_ns, equal.now_ns) < 2e9
    assert 30e9 <= unclear.now_ns < 30.5e9


@pytest.mark.parametrize("rounds", [1, 9, 10, 1000])
def test_rounds_fixes_their_number_and_too_few_give_no_verdict(rounds):
    (timing,) = Machine(0).trial(1, 2, rounds=rounds)

    assert timing.rounds == rounds
    assert least_rounds(2) == 10
    assert VERDICTS[timing.verdict] == ("slower" if rounds >= 10 else "unclear")
    assert math.isnan(timing.ns.low) == (rounds < 10)


@pytest.mark.parametrize("usual", [0.9, 1])
def test_a_variant_that_saves_its_work_for_every_tenth_call_is_neither_faster_nor_the_same(usual):
    (timing,) = Machine(0).trial(1, [usual] * 9 + [5])

    assert (VERDICTS[timing.verdict], timing.is_uneven) == ("unclear", True)


def test_the_times_agree_with_the_ratio():
    first, second = judge_times({"a": [10, 10, 20, 20, 20], "b": [9, 9, 9, 18, 18]}).values()

    assert (first.ns.value, second.ns.value) == pytest.approx((20, 18))


def test_the_warm_up_outlasts_falling_times_and_late_compiling():
    times, compilations = iter([9e9, 5e8, 2e8, 1e8, 1e8, 1e8, 4e9, 5e7, 5e7, 5e7, 5e7, -1]), []

    def call():
        compilations.extend([1] * ((ns := next(times)) > 1e9))
        return ns

    assert warm_up(call, lambda: len(compilations)) == 5e7
    assert next(times) == -1


def test_the_warm_up_ends_though_a_variant_compiles_in_every_call():
    assert warm_up(lambda: 1e9, itertools.count().__next__) == 1e9


def test_short_calls_are_batched_and_similar_ones_alike():
    assert batch_sizes({"a": 1300, "b": 1000, "c": 1e5, "d": 1e9}) == {"a": 2000, "b": 2000, "c": 20, "d": 1}


@pytest.mark.parametrize(("max_seconds", "verdict"), [(None, "faster"), (30, "unclear")])
def test_by_default_a_slow_step_gets_the_rounds_that_a_verdict_needs(max_seconds, verdict):
    now_ns = [0.0]

    def timer(ns):
        now_ns[0] += ns
        return ns

    timers = {"plain": partial(timer, 2e9), "fused": partial(timer, 1.5e9)}
    timings = alternate(
        timers, Budget(None, max_seconds), lambda: now_ns[0], random.Random(0), lambda _: None
    )

    assert VERDICTS[timings["fused"].verdict] == verdict
