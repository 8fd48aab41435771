"""Much of the peak is attention's scores, the logits, or a few huge intermediate results."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from profviz.arrays.indexing import Mask
from profviz.findings.memory.finding import Blocks, MemoryFinding, largest_place, peak_prediction
from profviz.queries.memory.blocks import DeviceMemory
from profviz.queries.memory.replay import grows_with_batch
from profviz.queries.memory.tensors import attention_scores, logits, pairwise_sizes
from profviz.tables.model import Tables
from profviz.tables.schema import Phase
from profviz.tables.units import counted, format_bytes, format_share

# The remedy must save this share of the peak, and this much. Any other tensor must be `_HUGE_SHARE` of it.
_LEAST_SHARE, _LEAST_BYTES, _HUGE_SHARE = 0.1, 10_000_000, 0.25
_CHUNKS = 8


class _Kind(NamedTuple):
    name: str
    left: float
    """The share of these tensors that the remedy leaves."""
    remedy: str
    assumption: str


_SCORES = _Kind(
    "Attention's scores",
    0,
    "Use F.scaled_dot_product_attention, which never holds them. Pass it your scale and mask (True means "
    "attend), and dropout_p=0 when evaluating.",
    "With fused attention",
)
_SCORES_WITH_DROPOUT = " On a CPU, that holds only with dropout_p=0."
_LOGITS = _Kind(
    "The logits and their copies",
    1 / _CHUNKS,
    "Split the hidden states into chunks. Compute the last layer and the summed loss of each inside "
    "torch.utils.checkpoint.checkpoint(..., use_reentrant=False), and divide the total by the number of "
    "tokens.",
    "With eight chunks",
)
_PAIRS = _Kind(
    "The scores of all pairs of samples",
    1 / _CHUNKS,
    "Score a chunk of the rows at a time against all columns, so that no pair is lost. For training, compute "
    "each chunk's summed loss inside torch.utils.checkpoint.checkpoint(..., use_reentrant=False).",
    "With eight chunks",
)
_OTHER = _Kind(
    "Intermediate results",
    1 / _CHUNKS,
    "If a later op reduces them, compute both in chunks of the first dimension. For training, run each chunk "
    "inside torch.utils.checkpoint.checkpoint(..., use_reentrant=False).",
    "With eight chunks",
)


def find(tables: Tables, memory: DeviceMemory) -> Iterator[MemoryFinding]:
    scores, alive = attention_scores(tables, memory), memory.alive(memory.peak)
    grows = grows_with_batch(memory) & ~scores
    pairs = grows & np.isin(memory["bytes"], pairwise_sizes(tables, memory))
    of_loss = logits(memory) & ~scores & ~pairs
    huge = grows & ~pairs & ~of_loss & (memory["bytes"] >= _HUGE_SHARE * memory.peak_bytes)
    # A batch or a model's one large output is no intermediate result.
    huge &= bool(np.count_nonzero(huge & alive) > 1 and (huge & (memory["phase"] == Phase.FORWARD)).any())
    for kind, blocks in ((_SCORES, scores), (_PAIRS, pairs), (_LOGITS, of_loss), (_OTHER, huge)):
        predicted = memory.peak_with(np.where(blocks, memory["bytes"] * kind.left, memory["bytes"]))
        if memory.peak_bytes - predicted >= max(_LEAST_BYTES, _LEAST_SHARE * memory.peak_bytes):
            yield _finding(tables, memory, kind, blocks, predicted)


def _finding(
    tables: Tables, memory: DeviceMemory, kind: _Kind, blocks: Mask, predicted: int
) -> MemoryFinding:
    alive = blocks & memory.alive(memory.peak)
    sizes, forward = memory["bytes"][alive], blocks & (memory["phase"] == Phase.FORWARD)
    where = largest_place(tables, memory, next(one for one in (forward & alive, forward, alive) if one.any()))
    share, count = format_share(sizes.sum(), memory.peak_bytes), counted(len(sizes), "tensor")
    problem = (
        f"{kind.name} take {format_bytes(sizes.sum())} of the peak ({share}), in {count} of up to "
        f"{format_bytes(sizes.max())}, such as that of {where}."
    )
    drops_out = any("dropout" in (op or "") for op in memory.of_place("op")[blocks])
    remedy = kind.remedy + _SCORES_WITH_DROPOUT * (kind is _SCORES and memory.device == "cpu" and drops_out)
    figures = {"peak_bytes": memory.peak_bytes, "predicted_bytes": predicted, "largest_bytes": sizes.max()}
    return MemoryFinding(
        *("large_activation", problem, remedy, int(sizes.sum()), figures, Blocks(memory, alive)),
        memory.peak_bytes - predicted,
        peak_prediction(kind.assumption, memory, predicted),
    )
