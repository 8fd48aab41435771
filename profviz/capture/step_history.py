"""Time every step that `run.step()` sees, whether or not the profiler runs. That takes microseconds."""

import os
import sys
import threading
import time
import weakref
from array import array
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from profviz.capture.gc_timer import GcTimer
from profviz.capture.gpu_step_timer import GpuStepTimer
from profviz.readers.live.recorder_log import Timestamp
from profviz.tables.schema import HISTORY_COLUMNS, STAGES

if sys.platform == "linux":
    import resource

# Reading the memory costs more than all the clocks, so shorter steps share a reading.
_MEMORY_PERIOD_NS = 10_000_000
_WIDTH = len(HISTORY_COLUMNS)
_WALL, _DESCHEDULED = (list(HISTORY_COLUMNS).index(name) for name in ("wall_ns", "descheduled_ns"))


class _Reading(NamedTuple):
    time_ns: int
    descheduled_ns: int | None
    cpu_ns: int
    page_faults: int | None
    system_ns: int | None


class _ThreadClock:
    """The calling thread's CPU time, and on Linux its time waiting for a core and its page faults."""

    def __init__(self) -> None:
        self.thread, self._file = threading.get_ident(), -1
        with suppress(OSError):
            self._file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        self.close = weakref.finalize(self, os.close, self._file) if self._file >= 0 else lambda: None

    def read(self, *, ends_step: bool) -> _Reading:
        """A thread often loses its core as a system call returns. So the time and the waits are read
        together, on the step's side of the other calls.
        """
        if ends_step:
            times, usage = self._time_and_waits(), self._usage()
        else:
            usage, times = self._usage(), self._time_and_waits()
        return _Reading._make(times + usage)

    def _time_and_waits(self) -> tuple[int, int | None]:
        return time.perf_counter_ns(), self.waits_ns()

    def waits_ns(self) -> int | None:
        return int(os.pread(self._file, 96, 0).split()[1]) if self._file >= 0 else None

    def _usage(self) -> tuple[int, int | None, int | None]:
        if sys.platform != "linux":
            return time.thread_time_ns(), None, None
        usage = resource.getrusage(resource.RUSAGE_THREAD)
        return time.thread_time_ns(), usage.ru_minflt, round(usage.ru_stime * 1e9)


class StepHistory:
    """Call `begin` when a step begins, unless `end` has just ended the one before, and at last `close`."""

    def __init__(self) -> None:
        self._rows, self._process = array("q"), psutil.Process()
        self._gc, self._gpu, self._clock = GcTimer(), GpuStepTimer(), _ThreadClock()
        self._began, self.opening_wait_ns = self._clock.read(ends_step=False), 0
        self._bytes, self._memory_due_ns, self.is_open = -1, 0, True
        self.collections: list[tuple[Timestamp, Timestamp]] = []
        """The garbage collections in the step that ended last."""

    def __len__(self) -> int:
        return len(self._rows) // _WIDTH

    def begin(self, is_capturing: bool) -> None:
        """Start the step's clocks anew, so that the time to start or stop the profiler is in no step."""
        self._gc.drain()
        (self._gpu.skip if is_capturing else self._gpu.begin)()
        self._start_clocks()

    def end(self, step: int, items: int | None, stage: str | None, is_plain: bool, is_capturing: bool) -> int:
        """End a step, and return the time. `step` is its number in the trace, or -1 if it is not in it."""
        is_same_thread = self._clock.thread == threading.get_ident()
        ended, self.collections = self._read_clocks(ends_step=True), self._gc.drain()
        descheduled_ns, cpu_ns, page_faults, system_ns = (
            now - then if is_same_thread and now is not None and then is not None else -1
            for now, then in zip(ended[1:], self._began[1:], strict=True)
        )
        gc_ns = sum(stop.time_ns - start.time_ns for start, stop in self.collections)
        costs = (ended.time_ns - self._began.time_ns, cpu_ns, descheduled_ns, page_faults, system_ns, gc_ns)
        if ended.time_ns >= self._memory_due_ns:
            self._bytes, self._memory_due_ns = self._memory_bytes(), ended.time_ns + _MEMORY_PERIOD_NS
        sizes = (self._bytes, -1 if items is None else min(items, 2**62))
        kinds = (STAGES.index(stage) if stage else -1, is_plain)
        self._rows.extend((len(self), step, *costs, *sizes, *kinds, self.opening_wait_ns))
        if is_capturing:
            self._gpu.skip()
        else:
            self._gpu.end(len(self) - 1)
            self._read_gpu()
        if step < 0:
            self._start_clocks()
        else:
            # This call is part of the next step in the trace, and so is any wait for a core during it. Such a
            # wait is common: asking for the CPU time makes Linux check whether the thread's turn is over.
            self._began = ended
            self.opening_wait_ns = (self._clock.waits_ns() or 0) - (ended.descheduled_ns or 0)
        return ended.time_ns

    def unread_collections(self) -> list[tuple[Timestamp, Timestamp]]:
        """The garbage collections since the last step's end."""
        return self._gc.drain()

    def latest_ns(self, count: int) -> list[int]:
        """The times of the last `count` steps that are done, less what they waited for a core."""
        stop = len(self) - len(self._gpu.unfinished)
        rows = (self._rows[at * _WIDTH : (at + 1) * _WIDTH] for at in range(max(0, stop - count), stop))
        return [row[_WALL] - max(0, row[_DESCHEDULED]) for row in rows]

    def frame(self, is_capturing: bool) -> pd.DataFrame:
        if not is_capturing:
            self._read_gpu()
        # Copy the array first: another thread's `end` can't extend it while NumPy is reading it.
        rows = np.array(self._rows[:], dtype=np.int64).reshape(-1, _WIDTH)
        # The host's time for a step that the GPU has not finished is only the time to queue it.
        rows[[number for number in self._gpu.unfinished if number < len(rows)], _WALL] = -1
        return pd.DataFrame(rows, columns=list(HISTORY_COLUMNS))

    def close(self) -> None:
        self.is_open = False
        self._gc.close()
        self._clock.close()

    def _start_clocks(self) -> None:
        self._began, self.opening_wait_ns = self._read_clocks(ends_step=False), 0

    def _read_clocks(self, *, ends_step: bool) -> _Reading:
        if self._clock.thread != threading.get_ident():
            self._clock = _ThreadClock()
        return self._clock.read(ends_step=ends_step)

    def _read_gpu(self) -> None:
        for number, ns in self._gpu.finished():
            self._rows[number * _WIDTH + _WALL] = ns

    def _memory_bytes(self) -> int:
        """The memory in tensors on the current GPU, or without one the process's resident memory."""
        if backend := self._gpu.backend:
            # A pluggable allocator, such as RMM's, keeps no statistics.
            with suppress(Exception):
                return int(backend.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"])
            return -1
        return int(self._process.memory_info().rss)
