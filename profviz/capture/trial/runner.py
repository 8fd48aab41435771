"""Take the variants of a trial through its phases. A variant that fails drops out, and the others go on."""

import gc
import random
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic, TypeVar

import torch

from profviz.capture import accelerators, torch_private
from profviz.capture.module_spans import named_roots
from profviz.capture.recorder import Recorder
from profviz.capture.torch_profiler import refuse_if_profiling
from profviz.capture.trial.results import Result, first_mismatch, kept
from profviz.capture.trial.saved_state import ModelState, RandomState
from profviz.capture.trial.schedule import Budget, alternate, batch_sizes, warm_up
from profviz.queries.compare.trial import Failure, Outcome, Phase
from profviz.readers.files.progress import Stages

_Trace = TypeVar("_Trace")
_Value = TypeVar("_Value")
_MAX_MESSAGE_LENGTH = 200


class TrialRunner(Generic[_Trace]):
    """Runs one trial. `recorders` has a recording for each label that has not yet started."""

    def __init__(
        self,
        calls: Mapping[str, Callable[[], object]],
        models: Mapping[str, Any],
        recorders: Mapping[str, Recorder[_Trace]],
    ) -> None:
        self._calls, self._recorders = calls, recorders
        self._roots = [root for model in models.values() for root in named_roots(model).values()]
        self._outcomes = {label: Outcome(label) for label in calls}
        self._stages = Stages("Trial")
        self._synchronize = accelerators.synchronizer()
        self._saved: list[RandomState | ModelState] = []

    def run(self, budget: Budget, tolerance: float | None) -> tuple[list[Outcome], list[_Trace]]:
        """Return each variant's outcome, and the traces of those that did not fail."""
        refuse_if_profiling()
        self._saved = [RandomState(), ModelState(self._roots)]
        with self._stages, ExitStack() as at_end:
            at_end.callback(self._restore)
            # Results come first, while optimizers and other state that we can't restore are still untouched.
            results = self._each("first calls", partial(self._result, tolerance))
            self._time(batch_sizes(self._each("warm-up", self._warm_up)), budget)
            self._compare(results, tolerance)
            traces = self._each("recording", self._record)
        return list(self._outcomes.values()), list(traces.values())

    def _each(self, phase: Phase, action: Callable[[str], _Value]) -> dict[str, _Value]:
        """Apply `action` to each variant that has not failed, each time from the saved state."""
        values = {}
        for label in [label for label, one in self._outcomes.items() if one.failure is None]:
            self._stages.begin(f"{phase} of {label}", is_long=True)
            self._restore()
            if (value := self._attempt(label, phase, partial(action, label))) is not None:
                values[label] = value
        return values

    def _attempt(self, label: str, phase: Phase, action: Callable[[], _Value]) -> _Value | None:
        try:
            # A variant that fails between `set_grad_enabled(False)` and its undoing must not fail the others.
            with torch.set_grad_enabled(torch.is_grad_enabled()):
                return action()
        except Exception as error:
            self._outcomes[label].failure = _failure(phase, error)
        # The traceback held the failed call's tensors. Free them, or the next variant may lack memory too.
        gc.collect()
        accelerators.empty_caches()
        return None

    def _restore(self) -> None:
        for state in self._saved:
            state.restore()

    def _result(self, tolerance: float | None, label: str) -> Result:
        result = kept(self._calls[label]())
        # This call may have been the first to use a GPU, and a kernel's error shows only once we wait for it.
        self._synchronize = accelerators.synchronizer()
        self._synchronize()
        if result:
            self._restore()
            again = kept(self._calls[label]())
            self._outcomes[label].is_repeatable = first_mismatch(result, again, tolerance) is None
        return result

    def _compare(self, results: dict[str, Result], tolerance: float | None) -> None:
        """Compare each result with that of the baseline, which is the first variant that could be timed."""
        timed = [one for one in self._outcomes.values() if one.timing]
        for one in timed[1:]:
            expected, actual = results[timed[0].label], results[one.label]
            if expected and actual:
                mismatch = first_mismatch(expected, actual, tolerance)
                # Against a baseline that differs from itself, another value proves nothing.
                if mismatch is None or mismatch.kind != "value" or timed[0].is_repeatable:
                    one.same_result, one.mismatch = mismatch is None, mismatch
        results.clear()

    def _warm_up(self, label: str) -> float:
        return warm_up(partial(self._time_batch, label, 1), torch_private.compiler_counters)

    def _time(self, sizes: dict[str, int], budget: Budget) -> None:
        timers = {
            label: partial(self._attempt, label, "timing", partial(self._time_batch, label, sizes[label]))
            for label in self._calls
            if label in sizes
        }
        limit = f", for up to {budget.max_seconds:g} s" if budget.max_seconds else ""
        limit = f" of {budget.rounds:,}" if budget.rounds else limit

        def show(rounds: int) -> None:
            self._stages.begin(f"timing round {rounds:,}{limit}")

        self._restore()
        # The order has a generator of its own, which no variant can seed.
        for label, timing in alternate(timers, budget, time.perf_counter_ns, random.Random(), show).items():
            self._outcomes[label].timing = timing

    def _time_batch(self, label: str, size: int) -> float:
        """The mean time of `size` calls, until the GPUs have finished their work."""
        call = self._calls[label]
        self._synchronize()
        start_ns = time.perf_counter_ns()
        for _ in range(size):
            call()
        self._synchronize()
        return max(time.perf_counter_ns() - start_ns, 1) / size

    def _record(self, label: str) -> _Trace:
        recorder, call = self._recorders[label], self._calls[label]
        recorder.start()
        has_raised = True
        try:
            while not recorder.stop_requested:
                call()
                recorder.step()
            has_raised = False
        finally:
            recorder.finish(has_raised=has_raised)
        return recorder.get_trace()


def _failure(phase: Phase, error: Exception) -> Failure:
    message = str(error).strip().partition("\n")[0]
    # torch's CPU and MPS allocators raise a plain RuntimeError, which only its words identify.
    is_out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in message for words in ("out of memory", "can't allocate memory")
    )
    message = message if len(message) <= _MAX_MESSAGE_LENGTH else f"{message[:_MAX_MESSAGE_LENGTH]}…"
    return Failure(phase, type(error).__name__, message, is_out_of_memory)
