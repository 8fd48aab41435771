"""Compile loops with numba. Importing it takes half a second, so only large inputs do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Python gets through this many rounds of a simple loop in the time that it takes to import numba.
_LEAST_ROUNDS = 2_000_000
_has_numba = False


def compiled(function: _Function, signature: Any = None) -> _Function:
    """The function in machine code, which releases the GIL. With a `signature`, it is compiled at once."""
    import numba

    global _has_numba
    _has_numba = True
    try:
        return cast(_Function, numba.njit(signature, nogil=True, cache=True)(function))
    except (RuntimeError, OSError):
        # No folder can be written for numba's cache, so each process compiles the function anew.
        return cast(_Function, numba.njit(signature, nogil=True)(function))


def on_compiling(tell: Callable[[], object]) -> AbstractContextManager[object]:
    """In this block, call `tell` whenever numba compiles a function that is not in its cache."""
    from numba.core import event

    methods = {"on_start": lambda *_: tell(), "on_end": lambda *_: None}
    listening: AbstractContextManager[object] = event.install_listener(
        "numba:compile", type("Listener", (event.Listener,), methods)()
    )
    return listening


def loop(function: _Function) -> _Function:
    """Decorate a loop over arrays that can't be vectorized. It is compiled if its first array is long.

    It must write its result into one of the arrays, and only index them and take their length.
    """
    machine_code = cache(lambda: compiled(function))

    @wraps(function)
    def run(*arrays: Any) -> None:
        if len(arrays[0]) >= (_LEAST_ROUNDS // 100 if _has_numba else _LEAST_ROUNDS):
            machine_code()(*map(np.ascontiguousarray, arrays))
        else:
            # Indexing a memoryview is as fast as indexing a list, and stores no Python object per item.
            function(*(array.data for array in arrays))

    return cast(_Function, run)
