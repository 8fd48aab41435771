"""Every use of torch's private API by the recorder, each behind a check and with a fallback."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import torch

_BINDINGS = getattr(torch._C, "_profiler", None)


def profiler_is_running() -> bool:
    """Whether any torch profiler is on. Neither flag sees every kind."""
    local = getattr(torch.autograd, "_profiler_enabled", bool)
    return bool(getattr(torch.autograd.profiler, "_is_profiler_enabled", False) or local())


def all_threads_config() -> Any:
    """The profiler setting that records every thread; None where torch has none."""
    try:
        return _BINDINGS._ExperimentalConfig(profile_all_threads=True)  # type: ignore[union-attr]
    except (AttributeError, TypeError):
        return None


def span_opener() -> Callable[[str], Any]:
    """Makes context managers that record a span. The private one runs no op and ends when it is freed."""
    opener: Callable[[str], Any] = getattr(_BINDINGS, "_RecordFunctionFast", _PublicSpan)
    return opener


class _PublicSpan:
    def __init__(self, name: str) -> None:
        self._span = torch.profiler.record_function(name)

    def __enter__(self) -> None:
        self._span.__enter__()

    def __del__(self) -> None:
        self._span.__exit__(None, None, None)


def instances_of(*classes: type) -> list[Any]:
    """Every live instance of these Python classes. Searches the whole heap, in tens of milliseconds."""
    family = list(classes)
    for cls in family:
        family += cls.__subclasses__()
    # `isinstance` would ask proxies for their `__class__`, which can run any code.
    return [found for found in gc.get_referrers(*family) if type(found) in family]


@functools.cache
def _skip_strategy() -> Callable[[Any], None] | None:
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if frames is not None and hasattr(frames, "set_code_exec_strategy"):
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        return lambda code: frames.set_code_exec_strategy(code, strategy)
    return getattr(frames, "skip_code", None)


def never_compile(*functions: Callable[..., Any]) -> bool:
    """Keep Dynamo from compiling these functions, but not those they call. False if torch can't."""
    skip = _skip_strategy()
    if skip is not None:
        for function in functions:
            skip(function.__code__)
    return skip is not None
