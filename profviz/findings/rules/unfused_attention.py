"""Attention writes its whole matrix of scores to memory, several times over."""

from collections.abc import Iterator

import numpy as np

from profviz.arrays.forest import nearest
from profviz.arrays.indexing import Ints, mask_of
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection
from profviz.queries.attention_pattern import written_out_attention
from profviz.queries.efficiency.rated_calls import rated_calls
from profviz.queries.efficiency.utilization import times_at_peak
from profviz.queries.event_labels import group_place
from profviz.queries.vmap_calls import calls_of_itself
from profviz.tables.units import format_bytes
from profviz.tables.vocabulary.ops import DROPOUT_MASK, MATH_ATTENTION
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.1
# FlashAttention 2 reaches about this share of an H100's peak FLOP/s, and more on older GPUs.
_FUSED_SHARE = 0.3


def find(inspection: Inspection) -> Iterator[Finding]:
    tables, (softmaxes, members) = inspection.tables, written_out_attention(inspection.tables)
    softmaxes = softmaxes[inspection.counted[softmaxes]]
    # Under vmap, the CPU's fused kernel runs once for each sample, which is slower than what it replaces.
    if not tables.is_work.any() and calls_of_itself(tables)[softmaxes].any():
        return
    cost_ns, rows = inspection.cost_of(members)
    if len(softmaxes) == 0 or cost_ns < LEAST_SHARE * inspection.wall_ns:
        return
    calls = rated_calls(tables)
    calls = calls.only(members[calls.row] & inspection.counted[calls.row])
    products = calls.only(calls.computes)
    largest = max((one.size for tensors in products.tensors for one in tensors), default=0)
    facts = {
        "softmaxes": softmaxes,
        "fell_back": (nearest(tables.caller, tables.named(MATH_ATTENTION))[softmaxes] >= 0).any(),
        "has_dropout": not tables.is_work.any() and (members & tables.named(DROPOUT_MASK)).any(),
        "is_transformers": inspection.has(r"transformers[/\\]models"),
    }
    fused_ns = times_at_peak(tables, products)[0].sum() / _FUSED_SHARE
    is_fast = np.isin(products.dtype, ("float16", "bfloat16")).all() and fused_ns < products.time_ns.sum()
    multiplies = nearest(inspection.tables.owner, mask_of(products.row, len(tables))) >= 0
    scale = multiplies * np.where(tables.is_work & is_fast, fused_ns / max(1, products.time_ns.sum()), 1)
    yield Finding(cost_ns, rows, Change(members, scale), {"scores_bytes": largest} if largest else {}, facts)


def describe(
    say: Subject,
    softmaxes: Ints,
    fell_back: bool,
    has_dropout: bool,
    is_transformers: bool,
    scores_bytes: int = 0,
) -> Words:
    scores = f", and writes scores of up to {format_bytes(scores_bytes)} to memory" if scores_bytes else ""
    problem = (
        f"Attention{group_place(say.tables, softmaxes)} is not fused: as matmuls and a softmax it takes "
        f"{say.its_cost}{scores}."
    )
    if fell_back and has_dropout:
        remedy = (
            "The CPU's fused kernel has no dropout. For inference call model.eval(). For training, set the "
            "attention's dropout to 0 if the model can do without it."
        )
    elif fell_back:
        remedy = (
            "scaled_dot_product_attention fell back to its math kernel: call it once inside "
            "torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION), "
            "which warns of the reason and raises."
        )
    else:
        option = ', or attn_implementation="sdpa" where the model has it' if is_transformers else ""
        remedy = (
            f"Use F.scaled_dot_product_attention{option}. "
            "Pass it your scale and mask (True means attend), and dropout_p=0 when evaluating."
        )
        if has_dropout:
            remedy += " On a CPU that gains nothing while the attention has dropout, so set that to 0 too."
    return Words(problem, remedy, "With fused attention" + " and no dropout in it" * bool(has_dropout))
