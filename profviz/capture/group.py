"""One recording of this process and of the RPC workers that it names."""

from collections.abc import Sequence
from typing import Any

from profviz.analysis.derive import derive
from profviz.capture.session import Options, Session
from profviz.tables.model import Tables


class Group:
    def __init__(self, options: Options, model: Any = None, workers: Sequence[str] = ()) -> None:
        self._session = Session(options, model)

    def start(self) -> None:
        self._session.start()

    def step(self) -> None:
        self._session.step()

    def stop(self) -> Tables:
        return derive(self._session.stop())
