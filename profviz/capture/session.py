"""Record one process."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch

from profviz.analysis.linking.launches import linked
from profviz.capture import devices, modules, mps, private, settings, threads
from profviz.capture.code.files import with_files
from profviz.capture.code.listings import with_code
from profviz.capture.profiler import Profiler, refuse_if_profiling
from profviz.capture.safety import outlasting, untraced
from profviz.capture.spans import Span
from profviz.readers.assembly.records import Records
from profviz.readers.live.recorded import THREAD_MARK, Logbook, Moment, assemble_recording, without_recorder
from profviz.tables.combine import rename_worker
from profviz.tables.model import Tables
from profviz.tables.notes import MESSAGES, Notes


@dataclass(frozen=True)
class Options:
    """The keywords of `pv.record`."""

    steps: int | None = None
    warmup: int = 0
    stacks: bool = True
    shapes: bool = True
    memory: bool = False
    all_threads: bool = True
    sync: bool = False
    user_code: tuple[str, ...] = ()


class Instrument(Protocol):
    """Something that adds spans to a recording."""

    def install(self) -> None:
        """Called once the profiler is running."""

    def settle(self, notes: Notes) -> None:
        """Called before the profiler stops: wait, bounded, for work in flight, and close open spans."""

    def remove(self) -> None:
        """Always called, also after a failure."""


class Session:
    """One recording of this process. `start`, `step` and `stop` may come from different threads.

    That needs a profiler of all threads. Where there can be none, a session covers the starting thread
    and must be stopped there; a `detached` one, whose starting thread only serves a request, refuses
    to start, with a RuntimeError that says why.
    """

    running: ClassVar["Session | None"] = None
    """The session that is recording. torch allows one per process."""

    def __init__(
        self,
        options: Options,
        model: Any = None,
        instruments: Sequence[Instrument] = (),
        worker: str | None = None,
        *,
        detached: bool = False,
    ) -> None:
        self._options, self._instruments, self._worker = options, instruments, worker
        self._roots, self._detached = modules.named_roots(model), detached
        self._records = Records()
        self.notes: Notes = self._records.notes
        self._mps = mps.Watcher() if mps.is_available() else None
        self._log = Logbook(self._now(), self._now())

    def start(self) -> None:
        refuse_if_profiling()
        options, log = self._options, self._log
        log.all_threads = self._can_cover_all_threads()
        self._devices = devices.devices_of(self._roots)
        self._device_kind = devices.profiled_kind(self._devices)
        self._settings, self._counters = settings.current_settings(), private.compiler_counters()
        self._flags = {
            "with_stack": options.stacks,
            "record_shapes": options.shapes,
            "profile_memory": options.memory and not log.all_threads,
        }
        self.profiler = profiler = Profiler(
            self._device_kind, log.all_threads, options.user_code, **self._flags
        )
        with ExitStack() as undo:
            if self._mps and options.sync:
                undo.enter_context(self._mps.waiting())
            if self._roots and private.can_intercept_modules():
                log.module_classes = undo.enter_context(modules.marked(self._roots, self._mps, self.notes))
            elif self._roots:
                self.notes["module_paths_unsupported"] += 1
            if options.stacks:
                undo.enter_context(untraced.compiler_untraced())
            undo.enter_context(threads.names_collected(log.thread_names))
            profiler.start()
            undo.callback(profiler.stop, self._records)
            Span(THREAD_MARK).close()
            for instrument in self._instruments:
                undo.callback(instrument.remove)
                instrument.install()
            self._undo = undo.pop_all()
        self._starter, self._started_in = threading.get_ident(), private.backward_id()
        Session.running = self
        if self._mps:
            self._mps.entering()
        log.start = self._now()

    def step(self) -> None:
        if not self._log.ran_on:
            if self._mps:
                self._mps.leaving()
            self._log.step_ends.append(self._now())

    def defer_stop(self) -> bool:
        """True if the profiler can't be stopped from here. The trace ends now all the same."""
        # A backward pass ends by restoring its thread's state, which would turn the profiler on again.
        outside_backward = private.backward_id() in (-1, self._started_in)
        if self._log.all_threads or (threading.get_ident() == self._starter and outside_backward):
            return False
        if not self._log.ran_on:
            self._log.stop, self._log.ran_on = self._now(), True
        return True

    def stop(self) -> Tables:
        """The tables, assembled but not derived."""
        if self.defer_stop():
            raise RuntimeError(
                "A recording of one thread can only be stopped there, outside a backward pass."
            )
        with self._undo:
            Session.running = None
            if not self._log.ran_on:
                self._log.stop = Moment(time.time_ns(), threading.get_native_id())
            if self._mps:
                self._mps.entering()
            for instrument in self._instruments:
                instrument.settle(self.notes)
        return self._tables()

    def _now(self) -> Moment:
        # Requests come on whichever thread of a pool is free, so their steps get a lane that stays.
        thread = threading.main_thread().native_id if self._detached else None
        return Moment(time.time_ns(), thread or threading.get_native_id())

    def _can_cover_all_threads(self) -> bool:
        if not (self._options.all_threads or self._detached):
            return False
        if private.all_threads_config() is None:
            obstacle = "all_threads_unsupported"
        elif self._options.memory and not self._detached:
            # An all-threads profiler is told of no allocation, on any thread (torch 2.13).
            obstacle = "memory_one_thread"
        elif outlasting.any_may_be_running():
            obstacle = "earlier_op_running"
        else:
            self.notes["memory_not_recorded"] += self._options.memory
            return True
        if self._detached:
            raise RuntimeError(f"This worker can't be recorded. {MESSAGES[obstacle]}")
        self.notes[obstacle] += 1
        return False

    def _tables(self) -> Tables:
        used = self._devices | devices.accelerators_in_use() | {"cpu"}
        if self._mps and self._mps.saw_use(self._devices):
            used.add(mps.DEVICE)
            self._log.samples = self._mps.samples()
        untimed = devices.kinds_of(used) - {"cpu", self._device_kind}
        ops_waited = mps.DEVICE in used and self._mps is not None and self._mps.ops_wait
        if self._options.sync:
            outcome = "synchronized" if ops_waited else "sync_not_possible" if untimed else "sync_not_needed"
            self.notes[outcome] += 1
        # Thread counts belong to a thread, so another's would be wrong.
        on_starter = threading.get_ident() == self._starter
        meta = {
            "torch_version": str(torch.__version__),
            "devices": devices.describe(used),
            "all_threads": self._log.all_threads,
            "mps": mps.DEVICE in used,
            "sync": ops_waited,
            "settings": settings.settings_since(self._settings) if on_starter else self._settings,
            "counters": settings.counter_changes(self._counters),
            **{flag: 1 for flag, is_on in self._flags.items() if is_on},
            **settings.distributed_info(),
        }
        tables, files = linked(assemble_recording(self._records, meta, self._log)), self.profiler.files
        tables = with_code(without_recorder(with_files(tables, files), self._log), files)
        if untimed and not tables.notes["device_unmeasured"]:
            tables = tables.noting(device_unmeasured=1)
        return tables if self._worker is None else rename_worker(tables, self._worker)
