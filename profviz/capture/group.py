"""One recording of this process and of the RPC workers that it names."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from profviz.analysis.derive.pipeline import derive
from profviz.analysis.linking.workers import join_workers
from profviz.analysis.rpc import with_rpc_notes
from profviz.capture.profiler import refuse_if_profiling
from profviz.capture.rpc.fleet import Fleet
from profviz.capture.rpc.local import Process
from profviz.capture.session import Options
from profviz.tables.model import Tables


class Group:
    """`step` and `stop` may come from any thread, also from inside a request or a callback."""

    def __init__(self, options: Options, model: Any = None, workers: Sequence[str] = ()) -> None:
        self._options, self._model, self._token = options, model, uuid.uuid4().hex
        self._fleet = Fleet(workers, self._token)

    def start(self) -> None:
        # Before the workers hear of it: they would drop the recording that they are in.
        refuse_if_profiling()
        self._process = Process(self._options, self._model, self._token)
        self._process.when_settled = self._fleet.request_stop
        self._process.calls.before_shutdown = self._collect_early
        try:
            self._process.calls.recorded = self._fleet.start(self._options)
            self._process.session.start()
        except BaseException:
            self._fleet.collect()
            raise

    def step(self) -> None:
        self._process.ledger.step += 1
        self._process.session.step()

    def stop(self) -> Tables:
        """The whole recording, derived."""
        try:
            own = self._process.stop()
        finally:
            others = self._fleet.collect()
        tables = derive(join_workers(own, others))
        if lost := self._fleet.lost:
            tables = replace(tables, meta=tables.meta | {"lost_workers": lost}).noting(worker_lost=len(lost))
        return with_rpc_notes(tables, {*tables.texts("worker"), *self._process.calls.recorded, *lost})

    def _collect_early(self) -> None:
        """After `rpc.shutdown()` the workers would be out of reach."""
        if self._process.calls.recorded:
            self._process.wait()
            self._fleet.collect()
