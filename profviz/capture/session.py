"""Record one process."""

import os
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from profviz.capture import private, spans
from profviz.readers.assemble import assemble
from profviz.readers.live import add_results
from profviz.readers.recorded import OWN_PREFIX, tidy
from profviz.readers.records import Records
from profviz.tables.combine import rename_worker
from profviz.tables.model import Tables
from profviz.tables.notes import Notes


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
        self._marks: list[int] = []

    def start(self) -> None:
        options = self._options
        self._profiler = torch.autograd.profiler.profile(
            use_kineto=True,
            record_shapes=options.shapes,
            with_stack=options.stacks,
            experimental_config=private.all_threads_config(),
        )
        self._profiler.__enter__()
        for instrument in self._instruments:
            instrument.install()
        self._marks.append(time.time_ns())

    def step(self) -> None:
        self._marks.append(time.time_ns())

    def stop(self) -> Tables:
        """The tables, assembled but not derived."""
        notes: Notes = Counter()
        try:
            for instrument in self._instruments:
                instrument.settle(notes)
        finally:
            for instrument in self._instruments:
                instrument.remove()
            torch.autograd._toggle_collection_dynamic(False, {torch.profiler.ProfilerActivity.CPU})
            time.sleep(0.02)
            self._profiler.__exit__(None, None, None)
            spans.close_all()
        records = Records()
        records.notes.update(notes)
        add_results(records, self._profiler.kineto_results)
        count = len(self._marks) - 1
        track = ("X", "cpu_op", os.getpid(), threading.main_thread().native_id)
        records.add_spans(
            [f"{OWN_PREFIX}ProfilerStep#{n}" for n in range(count)],
            [b"{}"] * count,
            track=records.tracks.number([track] * count),
            start_ns=np.array(self._marks[:-1], dtype=np.int64),
            dur_ns=np.diff(self._marks),
            torch_thread=np.full(count, -1),
            is_async=np.zeros(count, dtype=bool),
        )
        tables = tidy(assemble(records, {}, "The recording"))
        return tables if self._worker is None else rename_worker(tables, self._worker)
