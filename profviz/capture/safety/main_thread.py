"""Run a function on the main thread from another thread, in the middle of whatever Python it runs."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from profviz.capture import torch_private

# Pause the main thread for at most this long, since it may hold a lock that the pausing thread needs.
_PARKED_S = 0.5
_RETRY_S = 0.005


class _PendingCalls:
    """`Py_AddPendingCall` takes a C function. We pass it `PyObject_IsTrue`, which calls our `__bool__`.

    A ctypes callback would work too, but it would swallow a Ctrl-C that arrived while it ran.
    """

    def __init__(self) -> None:
        self.calls: list[Callable[[], object]] = []

    def __bool__(self) -> bool:
        while self.calls:
            self.calls.pop(0)()
        return False


torch_private.never_compile(_PendingCalls.__bool__)
_pending = _PendingCalls()


def never_compiled(function: Callable[[], object]) -> Callable[[], object]:
    """The main thread may be inside a compiled function, where Dynamo would try to compile ours."""
    disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
    return disable(function) if disable else function


def call_until(is_done: Callable[[], bool], function: Callable[[], object]) -> None:
    """Keep interrupting the main thread to run `function` there, until `is_done()` returns True."""
    while not is_done():
        if not _pending.calls:
            call_soon(function)
        time.sleep(_RETRY_S)


def call_soon(function: Callable[[], object]) -> None:
    """Run `function` on the main thread, as soon as that executes any Python."""
    _pending.calls.append(function)
    ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(_pending))


@contextmanager
def parked() -> Iterator[None]:
    """Pause the main thread, or it would add 10,000 profiler events each time that we release the GIL."""
    gate = threading.Lock()
    with gate:
        call_soon(partial(gate.acquire, timeout=_PARKED_S))
        yield
