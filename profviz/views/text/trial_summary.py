"""A trial in words: each variant's verdict and time without the profiler, its result, and its failure."""

import math

from profviz.queries.compare.comparison import FASTER, SAME, SLOWER, UNCLEAR, VERDICTS, is_significant
from profviz.queries.compare.paired_times import ALPHA, SAME_SHARE, Timing, least_rounds
from profviz.queries.compare.trace_diff import TraceDiff
from profviz.queries.compare.trial import Failure, Mismatch, Outcome, TrialComparison
from profviz.queries.wording import listed
from profviz.tables.units import counted, format_ns, format_rate
from profviz.views.text.amounts import row_texts
from profviz.views.text.diff_work import difference_sentences
from profviz.views.text.lineup_summary import bounds_sentence, peak_sentence

TRIAL_COLUMNS = ["Unprofiled", "Change", "Verdict", "Result"]
_NONE = "\N{EN DASH}"
# From this ratio on, "3.2 times as fast" is easier to picture than "69% less time".
_TIMES_FROM = 2
# A difference below this share of the values could come from computing in bfloat16.
_ROUNDING_SHARE = 0.05


def trial_sentences(trial: TrialComparison) -> list[str]:
    """The sentences of a trial's summary. A sentence that does not apply is an empty string."""
    runs = trial.runs()
    return [
        *outcome_sentences(trial.outcomes),
        "All other figures are from one recording of each, which is slower and noisier than that timing.",
        _cause(trial),
        peak_sentence(runs),
        bounds_sentence(runs),
    ]


def outcome_sentences(outcomes: list[Outcome]) -> list[str]:
    """What a trial found without its recordings. The fastest variant comes first."""
    failures = [_failure(one.label, one.failure) for one in outcomes if one.failure]
    timed = [(one, one.timing) for one in outcomes if one.timing]
    if not timed:
        return failures
    (baseline, timing), *others = timed
    if not others:
        alone = f"Only {baseline.label} could be timed: {format_ns(timing.ns.value)} without the profiler."
        return [alone, *failures]
    others.sort(key=lambda pair: pair[1].ns.value)
    return [
        *(_verdict(one, own, baseline.label, timing) for one, own in others),
        *failures,
        *_results(baseline, [one for one, _ in others]),
        _rounds(timing.rounds, [own for _, own in others]),
    ]


def trial_cells(outcome: Outcome) -> list[str]:
    """A variant's texts under `TRIAL_COLUMNS`."""
    if (timing := outcome.timing) is None:
        return [
            _NONE,
            _NONE,
            "out of memory" if outcome.failure and outcome.failure.is_out_of_memory else "failed",
            _NONE,
        ]
    if timing.verdict is None:
        return [format_ns(timing.ns.value), _NONE, "baseline", _NONE]
    result = {True: "matches", False: "differs", None: "unchecked"}[outcome.same_result]
    return [format_ns(timing.ns.value), _signed(timing.ratio.value), VERDICTS[timing.verdict], result]


def _verdict(outcome: Outcome, timing: Timing, baseline: str, baseline_timing: Timing) -> str:
    ratio = timing.ratio
    claim = {
        FASTER: "is faster than",
        SLOWER: "is slower than",
        SAME: f"is within {SAME_SHARE:.0%} of",
        UNCLEAR: "is not clearly faster or slower than",
    }[UNCLEAR if timing.verdict is None else timing.verdict]
    warning = ", but its result differs" if outcome.mismatch else ""
    change = _signed(ratio.value)
    if not math.isnan(ratio.low):
        change += f", {1 - ALPHA:.0%} interval {_signed(ratio.low)} to {_signed(ratio.high)}"
    if timing.verdict == FASTER and ratio.value <= 1 / _TIMES_FROM:
        claim = f"is {format_rate(round(1 / ratio.value, 1))} times as fast as"
    times = f"{format_ns(timing.ns.value)} against {format_ns(baseline_timing.ns.value)}"
    text = f"{outcome.label} {claim} {baseline}{warning}: {times} without the profiler ({change})."
    if timing.is_uneven:
        text += (
            f" That is the median, but the mean changes by {_signed(timing.mean_ratio)}, because "
            "some calls take much longer. Let one call cover a whole cycle of them."
        )
    return text


def _signed(ratio: float) -> str:
    if ratio >= _TIMES_FROM:
        return f"×{ratio:.2f}" if ratio < 10 else f"×{format_rate(round(ratio, 1))}"
    # Never print -100%, which would mean no time at all.
    return f"{max(ratio - 1, -0.999):+.1%}"


def _failure(label: str, failure: Failure) -> str:
    what = "ran out of memory" if failure.is_out_of_memory else "failed"
    return f"{label} {what} in its {failure.phase}: {str(failure).removesuffix('.')}."


def _results(baseline: Outcome, others: list[Outcome]) -> list[str]:
    sentences = [_mismatch(one, one.mismatch, baseline.label) for one in others if one.mismatch]
    if same := [one.label for one in others if one.same_result]:
        sentences.append(f"{listed(same)} return{'s' * (len(same) == 1)} the same value as {baseline.label}.")
    if unknown := [one.label for one in others if one.same_result is None]:
        why = (
            "Return the loss or the output from each variant."
            if baseline.is_repeatable
            else f"Two calls of {baseline.label} differ from each other. Pass model=, and use a fixed batch."
        )
        sentences.append(f"The result of {listed(unknown)} is unchecked. {why}")
    return sentences


def _mismatch(outcome: Outcome, mismatch: Mismatch, baseline: str) -> str:
    how = {"structure": " in its keys or length", "shape": " in shape", "value": ""}[mismatch.kind]
    if (error := mismatch.largest_error) is not None:
        sizes = f" by up to {error:.2g}, in values of up to {mismatch.largest_value:.2g}"
        how = ": only one of them has NaN" if math.isnan(error) else sizes
    where = f" at {mismatch.path}" if mismatch.path else ""
    remarks = "" if outcome.is_repeatable else " It also differs from one call to the next."
    if error is not None and error < _ROUNDING_SHARE * (mismatch.largest_value or 0):
        remarks += " If that is only rounding, pass tolerance=."
    return f"The result of {outcome.label}{where} differs from that of {baseline}{how}.{remarks}"


def _rounds(rounds: int, others: list[Timing]) -> str:
    text, needed = (
        f"The times are from {counted(rounds, 'round')} in random order.",
        least_rounds(len(others) + 1),
    )
    if rounds < needed:
        return f"{text} A verdict needs at least {needed}: raise max_seconds or rounds."
    is_open = any(one.verdict == UNCLEAR and not one.is_uneven for one in others)
    return f"{text} To narrow the intervals, raise max_seconds or rounds." if is_open else text


def _cause(trial: TrialComparison) -> str:
    """What the recordings show of the best variant that differs from the baseline."""
    timings = {one.label: one.timing for one in trial.outcomes if one.timing}
    changed = [label for label in trial.labels if timings[label].verdict in (FASTER, SLOWER)]
    if not changed or timings[trial.labels[0]].verdict is not None:
        return ""
    label = min(changed, key=lambda one: timings[one].ns.value)
    change, sign = TraceDiff.of_pair(trial, 0, trial.labels.index(label)), timings[label].ratio.value - 1
    by = change.groupings[0]
    table = change.table(by, "wall")
    rows = table[is_significant(table) & (table["delta"] * sign > 0)]
    sentences = list(filter(None, difference_sentences(change)))
    if len(rows):
        top = rows.loc[[rows["delta"].abs().idxmax()]]
        name, amount = row_texts(change, top, by, "wall")[0][0], format_ns(abs(top["delta"].iloc[0]))
        verb = "loses" if sign > 0 else "saves"
        return " ".join([f"As recorded, {label} {verb} most in {name}: {amount} a step.", *sentences])
    return (
        " ".join([f"The work of {label} differs from that of {trial.labels[0]}.", *sentences])
        if sentences
        else ""
    )
