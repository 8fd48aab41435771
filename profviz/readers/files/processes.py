"""Processes that help to read, started so that they work from a notebook and from any script."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from types import ModuleType
from typing import Any


def may_start_processes() -> bool:
    return not multiprocessing.current_process().daemon


def _serve_parent(prepare: Callable[..., None] | None, *arguments: Any) -> None:
    """An interrupt is the parent's to handle. A parent that was killed, as a kernel often is, ends no one."""

    def outlive() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=outlive, daemon=True).start()
    if prepare:
        prepare(*arguments)


class Processes(ProcessPoolExecutor):
    def __init__(self, count: int, prepare: Callable[..., None] | None = None, *arguments: Any) -> None:
        """Each process first calls `prepare(*arguments)`."""
        # Forking is unsafe in a process with threads, as every notebook's kernel is.
        super().__init__(
            count, multiprocessing.get_context("spawn"), partial(_serve_parent, prepare, *arguments)
        )

    def submit(self, work: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        # A spawned process first runs its parent's script again, which needs a guard that few scripts have.
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            return super().submit(work, *args, **kwargs)
        finally:
            sys.modules["__main__"] = script
