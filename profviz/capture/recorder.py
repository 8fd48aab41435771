"""The state machine of a recording. `pv.record`, the callbacks, `profviz run` and `%%profviz` all drive it.

    NOT_STARTED -> WARMING_UP -> RECORDING -> STOPPING -> STOPPED

With `every` or `when_slower`, STOPPED leads back to WARMING_UP, which then lasts until the next window.
A recording that ends during its warm-up skips RECORDING. A stop that can't take place at once, as during the
capture of a CUDA graph, is only requested, and the next call that is able to stop does so. Reading torch's
events into a trace comes after STOPPED, and can be repeated if it fails or is interrupted.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import partial
from types import CodeType
from typing import Any, Generic, Protocol, TypeVar, cast

from profviz.capture.accelerators import any_initialized
from profviz.capture.memory.allocators import failed_allocation
from profviz.capture.safety.forks import undone_in_children
from profviz.capture.safety.interrupts import DeferredSignals
from profviz.capture.safety.sigterm import SigtermWatcher
from profviz.capture.schedule import Schedule
from profviz.capture.session import Options
from profviz.capture.step_history import StepHistory
from profviz.capture.torch_profiler import refuse_if_profiling
from profviz.capture.windows import Windows
from profviz.capture.worker_group import WorkerGroup
from profviz.readers.files.progress import Stages
from profviz.tables.errors import TraceError, TraceWarning, describe_error
from profviz.tables.model import Tables
from profviz.tables.notes import FAULTS

_PROGRESS_TITLE = "Stopping the recording"
_Trace = TypeVar("_Trace")


class RecorderState(StrEnum):
    NOT_STARTED = "not started"
    WARMING_UP = "warming up"
    RECORDING = "recording"
    STOPPING = "stopping"
    STOPPED = "stopped"


_RUNNING = (RecorderState.WARMING_UP, RecorderState.RECORDING)
_ENDED = (RecorderState.STOPPING, RecorderState.STOPPED)


class NoTraceError(TraceError):
    """The recording has ended without a trace. The only argument is the reason."""

    def __str__(self) -> str:
        return f"The recording has no trace: {self.args[0]}"


class RecorderOwner(Protocol):
    """A trainer callback or `profviz run`: code that records a program which has no `pv.record` in it."""

    def on_stopped(self) -> None:
        """Called when the recording has ended, with a trace or a failure, while the program keeps running."""

    def on_more(self) -> None:
        """Called when the trace has gained a window of a long run, or the baseline after the recording."""

    def warn(self, message: str) -> None: ...


class Recorder(Generic[_Trace]):
    """One recording. `step` and `stop` may be called from any thread.

    `make_trace` is the public `Trace` class, which `capture` may not import. If there is an `owner` (a
    trainer callback or `profviz run`), warnings go to it, and the recording ends if the program starts a
    profiler.
    """

    def __init__(
        self,
        options: Options,
        model: Any,
        workers: Sequence[str],
        make_trace: Callable[[Tables], _Trace],
        owner: RecorderOwner | None,
    ) -> None:
        self._options, self._make_trace, self._owner = options, make_trace, owner
        self._schedule = Schedule(options, is_owned=owner is not None)
        self._new_group = partial(WorkerGroup, options, model, workers)
        self._group = self._new_group()
        if not self._schedule.repeats:
            # Don't keep the model alive after the recording.
            del self._new_group
        self.session = self._group.session
        self._history: StepHistory | None = None
        self._windows = Windows()
        self._handled_at_start: int | None = None
        self._is_read = self._follows_stop = self._goes_on = False
        self._in_trace, self._timed_until = 0, 0
        self.sigterm = SigtermWatcher(lambda: self.session.halt_from_background())
        """Saves the trace on SIGTERM, once a trainer callback or `profviz run` has called `sigterm.watch`."""
        self.state = RecorderState.NOT_STARTED
        self._trace: _Trace | None = None
        self.stop_requested = False
        self._step_calls, self.steps, self._read_requested = 0, 0, False
        """`steps` counts the recorded steps."""
        self._lock, self._reading = threading.RLock(), threading.RLock()
        self._stopped, self._until_finish = threading.Event(), ExitStack()
        self._signals = DeferredSignals()
        self._no_trace_reason: str | None = None
        """The reason why this recording can never give a trace, or None while it still can."""
        self._failure: str | None = None
        """An error that we caught to keep the user's loop running. Reading the trace may still work later."""
        self._pending_warning: str | None = None
        if owner is not None:
            self.session.stop_for_other = self._stop_for_other_profiler
            # Keep imports out of the trace: those that a first checkpoint triggers make half a million calls.
            self.session.hides_imports = True

    @property
    def trace(self) -> _Trace | None:
        """The trace of the windows that have been read, with all the steps that have been timed so far."""
        history = self._history
        # Building the trace anew inside a window would slow the step that is being recorded.
        is_due = self.state is not RecorderState.RECORDING and self._in_trace != self._step_calls
        if self._windows and history is not None and (self._trace is None or is_due):
            self._in_trace, is_capturing = len(history), self.session.captures.is_open()
            self._trace = self._make_trace(self._windows.joined(history.frame(is_capturing)))
        return self._trace

    @property
    def is_timing(self) -> bool:
        """Whether the recording has stopped, and `step` is still timing the baseline that follows it."""
        return self.state is RecorderState.STOPPED and self._step_calls < self._timed_until

    @property
    def has_unread_events(self) -> bool:
        """Whether reading the events failed or was interrupted, so that `get_trace` could still finish it."""
        return self.state is RecorderState.STOPPED and not self._is_read and self._no_trace_reason is None

    def start(self, exit_code: CodeType | None = None) -> None:
        """`exit_code` is the code of the `__exit__` method that will call `finish`, if there is one."""
        if self.state is not RecorderState.NOT_STARTED:
            raise RuntimeError("A recording can be entered once. Call pv.record again for another.")
        refuse_if_profiling()
        # A run that is tried again may start inside the `except` for an earlier run's error.
        self._handled_at_start = id(sys.exception())
        try:
            self.state = RecorderState.WARMING_UP
            self._until_finish.enter_context(undone_in_children(self._reset_in_child))
            self._exit_code, self._history = exit_code or Recorder.finish.__code__, StepHistory()
            self._watch()
            self._start_if_warm()
            self._begin_step()
        except BaseException:
            # Python does not call `__exit__` if `__enter__` raises.
            self.finish(has_raised=True)
            raise

    def step(self, items: int | None = None, stage: str | None = None) -> None:
        """End a training step, which may start or stop the profiler. Errors in that never reach the user."""
        if self.state is RecorderState.NOT_STARTED:
            raise RuntimeError("The recording has not started. Use it as `with pv.record() as run:`.")
        try:
            was_timing = self.is_timing
            with self._lock:
                end_ns = self._time_step(items, stage)
                if self.state is RecorderState.WARMING_UP and not self.stop_requested:
                    self._schedule.watch(cast(StepHistory, self._history))
                    self._start_if_warm()
                elif self.state is RecorderState.RECORDING and not self.stop_requested:
                    self.steps += 1
                    waited_ns = self._history.opening_wait_ns if self._history is not None else 0
                    is_full = self._group.step(items, stage, end_ns, waited_ns)
                    if end_ns and self.session.log_writer.step_start.time_ns > end_ns:
                        # The session has left work of its own out of the next step.
                        self._begin_step()
                    is_complete = self.session.log_writer.steps == self._options.steps
                    self.stop_requested = is_full or is_complete
                    self._goes_on = is_complete and not is_full
            self._stop_if_requested()
            if was_timing and not self.is_timing and self._owner:
                self.end_timing()
        except Exception as error:
            self._fail(error)
        # If the recording ended early, warn now: the user's `with` block may run on for days.
        if self.stop_requested and (self._failure or self.session.notes["max_memory"]):
            self._warn_once()

    def stop(self) -> bool:
        """Stop for good. Return False if the profiler was stopped already, or can't stop yet."""
        self._goes_on = False
        return self._stop_window()

    def end_timing(self) -> None:
        """Stop timing the baseline after the recording. If it has any steps, tell the owner."""
        has_more, self._timed_until = self._timed_until and self._in_trace != self._step_calls, 0
        if self._history is not None:
            self._history.close()
        if has_more and self._owner:
            self._owner.on_more()

    def _stop_window(self) -> bool:
        """Stop the profiler and build the trace. Return False if it was stopped already, or can't stop yet.

        It never waits for another thread's stop, which may itself be waiting for this thread.
        """
        with Stages(_PROGRESS_TITLE) as stages:
            if is_ours := self._halt(stages) or self._read_requested:
                self._read(stages)
        return is_ours

    def finish(self, *, has_raised: bool = False, keeps_timing: bool = False) -> None:
        """Stop the recording and restore the signal handlers. Call it on the thread that called `start`."""
        if id(sys.exception()) != self._handled_at_start:
            self.note_error(sys.exception())
        # If the user's code has raised, don't mask that with an error of ours. `get_trace` reports ours.
        with suppress(*([Exception] if has_raised else [])), Stages(_PROGRESS_TITLE) as stages:
            with self._signals.held(), self._until_finish:
                self._signals.disarm()
                self._goes_on = False
                try:
                    self._halt(stages)
                finally:
                    if self._history is not None and not (keeps_timing and self.is_timing):
                        self._history.close()
            if self.state in _ENDED and not self._failure:
                self._read(stages)
        if not has_raised:
            self._warn_once()

    def note_error(self, error: BaseException | None) -> None:
        """If the run ends because an allocation failed, have the trace say so."""
        if failure := failed_allocation(error):
            is_recorded = self.state is RecorderState.RECORDING
            self._windows.failed_allocation, self._trace = failure | {"is_recorded": is_recorded}, None

    def get_trace(self, *, retry: bool = True) -> _Trace:
        """Return the trace, first completing any unfinished stop. `retry` also repeats a stop that failed."""
        if self._failure and not retry:
            raise NoTraceError(self._failure)
        try:
            with Stages(_PROGRESS_TITLE) as stages:
                if self.stop_requested:
                    self._halt(stages)
                if self.state in _ENDED:
                    self._read(stages)
        except Exception as error:
            raise NoTraceError(describe_error(error)) from error
        if (trace := self.trace) is not None:
            self._warn_once()
            return trace
        if self._no_trace_reason is not None:
            raise NoTraceError(self._no_trace_reason)
        raise RuntimeError(self._why_not_ready())

    def _watch(self) -> None:
        self._signals.arm(self._exit_code)
        with self._signals.held():
            self.session.on_forced_stop = self._halt_without_reading
            self.session.captures.on_end = self._resume_deferred
            self.session.watch()

    def _time_step(self, items: int | None, stage: str | None) -> int | None:
        """Add the step to the history, and return when it ended."""
        if self._history is None or not self._history.is_open:
            return None
        writer, is_recorded = (
            self.session.log_writer,
            self.state is RecorderState.RECORDING and not self.stop_requested,
        )
        # A prepared profiler traces the GPU already, and the step after a stop runs with cold caches.
        traces_gpu = self.state is RecorderState.WARMING_UP and self.session.is_prepared and any_initialized()
        is_plain = self.state not in (RecorderState.RECORDING, RecorderState.STOPPING)
        is_plain &= not (traces_gpu or self._follows_stop)
        step = writer.first_step + writer.steps if is_recorded else -1
        end_ns = self._history.end(step, items, stage, is_plain, self.session.captures.is_open())
        self._step_calls, self._follows_stop = len(self._history), False
        if is_recorded:
            writer.add_collections(self._history.collections)
        return end_ns

    def _begin_step(self) -> None:
        if self._history is not None and self._history.is_open:
            self._history.begin(self.session.captures.is_open())

    def _await_next_window(self) -> None:
        """Set up the next window of a long run. Until it opens, steps are only timed."""
        old, self._group = self.session, self._new_group()
        self.session = self._group.session
        self.session.take_over_from(old)
        self._schedule.end_window(self._step_calls)
        self._stopped, self._is_read, self.stop_requested = threading.Event(), False, False
        self.state = RecorderState.WARMING_UP
        self._watch()
        self._start_if_warm()

    def _start_if_warm(self) -> None:
        """Start the profiler if the warm-up is over. GPU tracing is turned on only one step before that, or
        the warm-up's kernels would fill Kineto's buffers.
        """
        if self._schedule.next is None or (steps_left := self._schedule.next - self._step_calls) > 1:
            return
        with self.session.captures.lock:
            if self.session.captures.is_open():
                return
            with self._signals.held():
                self.session.prepare()
            if steps_left <= 0:
                # The steps of a long run keep their numbers, so each window has its place in the history.
                self.session.log_writer.first_step = self._step_calls * self._schedule.repeats
                self._group.start_workers()
                with self._signals.held():
                    self.session.start()
                    self.state = RecorderState.RECORDING
            self._begin_step()

    def _resume_deferred(self) -> None:
        """Do the start or the stop that had to wait for the capture of a CUDA graph to end."""
        try:
            with self._lock:
                if self.state is RecorderState.WARMING_UP and not self.stop_requested:
                    self._start_if_warm()
            self._stop_if_requested()
        except Exception as error:
            self._fail(error)

    def _stop_for_other_profiler(self) -> bool:
        """Stop our profiler because the program is starting its own. Return True if ours has stopped."""
        if not self.stop_requested:
            self.session.notes["other_profiler"], self.stop_requested = 1, True
        self._resume_deferred()
        if self.state is RecorderState.STOPPING:
            self._stopped.wait()
        return self.state is RecorderState.STOPPED

    def _fail(self, error: Exception) -> None:
        """End the recording after an error inside the user's loop, where nothing of ours may raise."""
        self._failure, self.stop_requested = describe_error(error), True
        with suppress(Exception):
            self._halt(None)
        if self._owner:
            self._owner.on_stopped()
        else:
            self._pending_warning = (
                f"The recording failed, and the program goes on without it: {self._failure}"
            )

    def _stop_if_requested(self) -> None:
        if not (self.stop_requested and self._stop_window()):
            return
        self._follows_stop, repeats = True, self._goes_on and self._schedule.repeats
        if self._goes_on and not repeats and self._schedule.baseline_after:
            # The first step after the stop does not count.
            self._timed_until = self._step_calls + 1 + self._schedule.baseline_after
        elif self._owner and not repeats:
            self.end_timing()
        if repeats:
            with self._lock:
                self._await_next_window()
        if self._owner:
            (self._owner.on_more if repeats else self._owner.on_stopped)()
        self._begin_step()

    def _halt_without_reading(self) -> None:
        """Stop the profiler in mid-step. Building the trace is slow, so leave that to the next `step`."""
        # The step that is running began under the profiler, so it is no part of the baseline.
        self._follows_stop |= self.state in _RUNNING
        # Ignore errors here. `get_trace` reports them later.
        with suppress(Exception):
            if self._halt(None):
                self._read_requested = True

    def _halt(self, stages: Stages | None) -> bool:
        """Stop the profiler. Return False if it was not running, or if the stop has to wait."""
        if self.state not in _RUNNING:
            return False
        # Stopping waits for RPC callbacks, which may call `step` and so need `_lock`. So the stop is queued
        # on `halting`, which runs it after `_lock` is released.
        with self._signals.held(), ExitStack() as halting, self._lock:
            if self.state not in _RUNNING:
                return False
            session, self.stop_requested = self.session, True
            halting.enter_context(session.captures.lock)
            if self.state is RecorderState.WARMING_UP:
                if session.is_prepared and session.captures.is_open():
                    return False
                self._is_read = bool(self._windows)
                self._no_trace_reason = None if self._windows else self._why_not_started()
                halting.callback(self._set_stopped)
                halting.callback(self._group.abandon)
            else:
                if session.defer_stop():
                    return False
                halting.callback(self._set_stopped)
                halting.callback(self._log_last_collections)
                halting.callback(session.halt, stages)
            self.state = RecorderState.STOPPING
        return True

    def _log_last_collections(self) -> None:
        if self._history is not None:
            self.session.log_writer.add_collections(self._history.unread_collections())

    def _set_stopped(self) -> None:
        self.state = RecorderState.STOPPED
        self._stopped.set()
        self._signals.disarm()

    def _read(self, stages: Stages) -> None:
        """Build `self.trace`. torch's raw events are kept, so a failed or interrupted read can rerun."""
        self._stopped.wait()
        self._read_requested = False
        with self._reading:
            if not self._is_read and self._no_trace_reason is None:
                # A later window that was left in its first step has no step, and would get a wrong number.
                if self._windows and not self.session.log_writer.steps:
                    self._is_read = True
                    return
                tables = self._group.tables(stages)
                faults = [message for kind, message in FAULTS.items() if tables.notes[kind]]
                self._pending_warning = " ".join([*faults, "See trace.notes."]) if faults else None
                self._windows.add(tables)
                self._trace, self._is_read, self._failure = None, True, None

    def _reset_in_child(self) -> None:
        """End the recording in a forked child. Renew the locks, which the parent's threads may have held."""
        self._lock, self._reading, self._stopped = threading.RLock(), threading.RLock(), threading.Event()
        self.session.captures.lock = threading.RLock()
        self._no_trace_reason = "it belongs to the process that this one was forked from."
        self._windows, self._trace = Windows(), None
        if self._history is not None:
            self._history.close()
        self._set_stopped()
        self._signals.reset_in_child()

    def _warn_once(self) -> None:
        """Issue any saved warning. It was put off because the stop may have run in a callback or handler."""
        message, self._pending_warning = self._pending_warning, None
        if message and self._owner:
            self._owner.warn(message)
        elif message:
            # stacklevel=4 points the warning at the user's line that called the `Recording` object.
            warnings.warn(message, TraceWarning, stacklevel=4)

    def _why_not_started(self) -> str:
        if self._failure:
            return f"it failed to start. {self._failure}"
        if self._windows.failed_allocation:
            return (
                "the run ran out of memory before the recording. To see why, give warmup=0 and memory=True."
            )
        if self.session.notes["other_profiler"]:
            return "the program started a profiler of its own, and two can't run at once."
        if self._step_calls < (first := self._schedule.first):
            advice = "" if self._owner or self._step_calls else " Call run.step() at the end of each step."
            kinds = "warm-up" if first == self._options.warmup else "warm-up and baseline"
            return f"it ended after {self._step_calls} of its {first} {kinds} steps.{advice}"
        if self.session.captures.is_open():
            return "it lay inside the capture of a CUDA graph. Start it before the capture."
        return "it failed to start, or was interrupted then."

    def _why_not_ready(self) -> str:
        if not self.stop_requested:
            when = "after the `with` block, or after run.stop()"
            return f"The recording is {self.state}. Its trace is ready {when}."
        if self.session.captures.is_open():
            return "A CUDA graph is being captured. The trace is ready when the capture has ended."
        return (
            "The recording covers one thread, and its trace is ready when that thread next calls "
            "run.step() or run.stop(), or leaves the `with` block."
        )
