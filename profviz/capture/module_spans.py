"""Put a span, named by attribute path, around every call of a model's modules."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch.compiler import is_dynamo_compiling

from profviz.capture import torch_private
from profviz.capture.mps_monitor import MpsMonitor
from profviz.capture.safety.graph_growth import GraphGrowth
from profviz.capture.spans import Span
from profviz.readers.live.recording_tables import MODULE_WRAPPER_PREFIX
from profviz.tables.notes import Notes
from profviz.tables.vocabulary.python_frames import MODULE_PREFIX

Observer: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], None]


def named_roots(model: Any) -> dict[str, Any]:
    """Check the `model` argument of `pv.record`, and return it as {name: nn.Module}."""
    if model is None:
        return {}
    if isinstance(model, torch.nn.Module):
        return {"model": model}
    if not isinstance(model, Mapping):
        raise TypeError(f"model must be an nn.Module or a dict of them, not {type(model).__name__}.")
    for name, module in model.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"The keys of model must be names, and {name!r} is not.")
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"model[{name!r}] must be an nn.Module, not {type(module).__name__}.")
    return dict(model)


def outermost() -> dict[str, Any]:
    """Find all top-level nn.Modules in this process, for a remote RPC worker, which is given no model."""
    # A module whose constructor is still running on another thread may have no children to list yet.
    every = [
        one for one in gc.get_objects() if issubclass(type(one), torch.nn.Module) and "_modules" in vars(one)
    ]
    held = {id(child) for module in every for child in list(module.children())}
    roots, seen = {}, Counter[str]()
    for module in (one for one in every if id(one) not in held):
        seen[name := _class_name(_unwrapped(module))] += 1
        roots[name if seen[name] == 1 else f"{name}_{seen[name] - 1}"] = module
    return roots


class _MarkedCall:
    """Calls one nn.Module inside a profiler span that is named after the module's path."""

    graph: GraphGrowth | None = None

    def __init__(self, module: Any, label: str, previous: Any, mps: MpsMonitor | None) -> None:
        self.label, self.previous, self.mps = label, previous, mps
        self.call: Callable[..., Any] = torch_private.plain_call(module) if previous is None else previous

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self.call(*args, **kwargs)
        if self.graph is not None:
            self.graph.latest = torch_private.sequence_nr()
        span = Span(self.label)
        try:
            if self.mps is None:
                return self.call(*args, **kwargs)
            self.mps.entering()
            result = self.call(*args, **kwargs)
            self.mps.leaving()
            return result
        finally:
            span.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as None, or a module with a custom `__getstate__` would pass this wrapper to its copies."""
        return type(None), ()


class _InputWatch:
    """Shared by a model and its wrappers (such as DDP), so `observer` sees each call's inputs only once."""

    def __init__(self, observer: Observer) -> None:
        self.observer, self.is_inside = observer, False


class _ObservedCall(_MarkedCall):
    watch: _InputWatch

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self.call(*args, **kwargs)
        if self.watch.is_inside:
            return _MarkedCall.__call__(self, *args, **kwargs)
        self.watch.observer(args, kwargs)
        self.watch.is_inside = True
        try:
            return _MarkedCall.__call__(self, *args, **kwargs)
        finally:
            self.watch.is_inside = False


def marked_call(module: Any, label: str) -> Callable[..., Any]:
    return _MarkedCall(module, label, None, None)


torch_private.never_compile(_MarkedCall.__call__, _ObservedCall.__call__)


@contextmanager
def marked(
    roots: dict[str, Any],
    mps: MpsMonitor | None,
    notes: Notes,
    observer: Observer | None = None,
    graph: GraphGrowth | None = None,
) -> Iterator[dict[str, str]]:
    """Put spans around the calls of every module under `roots`. Yields the class name of each path."""
    wrappers = torch_private.wrapper_classes()
    paths = _paths(roots, wrappers)

    def adopt(replica: Any) -> None:
        if isinstance(mark := torch_private.call_override(replica), _MarkedCall):
            torch_private.set_call_override(replica, _MarkedCall(replica, mark.label, mark.previous, mps))

    def unmark_traced_modules(*_: object) -> None:
        for module, _path in paths.values():
            mark = torch_private.call_override(module)
            is_plain = isinstance(mark, _MarkedCall) and mark.previous is None
            if is_plain and _inner(module, wrappers) is None and torch_private.is_call_traced(module):
                torch_private.set_call_override(module, None)
                notes["modules_left_to_compiler"] += 1

    classes: dict[str, str] = {}
    watch = observer and _InputWatch(observer)
    try:
        for module, path in paths.values():
            is_wrapper = _inner(module, wrappers) is not None
            label = (MODULE_WRAPPER_PREFIX if is_wrapper else MODULE_PREFIX) + path
            previous = torch_private.call_override(module)
            call: _MarkedCall
            if watch is not None and path in roots:
                call = _ObservedCall(module, label, previous, mps)
                call.watch = watch
            else:
                call = _MarkedCall(module, label, previous, mps)
            call.graph = graph
            torch_private.set_call_override(module, call)
            if not is_wrapper:
                classes[path] = _class_name(module)
        is_any_traced = any(torch_private.is_call_traced(module) for module, _ in paths.values())
        if is_any_traced and torch_private.slot_is_guarded():
            unmark_traced_modules()
        with torch_private.replicas_passed_to(adopt), torch_private.before_compiling(unmark_traced_modules):
            yield classes
    finally:
        for module, _ in paths.values():
            # If `module.compile()` has replaced our wrapper in the meantime, leave its replacement alone.
            if isinstance(mark := torch_private.call_override(module), _MarkedCall):
                torch_private.set_call_override(module, mark.previous)


def _inner(module: Any, wrappers: dict[type, str]) -> Any:
    """The module inside a wrapper such as DDP, or None if this is not a wrapper."""
    attribute = next((name for cls, name in wrappers.items() if isinstance(module, cls)), None)
    return None if attribute is None else getattr(module, attribute, None)


def _unwrapped(module: Any) -> Any:
    wrappers = torch_private.wrapper_classes()
    while (wrapped := _inner(module, wrappers)) is not None:
        module = wrapped
    return module


def paths_from(module: Any) -> dict[int, tuple[str, str, str]]:
    """Map the id of each submodule to (the class of `module`, the path from `module`, its own class)."""
    wrappers, inner = torch_private.wrapper_classes(), _unwrapped(module)
    paths = _own_paths({"": module}, wrappers).items()
    return {
        key: (_class_name(inner), path.removeprefix("."), _class_name(one))
        for key, (one, path) in paths
        if _inner(one, wrappers) is None
    }


def own_paths(roots: dict[str, Any]) -> list[tuple[Any, str]]:
    """Each module under `roots`, with the path that its calls get."""
    return list(_own_paths(roots, torch_private.wrapper_classes()).values())


def _own_paths(roots: dict[str, Any], wrappers: dict[type, str]) -> dict[int, tuple[Any, str]]:
    """Map each submodule's id to (module, path). A module with two parents gets the first path found."""
    paths: dict[int, tuple[Any, str]] = {}
    named = {id(module) for module in roots.values()}

    def visit(module: Any, path: str) -> None:
        if id(module) in paths:
            return
        paths[id(module)] = module, path
        inner = _inner(module, wrappers)
        for name, child in module.named_children():
            if id(child) not in named:
                visit(child, path if child is inner else f"{path}.{name}")

    for name, module in roots.items():
        visit(module, name)
    return paths


def _paths(roots: dict[str, Any], wrappers: dict[type, str]) -> dict[int, tuple[Any, str]]:
    """Map ids to (module, path) for the model's submodules, and for wrappers around them, such as DDP."""
    paths = _own_paths(roots, wrappers)
    # The user may pass us the plain model and run `torch.compile(model)`. Our spans inside compiled code
    # never run, so the wrapper needs one.
    for wrapper in torch_private.instances_of(*wrappers):
        inner = wrapper
        while inner is not None and id(inner) not in paths:
            inner = _inner(inner, wrappers)
        if inner is not None:
            paths.setdefault(id(wrapper), (wrapper, paths[id(inner)][1]))
    return paths


def _class_name(module: Any) -> str:
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    return str(module.original_name) if is_scripted else type(module).__name__
