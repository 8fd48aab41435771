"""`pv.trial`: which of several ways to run a step is fastest, and whether they give the same result."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from profviz.api.checks import whole_number
from profviz.api.comparisons import trial_comparison
from profviz.api.lineup import Lineup
from profviz.api.recording import new_recorder, record
from profviz.tables.errors import TraceWarning


def trial(
    variants: Mapping[Any, Callable[[], object]],
    model: Any = None,
    *,
    rounds: int | None = None,
    max_seconds: float | None = None,
    tolerance: float | None = None,
    steps: int = 5,
    warmup: int = 2,
    **recording: Any,
) -> Lineup:
    """Time several ways to run a step against the first, check their results, and record each.

    Each variant is warmed up, and then all are timed in turn without the profiler. The result is that of
    `pv.compare`, and its `runs()` also has `unprofiled_ns`, `verdict` and `same_result`. A variant that
    raises gets a row with its `error`. If all of them raise, so does this.

    - `variants`: a label and a function without arguments for each. One call is one step. Return the loss or
      the output to have it checked.
    - `model`: as in `pv.record`, or a dict with a model for each label. Its parameters, gradients and buffers
      are restored before each check and at the end, as is the random state. An optimizer's state is not.
    - `rounds`: time exactly this many rounds, each of which runs every variant twice. A verdict needs 10, or
      a few more with many variants.
    - `max_seconds`: without `rounds`, stop timing after this long, even if a verdict is still `unclear`.
      By default that is 30 s, or up to five minutes if slow steps need that to give a verdict at all.
      Warming up and recording take extra time.
    - `tolerance`: the relative and absolute difference that results may have. By default it is that of
      `torch.testing.assert_close` for their dtype.
    - `steps`, `warmup` and any other keyword go to `pv.record`, whose `baseline` is 3 here.

    >>> import torch
    >>> x = torch.arange(300.0)
    >>> both = pv.trial({"loop": lambda: sum(x), "sum": lambda: x.sum()}, rounds=12)
    >>> both.runs()["same_result"].tolist()
    [<NA>, True]
    """
    calls = _checked_variants(variants)
    models = _models_by_label(model, list(calls))
    rounds = None if rounds is None else whole_number("rounds", rounds, least=1)
    if max_seconds is not None:
        max_seconds = _checked_amount("max_seconds", max_seconds, may_be_zero=False)
    tolerance = None if tolerance is None else _checked_amount("tolerance", tolerance, may_be_zero=True)
    if unknown := sorted(recording.keys() - inspect.signature(record).parameters.keys()):
        raise TypeError(f"{unknown[0]} is not a keyword of pv.trial or of pv.record.")
    if repeats := sorted(name for name in ("every", "when_slower") if recording.get(name) is not None):
        raise TypeError(f"{repeats[0]} is for a long run. A trial records each variant once.")
    recording |= {"steps": whole_number("steps", steps, least=1), "warmup": warmup}
    # With a few steps to compare, each recording's overhead is measured, and its diffs agree with the timing.
    recording.setdefault("baseline", 3)
    # Making the recorders now checks their keywords, and that torch is there, before any variant runs.
    recorders = {label: new_recorder(model=models[label], **recording) for label in calls}

    from profviz.capture.job_ranks import distributed_info, rank_in
    from profviz.capture.trial.runner import TrialRunner
    from profviz.capture.trial.schedule import Budget

    if rank_in(distributed_info()) is not None:
        message = "Each rank of a job runs a trial in its own order, so variants with collectives will hang."
        warnings.warn(message, TraceWarning, stacklevel=2)
    outcomes, traces = TrialRunner(calls, models, recorders).run(Budget(rounds, max_seconds), tolerance)
    return Lineup(trial_comparison(outcomes, traces))


def _checked_variants(variants: Any) -> dict[str, Callable[[], object]]:
    if not isinstance(variants, Mapping):
        example = '{"eager": step, "compiled": compiled_step}'
        raise TypeError(f"pv.trial takes a dict such as {example}, not {type(variants).__name__}.")
    calls = {str(label): call for label, call in variants.items()}
    if len(calls) < max(2, len(variants)):
        labels = list(map(str, variants))
        raise ValueError(f"pv.trial needs two or more variants with different labels, and got {labels}.")
    for label, call in calls.items():
        if problem := _why_not_a_step(call):
            raise TypeError(f"The variant {label!r} {problem}. Pass a function such as lambda: step(batch).")
    return calls


def _why_not_a_step(call: Any) -> str | None:
    if not callable(call):
        return f"is not callable, but of type {type(call).__name__}"
    deferring = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(call) for test in deferring):
        return "is a generator or a coroutine, so calling it runs nothing"
    try:
        # A decorator may supply the arguments of the function that it wraps, so only its own ones count.
        inspect.signature(call, follow_wrapped=False).bind()
    except TypeError as error:
        return f"is called without arguments, but is {error}"
    except ValueError:
        # Many built-in functions have no signature to check.
        pass
    return None


def _models_by_label(model: Any, labels: list[str]) -> dict[str, Any]:
    """A dict whose keys are labels gives each variant its own model. Any other goes to `pv.record` whole."""
    own = {str(key): one for key, one in model.items()} if isinstance(model, Mapping) else {}
    if own.keys().isdisjoint(labels):
        return dict.fromkeys(labels, model)
    if own.keys() != set(labels):
        raise ValueError(f"To give each variant its model, model needs the keys {labels}, not {list(own)}.")
    return own


def _checked_amount(name: str, value: Any, *, may_be_zero: bool) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 <= float(value) < math.inf or (value == 0 and not may_be_zero):
        raise ValueError(
            f"{name} must be finite and {'at least' if may_be_zero else 'above'} 0, not {value}."
        )
    return float(value)
