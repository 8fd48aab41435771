"""The recorder's uses of torch's private API, except those for RPC and for compiled graphs."""

import dis
import functools
import gc
import importlib
import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any
from unittest import mock

import torch

from profviz.capture.patches import patched

RecordFunctionFast: Any = torch._C._profiler._RecordFunctionFast
"""Like `record_function`, but it adds no op to the trace, and its span ends when the object is freed."""

# Kineto prints these lines at every start and stop.
_START_STOP_LINE = rb"^USDT:.*\] profiler_(start|stop)\s*$"
# Kineto prints this error if the first profiler starts on a thread other than the one that imported torch, as
# on an RPC worker. It is harmless: Kineto only skips its set-up for on-demand profiling by a daemon.
_OTHER_THREAD = rb"External init callback must run in same thread"
# `Module.__call__` defers to this attribute, which `Module.compile` sets. We set it to put a span around each
# call. Forward hooks would work too, but they break graphs, turn off fused paths and leak into copies.
_CALL_SLOT = "_compiled_call_impl"
_CALL_METHODS = ("__call__", "_call_impl")
# Wrappers such as DDP: (Python module, class name, the attribute that holds the wrapped nn.Module).
_WRAPPERS = [
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("torch.nn.parallel", "DataParallel", "module"),
    ("torch.distributed.fsdp", "FullyShardedDataParallel", "_fsdp_wrapped_module"),
    (
        "torch.distributed.algorithms._checkpoint.checkpoint_wrapper",
        "ActivationWrapper",
        "_checkpoint_wrapped_module",
    ),
]


def profiler_is_running() -> bool:
    """Whether a torch profiler is active. torch's flags are off in a `schedule`'s wait and warm-up steps."""
    if torch.autograd.profiler._is_profiler_enabled or torch.autograd._profiler_enabled():
        return True
    return any(map(_is_between_cycles, instances_of(torch.profiler.profile)))


def _is_between_cycles(profiler: Any) -> bool:
    if getattr(profiler, "step_rec_fn", None) is None:
        return False
    if _stop_drops_step_label():
        return True
    # In older torch, a scheduled profiler in its `wait` steps looks stopped, so only `warmup` is detectable.
    # That is safe: a waiting profiler holds no state yet, and we refuse it when it tries to start.
    inner = profiler.profiler
    is_prepared = inner is not None and (inner.kineto_results is None or profiler.acc_events)
    return bool(is_prepared and profiler.current_action == torch.profiler.ProfilerAction.WARMUP)


@functools.cache
def _stop_drops_step_label() -> bool:
    """Whether `profile.stop` clears `step_rec_fn`, as it does in newer versions of torch."""
    stop = dis.get_instructions(torch.profiler.profile.stop)
    return any((one.opname, one.argval) == ("STORE_ATTR", "step_rec_fn") for one in stop)


BACKWARD_FUNCTION = "_engine_run_backward"
"""The innermost Python function while autograd runs on the calling thread, as it does for a CPU."""
sequence_nr: Callable[[], int] = torch.autograd._get_sequence_nr
"""The number that this thread's next autograd node will get."""


def backward_id() -> int:
    """The number of the backward pass that this thread is in; -1 outside any."""
    return int(torch._C._current_graph_task_id())


def clear_profiler_flag() -> None:
    """Clear torch's "profiler enabled" flag, which stays set if a profiler fails to start or stop."""
    torch.autograd.profiler._run_on_profiler_stop()


def load_lazy_modules() -> None:
    """Import what torch 2.13's first `record_function` would import, which takes 8 ms of the first step."""
    getattr(torch.autograd.profiler, "_maybe_cupti_monitor", bool)()


def prepare(profile: Any) -> None:
    """Set up Kineto without recording yet, as `torch.profiler.schedule` does in its warm-up steps."""
    profile._prepare_trace()


def start(profile: Any) -> None:
    profile._start_trace()


def drop_thread_profiler() -> None:
    """Disable this thread's profiler and discard its events. Merely pausing would still log allocations."""
    with suppress(RuntimeError):
        # The legacy profiler's function works for Kineto too, as it only touches the state that both share.
        legacy: Any = torch._C._autograd
        legacy._disable_profiler_legacy(legacy._ProfilerDisableOptions(True, False))


def before_any_profiler(callback: Callable[[], None]) -> AbstractContextManager[object]:
    return _before(torch.autograd.profiler.profile, "_prepare_trace", lambda *_: callback())


def _before(owner: object, name: str, callback: Callable[..., object]) -> AbstractContextManager[object]:
    """Before each call of `owner.name(x, ...)`, call `callback(x)`."""

    def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        callback(*args[:1])
        return original(*args, **kwargs)

    return patched(owner, name, call)


def pause_collection() -> None:
    """Stop recording new ops. Ops that are already running still get their end time."""
    # Hide torch's warning about GPU work launched after this pause, since the trace will contain none.
    with _stderr_without(re.compile(b"Toggling CPU activity")):
        torch.autograd._toggle_collection_dynamic(False, {torch.profiler.ProfilerActivity.CPU})


def kineto_quiet() -> AbstractContextManager[object]:
    """Drop the lines that Kineto prints when nothing is wrong, unless the user has chosen a log level.

    Kineto logs these lines at a level above its errors. A log level that hid them would also hide the errors,
    for the rest of the process.
    """
    if "KINETO_LOG_LEVEL" in os.environ:
        return nullcontext()
    return _stderr_without(re.compile(_START_STOP_LINE + b"|" + _OTHER_THREAD))


def tracer_quiet() -> AbstractContextManager[object]:
    """Hide the warning that torch prints when it frees a Python tracer that is still running."""
    return _stderr_without(re.compile(rb"PythonTracer::stop\(\)"))


@contextmanager
def _stderr_without(unwanted: re.Pattern[bytes]) -> Iterator[None]:
    """Buffer all that is written to stderr, even by C++, and then print the lines that are not `unwanted`."""
    with ExitStack() as undo:
        with suppress(OSError):
            held = undo.enter_context(tempfile.TemporaryFile())
            stderr = undo.enter_context(open(os.dup(2), "wb"))
            undo.callback(lambda: stderr.writelines(line for line in held if not unwanted.search(line)))
            undo.callback(held.seek, 0)
            undo.callback(os.dup2, stderr.fileno(), 2)
            os.dup2(held.fileno(), 2)
        yield


def async_labels_kept(kept: list[Any]) -> AbstractContextManager[object]:
    """Append to `kept` each `record_function` span that a Future will end, so that our stop can end it."""
    return _before(torch.profiler.record_function, "_call_end_callbacks_on_future", kept.append)


def end_label(label: Any) -> bool:
    """End a `record_function` span that the program left open. Its own `__exit__` then does nothing."""
    try:
        if label.record is not None:
            torch.ops.profiler._record_function_exit._RecordFunction(label.record)
    except (AttributeError, RuntimeError):
        return False
    return True


def all_threads_config() -> Any:
    """The profiler setting that records every thread, or None on torch 2.6, which has no such setting."""
    try:
        return torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    except TypeError:
        return None


def profiler_config(device_kind: str | None, all_threads: bool) -> Any:
    """The recorder's settings. Only CUDA's sync records tell which stream waits for which."""
    # torch 2.6 rejects the keyword `profile_all_threads`, even if it is false.
    threads = {"profile_all_threads": True} if all_threads else {}
    config: Any = torch._C._profiler._ExperimentalConfig
    return config(enable_cuda_sync_events=device_kind == "cuda", **threads)


def instances_of(*classes: type) -> list[Any]:
    """Every live instance of these Python classes. Searches the whole heap, in tens of milliseconds."""
    family = list(classes)
    for cls in family:
        family += type.__subclasses__(cls)
    # `isinstance` would ask proxies for their `__class__`, which can run any code.
    wanted = set(map(id, family))
    return [found for found in gc.get_referrers(*family) if id(type(found)) in wanted]


def version_of(tensor: Any) -> int:
    """A count that every op raises if it writes to the tensor in place."""
    return int(tensor._version)


def never_compile(*functions: Callable[..., Any]) -> None:
    """Keep Dynamo from compiling these functions. It still compiles the functions that they call."""
    frames = torch._C._dynamo.eval_frame
    for function in functions:
        if hasattr(frames, "skip_code"):  # Only older versions, such as torch 2.6, have this.
            frames.skip_code(function.__code__)
        else:
            strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
            frames.set_code_exec_strategy(function.__code__, strategy)


def call_override(module: Any) -> Any:
    return vars(module).get(_CALL_SLOT)


def set_call_override(module: Any, call: Any) -> None:
    if call is None:
        vars(module).pop(_CALL_SLOT, None)
    else:
        vars(module)[_CALL_SLOT] = call


def plain_call(module: Any) -> Any:
    return module._call_impl


def is_call_traced(module: Any) -> bool:
    """Whether Dynamo would trace this module's `__call__`, and so our wrapper, rather than its `forward`."""
    kinds = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    everywhere = torch.nn.modules.module
    return (
        any(getattr(module, f"_{kind}") or getattr(everywhere, f"_global_{kind}") for kind in kinds)
        or any(getattr(type(module), name) is not getattr(torch.nn.Module, name) for name in _CALL_METHODS)
        or "forward" in vars(module)
    )


def slot_is_guarded() -> bool:
    """Whether a Dynamo guard checks `_compiled_call_impl`, so that setting that would force a recompile."""
    seen = importlib.import_module("torch._dynamo").convert_frame.input_codes.seen
    codes = [reference() for reference in seen]
    entries = torch._C._dynamo.eval_frame._debug_get_cache_entry_list
    return any(_CALL_SLOT in str(one.guard_manager) for code in codes if code for one in entries(code))


@contextmanager
def before_compiling(callback: Callable[..., None]) -> Iterator[None]:
    callbacks = importlib.import_module("torch._dynamo").callback_handler.start_callbacks
    callbacks.append(callback)
    try:
        yield
    finally:
        # `torch.compiler.reset()` empties the list.
        with suppress(ValueError):
            callbacks.remove(callback)


def replicas_passed_to(adopt: Callable[[Any], None]) -> AbstractContextManager[object]:
    """Call `adopt` on each new DataParallel replica, whose copy of our wrapper calls the wrong module."""

    def replicate(original: Any, module: Any) -> Any:
        adopt(replica := original(module))
        return replica

    return patched(torch.nn.Module, "_replicate_for_data_parallel", replicate)


def wrapper_classes() -> dict[type, str]:
    """Map each imported wrapper class, such as DDP, to its attribute that holds the wrapped module."""
    found = {getattr(sys.modules.get(home), name, None): attribute for home, name, attribute in _WRAPPERS}
    return {cls: attribute for cls, attribute in found.items() if cls is not None}


def path_shortener() -> Callable[[str], str]:
    """Return a function that strips the `sys.path` folder from a file path, as torch's Python tracer does."""
    tracer = importlib.import_module("torch.profiler.python_tracer")
    prefix = re.compile("|".join(map(re.escape, tracer._prefix_regex())))
    return functools.cache(lambda name: name[match.end() :] if (match := prefix.match(name)) else name)


def loader_loop() -> Any:
    return torch.utils.data._utils.worker._worker_loop


def loader_loop_replaced(loop: Callable[..., None]) -> AbstractContextManager[object]:
    """Make new DataLoader workers run `loop`. torch looks up `_worker_loop` each time that it starts one."""
    return mock.patch.object(torch.utils.data._utils.worker, "_worker_loop", loop)


def fetches_passed_to(fetch: Callable[..., Any]) -> AbstractContextManager[object]:
    """In a DataLoader worker, make each batch with `fetch(worker_id, original_fetch, index)`."""

    def create(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        fetcher = original(*args, **kwargs)
        fetcher.fetch = functools.partial(fetch, torch.utils.data.get_worker_info().id, fetcher.fetch)
        return fetcher

    return patched(torch.utils.data._DatasetKind, "create_fetcher", create)


def loader_worker_pids() -> list[int]:
    loaders = instances_of(torch.utils.data.dataloader._MultiProcessingDataLoaderIter)
    children = set(multiprocessing.active_children())
    return sorted(one.pid for loader in loaders for one in getattr(loader, "_workers", ()) if one in children)


def before_group_changes(callback: Callable[[], None]) -> AbstractContextManager[object]:
    """Call back just before the default process group is created or destroyed."""
    if not torch.distributed.is_available():
        return nullcontext()
    return _before(torch.distributed.distributed_c10d, "_update_default_pg", lambda *_: callback())


def compiler_counters() -> dict[str, int]:
    """Return the debug counters of Dynamo and Inductor, with keys such as `stats.unique_graphs`."""
    groups = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return {
        f"{group}.{name}": count
        for group, counts in list(groups.items())
        for name, count in list(counts.items())
        if isinstance(count, int)
    }


@contextmanager
def modes_disabled() -> Iterator[None]:
    """Hide ops from the program's function and dispatch modes, such as a FLOP counter or fake tensors."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
