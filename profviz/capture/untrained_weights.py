"""Find the weights that get gradients although no optimizer holds them, as in a backbone left unfrozen."""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import torch

from profviz.capture import module_spans, torch_private


class WeightWatch:
    """Make it when the recording starts, and call `meta` when it stops."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self._roots = roots
        with torch_private.modes_disabled():
            self._versions = {id(weight): torch_private.version_of(weight) for weight, _ in self._weights()}

    def _weights(self) -> Iterator[tuple[Any, str]]:
        for module, path in module_spans.own_paths(self._roots):
            for weight in module.parameters(recurse=False):
                if (
                    weight.requires_grad
                    and not torch.nn.parameter.is_lazy(weight)
                    and not weight.is_inference()
                ):
                    yield weight, path

    def meta(self) -> dict[str, Any]:
        """The modules whose own weights are `untrained` and `trained`. It is empty if all are trained."""
        with torch_private.modes_disabled():
            weights = list(self._weights())
            # A changed version clears a weight that is updated by hand, and spares most runs the search.
            unchanged = [
                one for one, _ in weights if self._versions.get(id(one)) == torch_private.version_of(one)
            ]
            own = {id(one) for one, _ in weights}
            held = _held_by_optimizers(own) if unchanged else {}
            untrained = {id(one): one for one in unchanged if id(one) not in held}
            others = [one for key, one in held.items() if key not in own and not _is_frozen(one)]
            if not held or not untrained or _may_be_copies(others, list(untrained.values())):
                return {}
        trained = {path for one, path in weights if id(one) not in untrained}
        # A module's largest weight has nearly all of its gradients' cost, whether or not the bias learns.
        largest = {path: one for one, path in sorted(weights, key=lambda pair: pair[0].numel())}
        idle = [path for path, one in largest.items() if id(one) in untrained]
        paths = {"untrained": sorted(idle), "trained": sorted(trained)}
        return {"weights": paths | {"trains_other_tensors": bool(others)}}


def _held_by_optimizers(weights: set[int]) -> dict[int, Any]:
    """The tensors, by id, of the optimizers that hold any of these weights. If none does, those of all."""
    each = [
        {id(one): one for group in vars(optimizer).get("param_groups", ()) for one in group["params"]}
        for optimizer in torch_private.instances_of(torch.optim.Optimizer)
    ]
    # In a notebook, the optimizers of earlier models may still be alive.
    return dict(ChainMap(*([held for held in each if held.keys() & weights] or each)))


def _is_frozen(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad


def _may_be_copies(others: list[Any], weights: list[Any]) -> bool:
    """Whether an optimizer may update the weights through master copies, one by one or in a flat buffer."""
    shapes, largest = {one.shape for one in others}, max(one.numel() for one in weights)
    is_flat = any(one.dim() == 1 and one.numel() >= largest for one in others)
    return is_flat or all(one.shape in shapes for one in weights)
