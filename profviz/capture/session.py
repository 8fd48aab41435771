"""Set up, run and tear down the recording of one process: torch's profiler, and all our patches."""

import gc
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from profviz.arrays.blocks import usable_cores
from profviz.capture import accelerators, generate_spans, module_spans, run_settings, threads, torch_private
from profviz.capture.calibration import Calibration, cpu_peaks
from profviz.capture.code.source_files import files_of, with_files
from profviz.capture.code.source_text import with_code
from profviz.capture.compiled.graph_spans import with_graph_parts
from profviz.capture.compiled.graph_watcher import GraphWatcher
from profviz.capture.cuda_graph_captures import GraphCaptures
from profviz.capture.job_ranks import distributed_info
from profviz.capture.loaders.main_process import LoaderWatcher
from profviz.capture.log_writer import LogWriter
from profviz.capture.memory.allocators import allocator_properties
from profviz.capture.memory.census import TensorCensus
from profviz.capture.mps_monitor import MPS_DEVICE, MpsMonitor
from profviz.capture.safety import forks, main_thread, unfinished_ops
from profviz.capture.safety.graph_growth import GraphGrowth
from profviz.capture.safety.hide_compiler_and_imports import hide_compiler, hide_imports
from profviz.capture.safety.memory_budget import MemoryBudget
from profviz.capture.torch_profiler import Profiler, refuse_if_profiling
from profviz.capture.untrained_weights import WeightWatch
from profviz.derive.linking.launches import linked
from profviz.readers.files.collector import collector_paused
from profviz.readers.files.progress import Stages
from profviz.readers.live.call_lines import add_call_lines
from profviz.readers.live.loader_logs import LoaderCalls
from profviz.readers.live.recorder_log import on_profiler_clock, profiler_clock
from profviz.readers.live.recording_tables import assemble_recording, without_recorder
from profviz.tables.model import Tables
from profviz.tables.notes import MESSAGES, Notes
from profviz.tables.vocabulary.ops import CPU_PRODUCT

# Stopping a profiler whose events need this much memory takes seconds, partly in C++ calls during which we
# can't print. So we show a progress message at once.
_LONG_STOP_BYTES = 300e6
# Python 3.12 counts a few hundred immortal objects as frozen. `gc.freeze()` adds far more: all of torch's.
_MOST_IMMORTALS = 10_000


@dataclass(frozen=True)
class Options:
    """The validated keyword arguments of `pv.record`."""

    steps: int | None
    warmup: int
    stacks: bool
    shapes: bool
    memory: bool
    all_threads: bool
    sync: bool
    user_code: tuple[str, ...]
    max_memory: float | None
    loader_workers: bool
    baseline: int | None = None
    every: int | None = None
    when_slower: float | None = None


class Instrumentation(Protocol):
    """The patches that add spans for RPC calls and for the callbacks of futures."""

    def install(self) -> None:
        """Called once the profiler is running."""

    def drain(self) -> None:
        """Called before the profiler stops. Wait a limited time for work in flight, and close open spans."""

    def remove(self) -> None:
        """Remove the patches. This is always called, even after a failure."""


class Session:
    """One recording of this process. `start`, `step` and `halt` may come from different threads.

    That needs torch's all-threads profiler. Without it, a session records only the thread that started it,
    and must be halted on that thread. That is no use to a `detached` session (a remote RPC worker's, started
    by an RPC request), which raises a RuntimeError with the reason instead.

    A stop has two halves. `halt` ends the recording and undoes all that it changed, and must not be
    interrupted. `tables` only reads, takes longer, and can be called again if it was cut short.
    """

    def __init__(self, options: Options, model: Any, rpc: Instrumentation, *, detached: bool) -> None:
        self._options, self._rpc = options, rpc
        self._roots, self._detached = module_spans.named_roots(model), detached
        self.notes: Notes = Counter()
        self.on_forced_stop: Callable[[], None] = self.halt
        """A callback that stops the recording early, when it reaches `max_memory` or gets SIGTERM."""
        self._mps = MpsMonitor(self.notes) if torch.backends.mps.is_available() else None
        self.stop_for_other: Callable[[], bool] = lambda: False
        """A callback for when the program starts another profiler. It returns True if ours has stopped."""
        self.captures = GraphCaptures()
        self.on_model_call: module_spans.Observer | None = None
        """Called with the inputs of each call of the model. Set it before `start`."""
        self.hides_imports = False
        """Whether to leave the Python frames of imports out. Set it before `start`."""
        self.extra_meta: dict[str, Any] = {}
        self.log_writer = LogWriter(detached)
        self._log = self.log_writer.log
        self._loaders: LoaderWatcher | None = None
        self._graphs, self._is_watching = GraphWatcher(self._roots, self.notes), False
        self._profiler: Profiler | None = None
        self._budget: MemoryBudget | None = None
        self._census: TensorCensus | None = None
        self._calibration: Calibration | None = None
        self._is_recording, self._starter = False, -1
        self._rank: dict[str, Any] = {}
        self._step_calls_ns: list[int] = []
        """How much of each step went to the call of `run.step()` that ended the step before."""
        # Both stacks hold clean-up actions. A stop runs both, but a forked child only undoes `_patches`.
        self._running, self._patches = ExitStack(), ExitStack()
        self._halting = threading.RLock()

    def take_over_from(self, other: "Session") -> None:
        """Take the settings that a callback or `profviz run` gave to the session of an earlier window."""
        self.stop_for_other, self.on_model_call = other.stop_for_other, other.on_model_call
        self.hides_imports, self.extra_meta = other.hides_imports, dict(other.extra_meta)

    def watch(self) -> None:
        """Watch for compilations, CUDA graph captures and DataLoader workers, which may start in warm-up."""
        if self._is_watching:
            return
        self._is_watching = True
        listening = self._running.enter_context(ExitStack())
        self._running.enter_context(forks.undone_in_children(listening.close))
        self._graphs.listen(listening)
        self.captures.follow(listening)
        listening.enter_context(torch_private.before_group_changes(self._note_rank))
        if self._options.loader_workers:
            self._loaders = LoaderWatcher(self._options.stacks)
            self._running.enter_context(self._loaders.watching())

    @property
    def is_prepared(self) -> bool:
        return self._profiler is not None

    def _note_rank(self) -> None:
        """Save the rank now, since a script often destroys its process group before the recording stops."""
        self._rank |= distributed_info()

    def prepare(self) -> None:
        """Turn on GPU tracing, ideally one step before `start`, which calls this if nobody else has."""
        if self._profiler is not None:
            return
        refuse_if_profiling()
        options, all_threads = self._options, self._can_cover_all_threads()
        self._log.all_threads = all_threads
        self._flags = {
            "with_stack": options.stacks,
            "record_shapes": options.shapes,
            "profile_memory": options.memory and not all_threads,
        }
        # Start the DataLoader workers' logs a step early, since they prefetch the first recorded batches.
        if self._loaders:
            self._loaders.start()
        kind = accelerators.profiled_kind()
        if not self._detached:
            in_use = kind if kind and accelerators.ask_backend(kind, "is_initialized") else None
            self._calibration = Calibration((all_threads, *self._flags.values()), in_use)
        profiler = Profiler(kind, all_threads, **self._flags)
        profiler.prepare(lambda: self.stop_for_other())
        self._profiler = profiler
        self._devices = accelerators.DeviceUse(profiler.device_kind, self._roots, self.notes)
        self._running.callback(self._patches.close)
        self._running.callback(profiler.stop, self._finish_device_work)
        self._running.enter_context(forks.undone_in_children(self._patches.close))

    def start(self) -> None:
        try:
            self.prepare()
            self._start()
        except BaseException:
            self.halt()
            raise

    def _start(self) -> None:
        assert self._profiler is not None
        options, log, patches = self._options, self._log, self._patches
        self._settings, self._counters = run_settings.current_settings(), torch_private.compiler_counters()
        self._devices.begin()
        self._weights = WeightWatch(self._roots)
        if self._mps and options.sync:
            self._mps.make_ops_wait(self._running)
        graph = GraphGrowth(self._roots.values())
        if self._roots:
            counts = graph if graph.is_wanted and options.max_memory is not None else None
            marks = module_spans.marked(self._roots, self._mps, self.notes, self.on_model_call, counts)
            log.module_classes = patches.enter_context(marks)
        generate_spans.install(self._roots, self.log_writer, patches)
        self._graphs.add_spans(patches)
        if options.stacks:
            hide_compiler(patches)
        if options.stacks and self.hides_imports:
            hide_imports(patches)
        patches.enter_context(threads.names_collected(log.thread_names))
        if self._flags["profile_memory"]:
            self._census = TensorCensus(self._roots)
            self._census.begin()
        # Wait for queued GPU work. The profiler can't see it, so step 0 would show an unexplained wait.
        self._finish_device_work()
        self._starter, self._started_in = threading.get_ident(), torch_private.backward_id()
        self._profiler.start()
        self._running.callback(self._rpc.remove)
        self._running.enter_context(forks.undone_in_children(self._rpc.remove))
        self._rpc.install()
        if self._calibration:
            self.extra_meta["unit_costs"] = self._calibration.unit_costs()
        if options.max_memory is not None:
            self._budget = MemoryBudget(
                options.max_memory, options.stacks, options.memory, self._overflow, graph
            )
            self._running.callback(self._budget.end)
            self._budget.start()
        if self._mps:
            self._mps.entering()
        self._is_recording = True
        self.log_writer.start()

    def step(self, items: int | None, stage: str | None, end_ns: int | None, waited_ns: int) -> bool:
        """End a step. Returns True if the memory limit is so near that another step might exceed it.

        `waited_ns` is how long the thread has waited for a core since `end_ns`, which is no cost of ours.
        """
        if self.log_writer.is_writing:
            if self._mps:
                self._mps.leaving()
            self.log_writer.end_step(None if self._mps else end_ns, items=items, stage=stage)
            if self._budget and not accelerators.any_initialized() and self._budget.end_step():
                self.log_writer.step_start = self.log_writer.now()
            if end_ns:
                began_ns = max(end_ns + waited_ns, self.log_writer.step_start.time_ns)
                self._step_calls_ns.append(time.perf_counter_ns() - began_ns)
        is_full = self._budget is not None and self._budget.is_nearly_exhausted
        if is_full and self.log_writer.steps != self._options.steps:
            self.notes["max_memory"] = 1
        return is_full

    def defer_stop(self) -> bool:
        """If this thread can't stop the profiler now, return True and have the trace cut off at this time."""
        # Don't stop inside a backward pass: autograd would turn the profiler back on when the pass ends.
        outside_backward = torch_private.backward_id() in (-1, self._started_in)
        can_stop = self._log.all_threads or (threading.get_ident() == self._starter and outside_backward)
        if can_stop and not self.captures.is_open():
            return False
        self._log.stopped_late = True
        self.log_writer.end()
        return True

    def halt(self, stages: Stages | None = None) -> None:
        """Stop the profiler, even if it was only prepared, and remove our patches. Later calls do nothing."""
        with self._halting, ExitStack() as last:
            was_recording, self._is_recording = self._is_recording, False
            # Release the model, so that a recording that is read later does not keep it alive.
            last.callback(self._roots.clear)
            if was_recording:
                last.callback(self._collect_meta)
            last.callback(self._running.close)
            if was_recording:
                self.log_writer.end()
                if self._mps:
                    self._mps.entering()
                self._rpc.drain()
                self._show_progress(stages, "torch is gathering its events")

    def _show_progress(self, stages: Stages | None, stage: str) -> None:
        is_long = self._budget is not None and self._budget.need_bytes > _LONG_STOP_BYTES
        if stages:
            stages.begin(stage, is_long=is_long)

    def tables(self, stages: Stages | None = None) -> Tables:
        """Convert the profiler's events to tables. The caller then runs `derive`, to add parents and such."""
        assert self._profiler is not None
        with collector_paused():
            self._show_progress(stages, "reading the events")
            records = self._profiler.read()
            shorten = torch_private.path_shortener()
            to_profiler_ns, loader_calls = profiler_clock(self._log, records), LoaderCalls(shorten)
            worker_logs = self._loaders.worker_logs if self._loaders else []
            loader_calls.add_spans(records, worker_logs, self._log, to_profiler_ns)
            self._show_progress(stages, "finding the lines of your code")
            names = [*records.names.values(), *map(shorten, self._graphs.log.frame_names())]
            files = files_of(names, self._options.user_code)
            user_paths = {path for path, file in files.items() if file.is_users}
            add_call_lines(records, self._profiler.results, user_paths)
            loader_calls.add_lines(records, user_paths)
        self._show_progress(stages, "ordering the events")
        records.notes.update(self.notes)
        log = on_profiler_clock(self._log, to_profiler_ns)
        tables = self._devices.noted(linked(assemble_recording(records, self._meta, log)))
        tables = without_recorder(with_files(tables, files), log)
        if self._census:
            origin_ns = tables.meta["origin_ns"]
            held = self._census.frame(tables.texts("worker")[0], lambda ns: to_profiler_ns(ns) - origin_ns)
            tables = replace(tables, held=held)
        # A run with products on the CPU has started torch's threads already, so measuring changes nothing.
        if not (tables.is_work.any() or accelerators.any_initialized()) and tables.named(CPU_PRODUCT).any():
            tables = replace(tables, meta=tables.meta | cpu_peaks())
        return with_code(with_graph_parts(tables, self._graphs.log, log.module_classes, shorten), files)

    def _overflow(self) -> None:
        """Stop the recording at `max_memory`. This runs on the background thread that watches the memory."""
        if not self.log_writer.has_ended:
            self.notes["max_memory"] = 1
        self.halt_from_background()

    def halt_from_background(self) -> None:
        """Stop from one of profviz's own threads, whatever the program is doing at that moment."""
        if not self.log_writer.has_ended:
            self._log.stopped_late = True
        on_main = self._starter == threading.main_thread().ident
        with main_thread.parked():
            self.on_forced_stop()
            # A single-thread profiler can't be stopped from this thread, and would keep growing. So ask the
            # main thread to stop it, before it runs on.
            stop = main_thread.never_compiled(self.on_forced_stop)
            if on_main and self._is_recording:
                main_thread.call_soon(stop)
        # Keep asking, since the main thread can't stop it inside a backward pass.
        if on_main:
            main_thread.call_until(lambda: not self._is_recording, stop)

    def _finish_device_work(self) -> None:
        # Don't synchronize during a CUDA graph capture. A remote start or stop over RPC may arrive in one.
        self._devices.finish_work(may_wait=not self.captures.is_open())

    def _can_cover_all_threads(self) -> bool:
        if not (self._options.all_threads or self._detached):
            return False
        if torch_private.all_threads_config() is None:
            obstacle = "all_threads_unsupported"
        elif self._options.memory and not self._detached:
            # An all-threads profiler records no allocations, on any thread (torch 2.13).
            obstacle = "memory_one_thread"
        elif unfinished_ops.any_may_be_running():
            obstacle = "earlier_op_running"
        else:
            self.notes["memory_not_recorded"] += self._options.memory
            return True
        if self._detached:
            raise RuntimeError(f"This worker can't be recorded. {MESSAGES[obstacle]}")
        self.notes[obstacle] += 1
        return False

    def _collect_meta(self) -> None:
        """Save the devices, settings and rank as they are at the stop. The trace may be built much later."""
        used = self._devices.used
        if self._mps and self._mps.saw_use(self._devices.of_model):
            used.add(MPS_DEVICE)
            self._log.samples = self._mps.samples()
        untimed = self._devices.has_untimed_device
        ops_waited = MPS_DEVICE in used and self._mps is not None and self._mps.ops_wait
        if self._options.sync:
            outcome = "synchronized" if ops_waited else "sync_not_possible" if untimed else "sync_not_needed"
            self.notes[outcome] += 1
        of_memory: dict[str, Any] = {}
        if self._census:
            self._census.end(self._log.stop.time_ns)
            of_memory = {
                "allocatorProperties": allocator_properties(),
                "has_optimizer": self._census.has_optimizer,
            }
        if self._step_calls_ns and "unit_costs" in self.extra_meta:
            self.extra_meta["unit_costs"]["step_ns"] = statistics.median_low(self._step_calls_ns)
        # `torch.get_num_threads()` is per thread, so reread the settings only on the thread that ran `start`.
        on_starter = threading.get_ident() == self._starter
        self._meta = {
            "torch_version": str(torch.__version__),
            "devices": accelerators.describe(used, self.notes),
            "all_threads": self._log.all_threads,
            "mps": MPS_DEVICE in used,
            "sync": ops_waited,
            "settings": run_settings.settings_since(self._settings) if on_starter else self._settings,
            "counters": run_settings.counter_changes(self._counters),
            **{flag: 1 for flag, is_on in self._flags.items() if is_on},
            "cpu_count": usable_cores(),
            "gc_frozen": gc.get_freeze_count() > _MOST_IMMORTALS,
            **({"loader_workers": self._loaders.report(self.notes)} if self._loaders else {}),
            **of_memory,
            **self._weights.meta(),
            **self.extra_meta,
            **run_settings.identity(),
            **self._rank,
            **distributed_info(),
        }
