"""Which devices a run uses, and which of them torch's profiler can time."""

from itertools import chain
from typing import Any

import torch

_TIMED_BY_KINETO = ("cuda", "xpu", "mtia", "hpu")


def devices_of(roots: dict[str, Any]) -> set[str]:
    """The devices that hold the model's tensors."""
    tensors = chain.from_iterable(chain(root.parameters(), root.buffers()) for root in roots.values())
    return {str(device) for device in {tensor.device for tensor in tensors}} - {"meta"}


def kinds_of(devices: set[str]) -> set[str]:
    return {device.partition(":")[0] for device in devices}


def _backend_says(kind: str, question: str) -> bool:
    return bool(getattr(getattr(torch, kind, None), question, bool)())


def profiled_kind(model_devices: set[str]) -> str | None:
    """The kind of device whose work to ask the profiler for.

    Without a model, nothing says what the block is going to use, so any such device counts.
    """
    supported = {activity.name.lower() for activity in torch.profiler.supported_activities()}
    for kind in _TIMED_BY_KINETO:
        is_wanted = not model_devices or _backend_says(kind, "is_initialized")
        if kind in supported and is_wanted and _backend_says(kind, "is_available"):
            return kind
    return None


def accelerators_in_use() -> set[str]:
    """The devices on which torch holds memory. Asking about any other would initialise it."""
    found = set()
    for kind in _TIMED_BY_KINETO:
        if _backend_says(kind, "is_initialized"):
            backend = getattr(torch, kind)
            reserved = getattr(backend, "memory_reserved", lambda index: index == backend.current_device())  # noqa: B023
            found |= {f"{kind}:{index}" for index in range(backend.device_count()) if reserved(index)}
    return found


def finish_work(kind: str | None) -> None:
    """Wait for what was launched, which would otherwise be missing from the trace."""
    for device in accelerators_in_use():
        if device.startswith(f"{kind}:"):
            getattr(torch, str(kind)).synchronize(device)


def describe(devices: set[str]) -> dict[str, str]:
    """Each device's product name, or else its kind."""
    names = {}
    for device in sorted(devices):
        kind = device.partition(":")[0]
        product = getattr(getattr(torch, kind, None), "get_device_name", None)
        names[device] = str(product(device)) if product and kind in _TIMED_BY_KINETO else kind
    return names
