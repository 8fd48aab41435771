"""Read the files of a job, here or on an executor."""

import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import TypeVar

from profviz.analysis.ranks.digest import Digest, digest
from profviz.api.sources import read_source
from profviz.readers.files.progress import progress_bar
from profviz.tables.combine import narrow
from profviz.tables.errors import TraceError
from profviz.tables.model import Tables

# An estimate of how much JSON it takes to repay starting processes, each of which imports pandas.
_WORTH_PROCESSES_BYTES = 150_000_000
_COMPRESSION = 12
# Each worker holds one whole trace.
_MOST_WORKERS = 8
_PROGRESS_AFTER_S = 1.0
_Item = TypeVar("_Item")
_Read = list[Digest] | str


def digest_file(path: str) -> _Read:
    """Runs on a worker. Gives the digest of each rank in the file, or the reason why there is none."""
    try:
        tables = read_source(path, strict=False, progress=False).tables
    except TraceError as error:
        return str(error)
    except OSError as error:
        return f"{path}: {error.strerror or error}."
    if len(tables) == 0:
        return f"{path} has no events."
    workers = tables.texts("worker")
    if len(workers) == 1:
        return [digest(tables, path)]
    if not all(map(str.isdecimal, workers)):
        return f"{path} holds {len(workers)} workers, and not one rank. Open it with pv.load."
    # The file's notes are of all its ranks together, so only the first carries them.
    return [
        digest(
            one_worker(tables if worker == workers[0] else replace(tables, notes=Counter()), worker),
            path,
            worker,
        )
        for worker in workers
    ]


def one_worker(tables: Tables, worker: str) -> Tables:
    return narrow(tables, tables.where("worker", worker.__eq__))


def digest_files(paths: list[str], executor: Executor | None, progress: bool) -> list[_Read]:
    def bar(items: Iterable[_Item]) -> Iterable[_Item]:
        if not progress:
            return items
        shown: Iterable[_Item] = progress_bar(
            items, desc="ranks", total=len(paths), unit="file", delay=_PROGRESS_AFTER_S
        )
        return shown

    def gather(futures: list[Future[_Read]]) -> list[_Read]:
        try:
            for done in bar(as_completed(futures)):
                done.result()
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    if executor is not None:
        return gather([executor.submit(digest_file, path) for path in paths])
    workers = min(len(paths), _cores(), _MOST_WORKERS)
    if workers > 1 and any("://" in path for path in paths):
        # A new process would lack the file systems and logins that were set up in this one.
        with ThreadPoolExecutor(workers) as threads:
            return gather([threads.submit(digest_file, path) for path in paths])
    if (
        workers == 1
        or _json_bytes(paths) < _WORTH_PROCESSES_BYTES
        or multiprocessing.current_process().daemon
    ):
        return [digest_file(path) for path in bar(paths)]
    # Forking is unsafe in a process with threads, as every notebook's kernel is.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as processes:
        with _script_hidden():
            futures = [processes.submit(digest_file, path) for path in paths]
        try:
            return gather(futures)
        except BrokenProcessPool as error:
            raise RuntimeError(
                "A process that was reading ranks died, most likely for lack of memory. To read one file at "
                "a time, pass executor=concurrent.futures.ThreadPoolExecutor(1)."
            ) from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _json_bytes(paths: list[str]) -> int:
    """A guess from the files' sizes. A `.profviz` file needs no parsing, so it counts as it is."""
    return sum(
        os.path.getsize(path) * (1 if path.endswith((".json", ".profviz")) else _COMPRESSION)
        for path in paths
        if os.path.isfile(path)
    )


@contextmanager
def _script_hidden() -> Iterator[None]:
    """A spawned process first runs its parent's script again, which needs a guard that few scripts have."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
