"""What a recording knows of the weights that no optimizer trains, from `meta["weights"]`."""

from typing import Any, NamedTuple


class Weights(NamedTuple):
    untrained: list[str]
    """The modules whose largest weight requires a gradient, but did not change and is in no optimizer."""
    trained: list[str]
    """The modules that have a weight or a bias that is trained."""
    trains_other_tensors: bool
    """Whether an optimizer holds tensors that are not the model's, such as its input."""


def recorded_weights(meta: dict[str, Any]) -> Weights | None:
    """None if all weights are trained, or if that is unknown. A file's metadata can hold anything."""
    match meta.get("weights"):
        case {"untrained": [*untrained], "trained": [*trained], "trains_other_tensors": bool(others)}:
            return Weights(list(map(str, untrained)), list(map(str, trained)), others)
    return None
