"""Start and stop torch's profiler without crashing the process or touching the user's memory."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

from profviz.capture import devices, private, threads
from profviz.capture.code.files import File, files_of
from profviz.capture.safety.outlasting import Aftermath
from profviz.readers.assembly.records import Records
from profviz.readers.live.call_lines import add_call_lines
from profviz.readers.live.profiler import add_results, collector_paused

# How long a stop waits for ops on other threads.
WAIT_S = 2.0
_START_WAIT_S = 0.1
_OVERLAP = (
    "Another pv.record or torch profiler is running in this process, and torch can crash if two "
    "overlap. Stop it first. pv.load(profiler) opens the result of a torch profiler."
)
_STALE_CALL = (
    "This version of torch loses a recording with stacks if a thread wakes from a wait that began in an "
    "earlier one. Pass stacks=False, or upgrade to torch 2.7 or later."
)

# Held from a start until its results have been read, since only they say what is still running.
_in_use = threading.Lock()


def refuse_if_profiling() -> None:
    if _in_use.locked() or private.profiler_is_running():
        raise RuntimeError(_OVERLAP)


class Profiler:
    def __init__(
        self, device_kind: str | None, all_threads: bool, user_code: Sequence[str] = (), **options: bool
    ) -> None:
        self._device_kind, self._all_threads, self._user_code = device_kind, all_threads, user_code
        self.files: dict[str, File] = {}
        """Those of the Python frames, once it has stopped."""
        self._profile = torch.autograd.profiler.profile(
            use_kineto=True,
            use_device=device_kind,
            experimental_config=private.all_threads_config() if all_threads else None,
            **options,
        )
        self._patches = ExitStack()
        self._async_labels: list[Any] = []

    def start(self) -> None:
        if not _in_use.acquire(blocking=False):
            raise RuntimeError(_OVERLAP)
        try:
            if self._profile.with_stack:
                # torch's Python tracer walks the interpreter's threads without their lock, and crashes on
                # one that is just entering Python, as RPC's do for a moment after each answer (Python 3.11).
                threads.let_others_run(_START_WAIT_S)
            with private.kineto_quiet():
                self._profile.__enter__()
        except BaseException:
            private.clear_profiler_flag()
            _in_use.release()
            raise
        self._patches.enter_context(private.other_profilers_refused())
        self._patches.enter_context(private.async_labels_kept(self._async_labels))

    def stop(self, records: Records) -> None:
        """Stop, whatever fails or interrupts on the way, and add the results to `records`."""
        try:
            if self._all_threads:
                private.pause_collection()
                threads.wait_for_ops(WAIT_S)
            self._finish_device_work(records)
        finally:
            try:
                self._stop_and_read(records)
            finally:
                _in_use.release()

    def _finish_device_work(self, records: Records) -> None:
        # torch would wait for this thread's current device, which in a callback is not the run's.
        self._profile.use_device = None
        try:
            devices.finish_work(self._device_kind)
        except RuntimeError:
            # After a device-side assert every wait fails. The host's half of the trace is still good.
            records.notes["device_failed"] += 1

    def _stop_and_read(self, records: Records) -> None:
        aftermath = open_ops = None
        try:
            with self._patches, private.kineto_quiet():
                aftermath = Aftermath()
                try:
                    self._disable()
                finally:
                    aftermath.end_spans()
            with collector_paused():
                add_results(records, self._profile.kineto_results)
                open_ops = records.open_ops
                self.files = files_of(records.names.values(), self._user_code)
                user_paths = {path for path, file in self.files.items() if file.is_users}
                add_call_lines(records, self._profile.kineto_results, user_paths)
        finally:
            if aftermath and self._all_threads:
                aftermath.watch(open_ops)

    def _disable(self) -> None:
        try:
            self._profile.__exit__(None, None, None)
        except RuntimeError as error:
            private.clear_profiler_flag()
            if "Python replay stack is empty" in str(error):
                raise RuntimeError(_STALE_CALL) from error
            raise
