"""Tell the memory budget when the heap grows because a large CPU model keeps activations or gradients."""

import sys
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch.nn.parameter import is_lazy

from profviz.capture import torch_private

# A model with this many bytes of weights runs forward for long stretches, with little else in between.
_LARGE_BYTES = 10_000_000


class GraphWork(NamedTuple):
    """What a large CPU model has done since the previous reading of the heap."""

    nodes: int = 0
    is_updating: bool = False
    """Whether it is now in its backward pass or in one of torch's optimizers."""


class GraphGrowth:
    """Counts autograd nodes. Only the thread that makes them can, so each module's call does it."""

    def __init__(self, roots: Iterable[Any]) -> None:
        weights = [one for root in roots for one in root.parameters() if not is_lazy(one) and one.is_cpu]
        self.is_wanted = sum(one.numel() * one.element_size() for one in weights) >= _LARGE_BYTES
        self.latest = self._counted = torch_private.sequence_nr()
        self._thread = threading.get_ident()

    def read(self) -> GraphWork:
        """Any thread may call this."""
        before, self._counted = self._counted, self.latest
        frame = sys._current_frames().get(self._thread) if self.is_wanted else None
        is_updating = frame is not None and (
            frame.f_code.co_name == torch_private.BACKWARD_FUNCTION
            or frame.f_globals.get("__name__", "").startswith("torch.optim.")
        )
        return GraphWork(max(0, self._counted - before), is_updating)
