"""Read a distributed job: a small summary (`Digest`) of each rank's file, and full traces on demand."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import TypeVar
from uuid import uuid4

from profviz.arrays.blocks import usable_cores
from profviz.loading.rank_files import RankSource, rank_files
from profviz.loading.sources import read_source
from profviz.queries.ranks.job import JobTables
from profviz.queries.ranks.rank_summary import Digest, digest
from profviz.readers.files.locations import json_bytes
from profviz.readers.files.process_pool import SpawnedPool, may_start_processes
from profviz.readers.files.progress import progress_bar
from profviz.tables.errors import TraceError
from profviz.tables.filter_and_merge import join, narrow, rename_worker
from profviz.tables.model import Tables

# With less JSON than this, reading in one process is faster than starting others, which each import pandas.
_WORTH_PROCESSES_BYTES = 150_000_000
# However short a file is, its analysis takes as long as reading this much does.
_BYTES_OF_A_FILE = 6_000_000
# Each pool worker holds a whole trace in memory, so more workers than this could exhaust the memory.
_MAX_WORKERS = 8
_PROGRESS_AFTER_S = 1.0
_Item = TypeVar("_Item")
_DigestsOrError = list[Digest] | str
_OpenExecutor = Callable[[], AbstractContextManager[Executor]]


def digest_file(path: str, attempt: str = "") -> _DigestsOrError:
    """Return a small summary of each rank in a trace file, or an error message. This runs on a pool worker.

    `attempt` is a unique token. Without it, Dask would return the cached result of an earlier call.
    """
    try:
        tables = read_source(path, strict=False, progress=False).tables
    except TraceError as error:
        return str(error)
    except OSError as error:
        return f"{path}: {error.strerror or error}."
    if len(tables) == 0 and not tables.has_only_memory:
        return f"{path} has no events."
    workers = tables.texts("worker")
    if len(workers) <= 1:
        return [digest(tables, path)]
    if not all(map(str.isdecimal, workers)):
        return f"{path} holds {len(workers)} workers, and not one rank. Open it with pv.load."
    # The file's warning counts (`notes`) cover all its ranks. Give them to one rank, so they count once.
    parts = [tables, *[replace(tables, notes=Counter())] * (len(workers) - 1)]
    return [digest(one_worker(part, name), path, name) for part, name in zip(parts, workers, strict=True)]


def one_worker(tables: Tables, worker: str) -> Tables:
    return narrow(tables, tables.where("worker", worker.__eq__))


def digest_files(paths: list[str], executor: Executor | None, progress: bool) -> list[_DigestsOrError]:
    if executor is not None:
        return _on_workers(paths, lambda: nullcontext(executor), progress)
    workers = min(len(paths), usable_cores(), _MAX_WORKERS)
    if workers > 1 and any("://" in path for path in paths):
        # Read URLs on threads: a new process would lack this one's fsspec file systems and logins.
        return _on_workers(paths, lambda: ThreadPoolExecutor(workers), progress)
    work_bytes = sum(map(json_bytes, paths)) + _BYTES_OF_A_FILE * len(paths)
    if workers == 1 or work_bytes < _WORTH_PROCESSES_BYTES or not may_start_processes():
        return [digest_file(path) for path in _bar(paths, len(paths), progress)]
    return _on_workers(paths, lambda: SpawnedPool(workers), progress)


def _on_workers(paths: list[str], executors: _OpenExecutor, progress: bool) -> list[_DigestsOrError]:
    """Read the files on a pool. A worker that dies fails all pending files, so retry each of those alone."""
    found = _attempt(paths, executors, progress)
    for path in [path for path in paths if path not in found]:
        if _is_broken(executors):
            found[path] = (
                f"{path} was not read: one of the executor's workers died, and it takes no more work."
            )
        else:
            died = f"{path}: its worker died, most likely for lack of memory."
            found |= _attempt([path], executors, progress=False) or {path: died}
    return [found[path] for path in paths]


def _is_broken(executors: _OpenExecutor) -> bool:
    with executors() as executor:
        try:
            executor.submit(int)
        except BrokenExecutor:
            return True
    return False


def _attempt(paths: list[str], executors: _OpenExecutor, progress: bool) -> dict[str, _DigestsOrError]:
    found, futures = {}, dict[Future[_DigestsOrError], str]()
    with executors() as executor:
        try:
            with suppress(BrokenExecutor):
                for path in paths:
                    futures[executor.submit(digest_file, path, uuid4().hex)] = path
            for future in _bar(as_completed(futures), len(paths), progress):
                error = future.exception()
                if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":
                    found[futures[future]] = future.result()
        finally:
            for future in futures:
                future.cancel()
    return found


def _bar(items: Iterable[_Item], total: int, progress: bool) -> Iterable[_Item]:
    if progress:
        items = progress_bar(items, desc="ranks", total=total, unit="file", delay=_PROGRESS_AFTER_S)
    return items


def read_job(source: RankSource, executor: Executor | None, max_skew_s: float, progress: bool) -> JobTables:
    results = digest_files(rank_files(source), executor, progress)
    digests = [one for read in results if not isinstance(read, str) for one in read]
    failures = [one for one in results if isinstance(one, str)]
    if not digests:
        raise TraceError(f"No rank could be read. {' '.join(failures[:3])}")
    return JobTables(digests, failures, max_skew_s)


def read_rank(job: JobTables, rank: int) -> Tables:
    """Read one rank's full trace again from its files, since a job keeps only a summary of each."""
    cycles = []
    for known in job.cycles[rank]:
        tables = read_source(known.path, strict=False, progress=True).tables
        tables = tables if known.worker is None else one_worker(tables, known.worker)
        if (len(tables), tables.meta["origin_ns"]) != (known.events, known.origin_ns):
            raise TraceError(f"{known.path} has changed since the job was loaded. Call pv.load_ranks again.")
        cycles.append(rename_worker(tables, str(rank)))
    return cycles[0] if len(cycles) == 1 else join(cycles)
