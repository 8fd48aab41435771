"""Run the compiled scanner on the chunks of a large file, in threads."""

import math
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Generic, TypeVar

from profviz.arrays.blocks import usable_cores
from profviz.arrays.compiling import on_compiling, outside_main_thread
from profviz.readers.chrome.event_batch import EventBatch
from profviz.readers.files.collector import collector_paused
from profviz.readers.files.progress import Stages
from profviz.readers.files.stream import ByteStream

# msgspec reads this much in about the time that it takes to load numba and the scanner.
MIN_SCANNED_BYTES = 60_000_000
_MIN_BYTES_ONCE_LOADED = 16_000_000
# The calling thread decompresses the file and cuts the chunks, and can't feed more threads than this.
_MAX_THREADS = 8
_Result = TypeVar("_Result")
_SCANNER = "profviz.readers.chrome.scanned_events"


class ScanPool(Generic[_Result]):
    def __init__(self, stream: ByteStream, read: Callable[[EventBatch], _Result]) -> None:
        """`read` is called in a thread, with the records of each chunk."""
        self._stream, self._read = stream, read
        self._count = min(usable_cores(), _MAX_THREADS)
        self._pool: ThreadPoolExecutor | None = None
        self.max_pending = 2 * self._count
        """How many chunks may be waiting for their results."""

    def is_ready(self) -> bool:
        """Start the threads, once the rest of the file is known to be long enough."""
        if self._pool is None:
            if not self._is_worth_it():
                return False
            stages = Stages("Loading", is_shown=self._stream.shows_progress)
            with (
                stages,
                collector_paused(),
                on_compiling(lambda: stages.begin("compiling the scanner", is_long=True)),
            ):
                outside_main_thread(lambda: import_module(_SCANNER))
            self._pool = ThreadPoolExecutor(self._count, "profviz")
        return True

    def _is_worth_it(self) -> bool:
        done = self._stream.read_bytes
        # A stream of unknown length is assumed to be half read.
        rest = (self._stream.expected_bytes() or 2 * done) - done
        return rest >= min(MIN_SCANNED_BYTES, _MIN_BYTES_ONCE_LOADED if _SCANNER in sys.modules else math.inf)

    def submit(self, chunk: memoryview) -> Future[_Result | None]:
        """The result is None for a chunk that is left to the reader that repairs."""
        assert self._pool is not None
        return self._pool.submit(self._scan, chunk)

    def _scan(self, chunk: memoryview) -> _Result | None:
        batch = import_module(_SCANNER).scanned(chunk)
        return None if batch is None else self._read(batch)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
