"""Estimate, while a recording runs, how much memory its stop will need.

torch keeps an event in a few bytes, and makes kilobytes of it at the stop. It does not tell how many it has.
So a thread watches the C heap, which grows by a known amount with each event:

    event          while recording   at the stop
    Python call    24 to 40 B        2.5 KB
    op             300 to 500 B      4.5 KB

The run's own tensors lie in that heap too. They come and go in jumps that are too large for the profiler.
"""

import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from profviz.capture.safety.heap import heap_meter
from profviz.capture.safety.untraced import suspensions
from profviz.tables.free_memory import free_bytes

# What the stop needs for each byte by which the heap grew, from the table above.
_FOR_PYTHON, _FOR_OPS = 120, 18
# How fast the profiler fills the heap. On a Xeon that is 20 to 35 MB a second in training, and 60 to 190 in
# a loop of nothing but calls.
_USUAL_BYTES_PER_S, _FASTEST_BYTES_PER_S = 50e6, 200e6
_POLL_S, _LEAST_POLL_S, _GLANCE_S = 0.05, 0.01, 0.001
# An op lets go of the GIL, so another thread gets it at once. Plain Python holds it for milliseconds.
_GIL_WAIT_S = 0.0004
# From this share of the limit on, the recording ends with the next step, so that no step is cut.
_NEARLY = 0.85


class Reading(NamedTuple):
    span_s: float
    """For how long events could have been made since the reading before."""
    heap_bytes: int
    in_python: bool = False
    """Python was running, and no op."""
    is_moving: bool = False
    """The recording's thread was not waiting for one long call."""


class Estimate:
    """It errs on the high side: what may be the profiler's counts as the profiler's."""

    def __init__(self, heap_bytes: int) -> None:
        self.need_bytes = self._held_bytes = 0.0
        self._last_bytes = self._least_bytes = heap_bytes
        self._runs_own_bytes = float(heap_bytes)

    def add(self, now: Reading) -> None:
        change, self._last_bytes = now.heap_bytes - self._last_bytes, now.heap_bytes
        # The run is freeing what it had before the recording, such as a queue of batches.
        is_draining = now.heap_bytes < self._least_bytes
        if abs(change) <= now.span_s * _FASTEST_BYTES_PER_S and not is_draining:
            growth: float = max(change, 0)
        else:
            # That, or a jump, hides what the profiler took. During one long call it took next to nothing.
            growth = now.span_s * _USUAL_BYTES_PER_S if now.is_moving else 0
        self._held_bytes += growth
        self.need_bytes += growth * (_FOR_PYTHON if now.in_python else _FOR_OPS)
        if is_draining:
            self._least_bytes, self._runs_own_bytes = now.heap_bytes, now.heap_bytes - self._held_bytes
        # Once a step's activations are freed, the heap shows how much of its growth they were.
        elif (total := now.heap_bytes - self._runs_own_bytes) < self._held_bytes:
            self.need_bytes *= total / self._held_bytes
            self._held_bytes = total


class Budget:
    """Calls `when_spent` from a thread of its own. `limit` is a share of the free memory, or bytes."""

    def __init__(self, limit: float, has_stacks: bool, when_spent: Callable[[], None]) -> None:
        self._limit, self._has_stacks, self._when_spent = limit, has_stacks, when_spent
        self._recorded, self._ended = threading.get_ident(), threading.Event()
        self._heap_bytes = heap_meter()
        self._estimate = Estimate(self._heap_bytes())
        self._thread = threading.Thread(target=self._watch, name="profviz budget", daemon=True)
        self._untraced_s, self.is_nearly_spent = suspensions.seconds(), False

    @property
    def need_bytes(self) -> float:
        return self._estimate.need_bytes

    def start(self) -> None:
        self._thread.start()

    def end(self) -> None:
        self._ended.set()

    def _watch(self) -> None:
        sys.setprofile(None)
        pause_s, limit_bytes, limit_at_s = _LEAST_POLL_S, self._limit, 0.0
        while not self._ended.wait(pause_s):
            began_s, before_bytes = time.thread_time(), self.need_bytes
            self._estimate.add(self._read(pause_s))
            # Measuring a fragmented heap takes longer, and must not cost the run more than a percent.
            pause_s = max(_POLL_S, 100 * (time.thread_time() - began_s))
            # The run may fill the memory itself, so what is free is asked again now and then.
            if self._limit <= 1 and time.monotonic() > limit_at_s:
                limit_bytes, limit_at_s = self._limit * free_bytes(), time.monotonic() + 1
            self.is_nearly_spent = self.need_bytes >= _NEARLY * limit_bytes
            room_bytes = limit_bytes - self.need_bytes
            # As much again may come before the next look.
            if room_bytes <= max(self.need_bytes - before_bytes, 0) and not self._ended.is_set():
                self._when_spent()
                return
            # Look again before the quickest of loops could fill the room.
            pause_s = max(min(pause_s, room_bytes / (_FASTEST_BYTES_PER_S * _FOR_PYTHON)), _LEAST_POLL_S)

    def _read(self, paused_s: float) -> Reading:
        """A longer wait than the pause means one call that holds the GIL, such as json.load: no events."""
        place, began_s = self._place(), time.perf_counter()
        time.sleep(_GLANCE_S)
        in_python = self._has_stacks and time.perf_counter() - began_s > _GLANCE_S + _GIL_WAIT_S
        span_s = paused_s + _GLANCE_S + (2 * sys.getswitchinterval() if in_python else 0)
        # Imports and the compiler fill the heap with things of their own, and make few events.
        before_s, self._untraced_s = self._untraced_s, suspensions.seconds()
        if self._untraced_s - before_s > span_s / 4:
            span_s = 0
        return Reading(span_s, self._heap_bytes(), in_python, self._place() != place)

    def _place(self) -> tuple[int, int] | None:
        frame = sys._current_frames().get(self._recorded)
        return None if frame is None else (id(frame.f_code), frame.f_lasti)
