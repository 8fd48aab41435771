"""One recording of this process and of the RPC workers that it names."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from profviz.capture.rpc.local_worker import LocalWorker
from profviz.capture.rpc.remote_workers import RemoteWorkers
from profviz.capture.session import Options
from profviz.derive.cuda_graphs.replays import with_replays
from profviz.derive.linking.rpc_workers import join_workers
from profviz.derive.pipeline import derive
from profviz.queries.rpc import with_rpc_notes
from profviz.readers.files.progress import Stages
from profviz.tables.model import Tables
from profviz.tables.redaction.excerpts import excerpted


class WorkerGroup:
    """Records this process and any remote RPC workers. Any thread may call `step` and `session.halt`."""

    def __init__(self, options: Options, model: Any, workers: Sequence[str]) -> None:
        self._options, token = options, uuid.uuid4().hex
        self._remote, self._local = RemoteWorkers(workers, token), LocalWorker(options, model, token)
        self._local.on_drained = self._remote.request_stop
        self._local.calls.before_shutdown = self._collect_early
        self.session = self._local.session

    def start_workers(self) -> None:
        """Start the remote profilers. Call `session.prepare` first, which fails if a profiler is running."""
        self._local.calls.recorded = self._remote.start(self._options)

    def step(self, items: int | None, stage: str | None, end_ns: int | None, waited_ns: int) -> bool:
        self._local.spans.step += 1
        return self.session.step(items, stage, end_ns, waited_ns)

    def abandon(self) -> None:
        """Stop the local and remote profilers of a recording that ended before it had fully started."""
        try:
            self.session.halt()
        finally:
            self._remote.collect()

    def tables(self, stages: Stages) -> Tables:
        """Merge the events of all workers into one finished trace. Call this after `session.halt`."""
        try:
            own = self._local.read(stages)
        except Exception:
            self._remote.collect()
            raise
        if self._local.calls.recorded:
            stages.begin("waiting for the workers")
        joined = join_workers(own, self._remote.collect())
        stages.begin(f"linking {len(joined):,} events")
        tables = excerpted(with_replays(derive(joined)))
        if lost := self._remote.lost:
            meta = tables.meta | {"lost_workers": lost}
            tables = replace(tables, meta=meta).with_notes(worker_lost=len(lost))
        return with_rpc_notes(tables, {*tables.texts("worker"), *self._local.calls.recorded, *lost})

    def _collect_early(self) -> None:
        """Fetch the workers' events before `rpc.shutdown()`, after which they can't be reached."""
        if self._local.calls.recorded:
            self._local.wait()
            self._remote.collect()
