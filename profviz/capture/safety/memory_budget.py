"""Estimate, while a recording runs, how much memory its stop will need.

torch stores an event in a few bytes, and expands it to kilobytes at the stop. It does not say how many events
it holds. So a thread watches the C heap, which grows by a known amount with each event:

    event          while recording   at the stop
    Python call    24 to 40 B        2.5 KB
    op             200 to 500 B      2.5 to 6 KB

The run's own tensors are on that heap too, and a run that leaks them grows it just as steadily. But the two
differ over short times. The profiler allocates many small blocks, in a steady *trickle*, whenever events
occur. A tensor is allocated all at once, and then the heap stays still while an op fills it. So each reading
includes two *samples* of the growth over a millisecond, and we only count as much of the heap's growth as the
trickle in those samples can explain.

A model on the CPU allocates and frees small tensors so fast that they hide the trickle. In that case we add
up the run's live tensors between steps, and subtract their growth.

A large model's activations can look like the trickle too, for a whole forward pass, and so can its
gradients. So we count only what the events of its autograd nodes take. And since activations are gone when a
step ends, the heap's growth from one step's end to another's corrects the samples in between.
"""

import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from profviz.capture.safety.graph_growth import GraphGrowth, GraphWork
from profviz.capture.safety.heap_meter import heap_meter, tensor_bytes
from profviz.capture.safety.hide_compiler_and_imports import suspensions
from profviz.tables.free_memory import free_bytes

# Stopping the profiler expands its events. These are the bytes that it then needs for each byte that the
# events took while recording: for Python calls, for ops, and for ops with `memory=True`.
_FOR_PYTHON, _FOR_OPS, _FOR_OPS_AND_MEMORY = 120, 18, 28
# The profiler allocates in blocks smaller than _BLOCK_BYTES, at up to 450 MB/s on a fast core. So heap growth
# faster than _STEEPEST_BYTES_PER_S is not the profiler's.
_BLOCK_BYTES, _STEEPEST_BYTES_PER_S = 200e3, 1e9
# When a large tensor's allocation hides the profiler's own, we assume that the profiler allocates at this
# rate. Ops on such large tensors are too slow to make events any faster.
_HIDDEN_BYTES_PER_S = 30e6
# The ops and Python calls behind one autograd node take at most this much. That is believed of a reading in
# which nodes were made at this rate or more.
_NODE_BYTES, _LEAST_NODES_PER_S = 8000, 200
# That covers the node's backward and its weight's update too, so little is added while those run.
_UPDATING_BYTES_PER_S = 5e6
# We estimate the profiler's heap growth from 1 ms samples, and allow 1.5 times that plus 2 standard errors.
_MARGIN, _ERRORS = 1.5, 2
# The memory needed to stop the profiler grows by at most this many bytes a second, as in a pure Python loop.
_FASTEST_NEED_PER_S = 25e9
_POLL_S, _LEAST_POLL_S, _SAMPLE_S = 0.05, 0.004, 0.001
# In plain Python, a reading waits three times for the GIL.
_SLOWEST_READING_S = 0.015
# If the profiled program is waiting for a core, take up to this many heap samples to catch it running.
_TRIES = 12
# Ops release the GIL, but plain Python holds it for 5 ms. So if our 1 ms sleep takes longer than _PYTHON_S,
# the program is running plain Python, whose profiler events grow the heap by up to 400 MB/s.
_PYTHON_S, _PYTHON_BYTES_PER_S = 0.0017, 800e6
# Past this fraction of the memory limit, stop at the end of the current step, so that no step is cut short.
_NEARLY = 0.85
# Summing live tensors takes tens of ms, so repeat it only when memory has grown by this share of the limit.
_COUNT_EVERY = 0.1
# Reading a fragmented heap can take a millisecond, so a step's end does that only after this share.
_SETTLE_EVERY = 0.02
_LIBC = ctypes.PyDLL(None) if sys.platform == "linux" else None


class Sample(NamedTuple):
    change_bytes: int
    cpu_s: float = _SAMPLE_S
    """The profiled program's CPU time during the sample. Unlike wall time, it ignores the machine's load."""
    blocked_s: float = math.inf
    """How long the sampling thread slept or waited for the GIL, not counting its wait for a core."""
    nodes: int = 0
    """The autograd nodes that a large CPU model made during the sample."""

    @property
    def gil_s(self) -> float:
        """An upper bound on how long the program ran while it kept the GIL from the sampling thread."""
        # On a busy machine the sampling thread can miss its turns, but each node's op has released the GIL.
        return min(self.cpu_s, self.blocked_s) / (1 + self.nodes)

    @property
    def is_active(self) -> bool:
        """False if the profiled program was asleep or waiting for a core during this heap sample."""
        return self.change_bytes != 0 or self.cpu_s > _SAMPLE_S / 10

    @property
    def is_all_python(self) -> bool:
        """Whether the program held the GIL for a full switch interval, at plain Python's heap growth rate."""
        most_bytes = _PYTHON_BYTES_PER_S * self.cpu_s
        return self.gil_s >= sys.getswitchinterval() and _BLOCK_BYTES < self.change_bytes < most_bytes


class Reading(NamedTuple):
    cpu_s: float
    """The profiled program's CPU time since the previous reading of the heap."""
    heap_bytes: int
    samples: tuple[Sample, Sample]
    graph: GraphWork = GraphWork()

    @property
    def active_samples(self) -> list[Sample]:
        return [one for one in self.samples if one.is_active]

    @property
    def in_python(self) -> bool:
        """Whether the program was running plain Python. Samples in which it had no CPU time are ignored."""
        active = self.active_samples
        is_trickle = all(0 < one.change_bytes < _PYTHON_BYTES_PER_S * one.cpu_s for one in active)
        return is_trickle and sum(one.gil_s for one in active) > _PYTHON_S * len(active) > 0

    def trickle_per_s(self) -> float | None:
        """The profiler's allocation rate in bytes a second, or None if a tensor was made or freed meanwhile.
        Many small tensors look like the profiler's allocations.
        """
        if self.in_python:
            # A sample in which the GIL was free caught an op, and its growth may be that op's tensors.
            return _growth_per_s([one for one in self.active_samples if one.blocked_s > _PYTHON_S])
        least, most = sorted(one.change_bytes for one in self.samples)
        # The profiler allocates steadily, so a large jump in only one of the two samples must be a tensor.
        is_even = least > -_BLOCK_BYTES and most < max(_BLOCK_BYTES, 4 * least)
        rate = _growth_per_s(self.active_samples)
        return rate if is_even and rate < _STEEPEST_BYTES_PER_S else None


def _growth_per_s(samples: list[Sample]) -> float:
    return sum(one.change_bytes for one in samples) / sum(max(one.cpu_s, _SAMPLE_S) for one in samples)


class Estimate:
    """Estimates from heap readings the memory needed to stop the profiler. It errs on the high side."""

    def __init__(self, heap_bytes: int, has_stacks: bool = True, has_memory: bool = False) -> None:
        self.need_bytes = self._held_bytes = 0.0
        self._has_stacks = has_stacks
        self._for_ops = self._factor = _FOR_OPS_AND_MEMORY if has_memory else _FOR_OPS
        self._for_python = _FOR_PYTHON if has_stacks else self._for_ops
        self._least_bytes, self._program_bytes = heap_bytes, float(heap_bytes)
        self._trickled_bytes = self._variance = 0.0
        self._rate: float | None = None
        self._at_step_end: tuple[int, float, float] | None = None

    def add(self, now: Reading) -> None:
        # If the program was idle during both heap samples, keep the previous allocation rate.
        if now.active_samples:
            self._rate = now.trickle_per_s()
            self._factor = self._for_python if now.in_python else self._for_ops
        trickle_bytes = (_HIDDEN_BYTES_PER_S if self._rate is None else self._rate) * now.cpu_s
        most_bytes = math.inf
        # Without stacks, plain Python makes no events, so the nodes account for all of them.
        if now.graph.nodes > _LEAST_NODES_PER_S * now.cpu_s and not (now.in_python and self._has_stacks):
            most_bytes = _NODE_BYTES * now.graph.nodes
        elif now.graph.is_updating:
            most_bytes = _UPDATING_BYTES_PER_S * now.cpu_s
        # An upper bound has no sampling error to allow for.
        is_sampled, trickle_bytes = self._rate and trickle_bytes < most_bytes, min(trickle_bytes, most_bytes)
        # If the heap is at a new low, the program is freeing older data, such as queued batches. That hides
        # the profiler's growth, so lower the program's share of the heap to match.
        if now.heap_bytes < self._least_bytes:
            trickle_bytes, self._least_bytes = max(trickle_bytes, 0), now.heap_bytes
            self._program_bytes = now.heap_bytes - self._held_bytes - trickle_bytes
        self._trickled_bytes += trickle_bytes
        self._variance += trickle_bytes**2 if is_sampled else 0
        self._hold_explained(now.heap_bytes)

    def end_step(self, heap_bytes: int) -> None:
        """Since the last such call, the profiler can't have taken more than the heap has grown."""
        if self._at_step_end:
            before_bytes, trickled_bytes, variance = self._at_step_end
            if 0 < (grown_bytes := heap_bytes - before_bytes) < self._trickled_bytes - trickled_bytes:
                self._trickled_bytes, self._variance = trickled_bytes + grown_bytes, variance
                self._hold_explained(heap_bytes)
        self._at_step_end = (heap_bytes, self._trickled_bytes, self._variance)

    def _hold_explained(self, heap_bytes: int) -> None:
        explained_bytes = _MARGIN * self._trickled_bytes + _ERRORS * self._variance**0.5
        self._hold(max(min(heap_bytes - self._program_bytes, explained_bytes), 0))

    def discount(self, kept_bytes: int, heap_bytes: int) -> None:
        """The program's tensors grew by `kept_bytes`, so don't blame that heap growth on the profiler."""
        self._program_bytes += kept_bytes
        self._hold(max(min(heap_bytes - self._program_bytes, self._held_bytes), 0))
        # Raise the heap's low-water mark, so that freeing these tensors later does not lower the estimate.
        self._least_bytes = max(
            self._least_bytes, min(heap_bytes, round(self._program_bytes + self._held_bytes))
        )

    def _hold(self, held_bytes: float) -> None:
        if held_bytes >= self._held_bytes:
            self.need_bytes += (held_bytes - self._held_bytes) * self._factor
        else:
            # We had overestimated the profiler's share of the heap (say, by activations), so scale down.
            self.need_bytes *= held_bytes / self._held_bytes
        self._held_bytes = held_bytes


def safe_pause_s(left_bytes: float, need_per_s: float, reading_s: float, in_python: bool) -> float | None:
    """How long the watching thread may sleep, or None if the recording must stop now.

    `need_per_s` is how fast the estimate has just grown, and `reading_s` how long the program runs on
    during a reading.
    """
    # Keep enough for the soonest next reading, or for three in plain Python, where stopping the profiler has
    # to wait for the GIL too.
    spare_bytes = left_bytes - need_per_s * (_LEAST_POLL_S + reading_s) * (3 if in_python else 1)
    # Wake up before even the fastest Python loop could use up what is spare.
    return max(spare_bytes / _FASTEST_NEED_PER_S / 2, _LEAST_POLL_S) if spare_bytes > 0 else None


class MemoryBudget:
    """Calls `on_exhausted` from a background thread when stopping the profiler would soon need more memory
    than `limit`. A `limit` of at most 1 is a fraction of the free memory, and a larger one is bytes.

    Create it after the profiler has started. The start takes a megabyte of heap, which would pass for events.
    """

    def __init__(
        self,
        limit: float,
        has_stacks: bool,
        has_memory: bool,
        on_exhausted: Callable[[], None],
        graph: GraphGrowth,
    ) -> None:
        self._graph, self._settled_at_bytes = graph, 0.0
        self._limit, self._on_exhausted = limit, on_exhausted
        self._ended, self._heap_bytes = threading.Event(), heap_meter()
        self._limit_bytes = self._limit_now()
        self._thread = threading.Thread(target=self._watch, name="profviz budget", daemon=True)
        self._clocks, self._estimating = (_traced_seconds(), time.process_time()), threading.Lock()
        self._tensor_bytes: int | None = None
        self._counted_at_bytes = 0.0
        # This comes last, since the calls above make the profiler allocate too.
        self._estimate = Estimate(self._heap_bytes(), has_stacks, has_memory)

    @property
    def need_bytes(self) -> float:
        return self._estimate.need_bytes

    @property
    def is_nearly_exhausted(self) -> bool:
        return self.need_bytes >= _NEARLY * self._limit_bytes

    def end_step(self) -> bool:
        """Correct the estimate, now that no activations are alive. Return True if that took any time."""
        is_due = self.need_bytes >= self._settled_at_bytes + _SETTLE_EVERY * self._limit_bytes
        if is_due:
            with self._estimating:
                self._estimate.end_step(self._heap_bytes())
                self._settled_at_bytes = self.need_bytes
        return self._count_tensors_if_due() or is_due

    def _count_tensors_if_due(self) -> bool:
        if self.need_bytes < self._counted_at_bytes + _COUNT_EVERY * self._limit_bytes:
            return False
        before, self._tensor_bytes = self._tensor_bytes, tensor_bytes()
        with self._estimating:
            if before is not None:
                self._estimate.discount(self._tensor_bytes - before, self._heap_bytes())
            self._counted_at_bytes = self.need_bytes
        return True

    def start(self) -> None:
        self._thread.start()

    def end(self) -> None:
        self._ended.set()

    def _limit_now(self) -> float:
        return self._limit * free_bytes() if self._limit <= 1 else self._limit

    def _watch(self) -> None:
        sys.setprofile(None)
        # A reading stops the program for up to a millisecond, which would double a tiny step. So the first
        # one, too, comes no sooner than it must.
        safe_s = safe_pause_s(self._limit_bytes, _FASTEST_NEED_PER_S, _SLOWEST_READING_S, True)
        pause_s = min(_POLL_S, safe_s or _SAMPLE_S)
        read_at_s, limit_at_s = time.monotonic(), time.monotonic() + 1
        while not self._ended.wait(pause_s):
            began_s, before_bytes = time.thread_time(), self.need_bytes
            reading = self._read()
            with self._estimating:
                self._estimate.add(reading)
            # Measuring a fragmented heap takes long and holds the GIL, so the program stands still then.
            own_s, before_s, read_at_s = time.thread_time() - began_s, read_at_s, time.monotonic()
            ran_s = max(read_at_s - before_s - own_s, pause_s)
            # The program may use up memory itself, so recheck the free memory once a second. Not during plain
            # Python, though: the check releases the GIL, and the program could add gigabytes meanwhile.
            if read_at_s > limit_at_s and not reading.in_python:
                self._limit_bytes, limit_at_s = self._limit_now(), read_at_s + 1
            left_bytes, grown_bytes = self._limit_bytes - self.need_bytes, self.need_bytes - before_bytes
            need_per_s, reading_s = max(grown_bytes, 0) / ran_s, ran_s - pause_s
            if (safe_s := safe_pause_s(left_bytes, need_per_s, reading_s, reading.in_python)) is None:
                if not self._ended.is_set():
                    self._on_exhausted()
                return
            # Where it is safe, sleep long enough that measuring costs the run no more than a percent.
            pause_s = min(max(_POLL_S, 100 * own_s), safe_s)

    def _read(self) -> Reading:
        self._last_bytes = self._heap_bytes()
        for _ in range(_TRIES):
            if (first := self._sample()).is_active:
                break
        # Near the memory limit, skip the second heap sample: plain Python could add hundreds of MB during it.
        is_urgent = self._limit_bytes - self.need_bytes < _FASTEST_NEED_PER_S * _POLL_S
        samples = first, first if is_urgent and first.is_all_python else self._sample()
        before, self._clocks = self._clocks, (_traced_seconds(), _program_cpu_seconds())
        cpu_s = min(now_s - then_s for now_s, then_s in zip(self._clocks, before, strict=True))
        return Reading(cpu_s, self._last_bytes, samples, self._graph.read())

    def _sample(self) -> Sample:
        before_bytes, began_s, worked_s = self._last_bytes, time.perf_counter(), _program_cpu_seconds()
        queued_s, nodes = _run_queue_seconds(), self._graph.latest
        time.sleep(_SAMPLE_S)
        wall_s = time.perf_counter() - began_s
        cpu_s = min(wall_s, _program_cpu_seconds() - worked_s)
        blocked_s = wall_s - (_run_queue_seconds() - queued_s)
        self._last_bytes = self._heap_bytes()
        # Imports and torch.compile allocate a lot but make few events, so report no growth while they run.
        change_bytes = 0 if suspensions.depth else self._last_bytes - before_bytes
        return Sample(change_bytes, cpu_s, blocked_s, max(0, self._graph.latest - nodes))


def _traced_seconds() -> float:
    return time.perf_counter() - suspensions.seconds()


def _program_cpu_seconds() -> float:
    """The CPU time of all threads except the calling one."""
    return time.process_time() - time.thread_time()


def _run_queue_seconds() -> float:
    """This thread's total wait for a CPU core, which we must not mistake for waiting for the GIL."""
    # Only Linux reports this. Read it through a PyDLL, which keeps the GIL, unlike Python's `open`.
    if _LIBC is None or (file := _LIBC.open(b"/proc/thread-self/schedstat", os.O_RDONLY | os.O_CLOEXEC)) < 0:
        return 0.0
    text = ctypes.create_string_buffer(96)
    _LIBC.read(file, text, len(text) - 1)
    _LIBC.close(file)
    return int(text.value.split()[1]) / 1e9
