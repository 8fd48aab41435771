"""Compile loops with numba. Importing it takes half a second, so only large inputs do."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])
# A summary runs a loop about ten times. At this length, Python then takes as long as importing numba does.
_LEAST_ROUNDS = 300_000
_has_numba = False


def compiled(function: _Function, signature: Any = None) -> _Function:
    """The function in machine code, which releases the GIL. With a `signature`, it is compiled at once.

    It can't allocate arrays, so its caller passes them in.
    """
    import numba

    global _has_numba
    _has_numba = True
    # Counting the references to each array that is passed would take most of the time of a short function.
    options = {"nogil": True, "_nrt": False, "forceinline": signature is None, "error_model": "numpy"}
    try:
        return cast(_Function, numba.njit(signature, cache=True, **options)(function))
    except (RuntimeError, OSError):
        # No folder can be written for numba's cache, so each process compiles the function anew.
        return cast(_Function, numba.njit(signature, **options)(function))


def on_compiling(tell: Callable[[], object]) -> AbstractContextManager[object]:
    """In this block, call `tell` whenever numba compiles a function that is not in its cache."""
    from numba.core import event

    methods = {"on_start": lambda *_: tell(), "on_end": lambda *_: None}
    listening: AbstractContextManager[object] = event.install_listener(
        "numba:compile", type("Listener", (event.Listener,), methods)()
    )
    return listening


def outside_main_thread(work: Callable[[], object]) -> None:
    """Run work that may compile. On the main thread, LLVM's callbacks into Python would swallow a Ctrl-C."""
    with ThreadPoolExecutor(1, "profviz") as pool:
        # The context tells Jupyter which cell the progress belongs to.
        pool.submit(copy_context().run, work).result()


def runs_compiled(rounds: int) -> bool:
    """Whether a `loop` of this length runs as machine code, without the cost of importing numba."""
    return _has_numba and rounds >= _LEAST_ROUNDS // 10


def loop(function: _Function) -> _Function:
    """Decorate a loop over arrays that can't be vectorized. It is compiled if its first array is long.

    It must write its result into one of the arrays, and only index them and take their length.
    """
    machine_code = cache(lambda: compiled(function))

    @wraps(function)
    def run(*arrays: Any) -> None:
        if len(arrays[0]) >= _LEAST_ROUNDS or runs_compiled(len(arrays[0])):
            outside_main_thread(lambda: machine_code()(*map(np.ascontiguousarray, arrays)))
        else:
            # Indexing a memoryview is as fast as indexing a list, and stores no Python object per item.
            function(*(array.data for array in arrays))

    return cast(_Function, run)
