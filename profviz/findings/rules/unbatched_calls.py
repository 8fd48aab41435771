"""A module or an op runs once for each sample, where it could run once for the batch."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from profviz.arrays.forest import nearest_above, subtree_sums
from profviz.arrays.indexing import Ints, Mask, mask_of, take
from profviz.derive.steps.generation import generate_calls
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.queries.batch_shapes import with_shapes
from profviz.queries.efficiency.peaks import USUAL_SHARE_ON_CPU, measured_cpu_peak
from profviz.queries.efficiency.rated_calls import rated_calls
from profviz.queries.efficiency.utilization import times_at_peak
from profviz.queries.event_labels import group_place
from profviz.queries.vmap_calls import calls_of_itself
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Phase, Stage
from profviz.tables.vocabulary.autograd import WRAPPER_PREFIX
from profviz.tables.vocabulary.ops import (
    BATCH_NORM,
    LINEAR_OR_CONVOLUTION,
    RECURRENT_CELL,
    SPLITTING_OR_JOINING,
)
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.15
_LEAST_CALLS, _LEAST_SEQUENCES = 16, 3
# If one call would still take this share of the time, each sample keeps the device busy already.
_MOST_LEFT = 0.8
# One call on the whole batch is taken to reach this share of a GPU's peak. Where the peak is unknown, it is
# taken to need this share of the time of all the single calls.
_SHARE_ON_GPU, _UNRATED_SCALE = 0.5, 0.1
_STACK = "Stack the inputs and call it once."
_SIDE_BY_SIDE = "run several sequences or environments side by side."
_BACKWARD_ONCE = (
    "Each call has its own backward pass. If the gradients are only added up, stack the inputs and call "
    "backward once."
)
# vmap(grad) holds every sample's gradient at once. With larger weights, those no longer fit a CPU's caches.
_NARROW_WEIGHT = 50_000
_REMEDIES = {
    "": f"{_STACK} If each call needs the result of the one before, {_SIDE_BY_SIDE}",
    "batch_norm": f"{_STACK} In training mode, its BatchNorm then uses the statistics of the whole batch, "
    "which changes the results.",
    "own_backward": f"{_BACKWARD_ONCE} If you need each sample's gradient, use vmap(grad(loss)).",
    "wide_own_backward": f"{_BACKWARD_ONCE} If you need each sample's gradient, keep the loop: on a CPU, "
    "vmap(grad(loss)) is no faster for layers this wide.",
    "recurrence": "Each call of a recurrent cell needs the one before. Use nn.LSTM or nn.GRU on the whole "
    f"sequence, move other layers out of the loop, or {_SIDE_BY_SIDE}",
}


def find(inspection: Inspection) -> Iterator[Finding]:
    yield from _single_samples(inspection)
    yield from _vmap_fallbacks(inspection)
    yield from _single_sequences(inspection)


def _single_samples(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    # Each token needs the one before, so a decoding loop can't be batched over its calls.
    is_layer = (
        tables.named(LINEAR_OR_CONVOLUTION) & inspection.counted & (tables.column("stage") != Stage.DECODE)
    )
    is_layer &= (tables.column("phase") == Phase.FORWARD) & (tables.column("module") >= 0)
    is_single = with_shapes(tables, is_layer, _has_one_row)
    if np.count_nonzero(is_single) < _LEAST_CALLS * inspection.steps:
        return
    # Find the outermost modules that are called often, and whose layers all get a single row each time.
    is_call = tables.column("is_module") & inspection.counted & (tables.column("module") >= 0)
    rows = np.flatnonzero(is_call)
    singles, layers = (_counts_under(tables, one)[rows] for one in (is_single, is_layer))
    rows = rows[(singles == layers) & (singles > 0)]
    calls = (
        pd.Series(rows)
        .groupby([tables.column("module")[rows], tables.column("worker")[rows]])
        .transform("size")
    )
    is_often = mask_of(rows[calls >= _LEAST_CALLS * inspection.steps], len(tables))
    rows = np.flatnonzero(is_often & (nearest_above(tables.caller, is_often) < 0))
    if len(rows) == 0:
        return
    parts = mask_of(rows, len(tables)) | _splits_and_joins(inspection, rows)
    members = inspection.with_backward(parts)
    members |= inspection.loops_over(members)
    cost_ns, costly = inspection.cost_of(members)
    each = len(rows) / inspection.steps / len(np.unique(tables.column("module")[rows]))
    products = rated_calls(tables)
    products = products.only((members & inspection.counted)[products.row] & products.computes)
    share_of_peak = _SHARE_ON_GPU if tables.is_work.any() else USUAL_SHARE_ON_CPU
    compute_ns = times_at_peak(tables, products, measured_cpu_peak(tables))[0].sum() / share_of_peak
    scale = 1 / each + (_UNRATED_SCALE if np.isnan(compute_ns) else compute_ns / max(1, cost_ns))
    if scale < _MOST_LEFT:
        obstacle = _obstacle(inspection, rows)
        change = Change(members, scale) if obstacle in ("", "batch_norm") else None
        yield Finding(cost_ns, costly, change, {"calls": each}, {"modules": rows, "obstacle": obstacle})


def _obstacle(inspection: Inspection, calls: Ints) -> str:
    """What keeps one call on the stacked inputs from giving the same result, as a key of `_REMEDIES`."""
    tables, inside = inspection.tables, inspection.under(calls)
    if (inside & tables.named(RECURRENT_CELL)).any():
        return "recurrence"
    nodes_before = np.searchsorted(np.flatnonzero(tables.named(WRAPPER_PREFIX)), calls)
    if np.count_nonzero(np.diff(nodes_before)) >= _LEAST_CALLS / 2 * inspection.steps:
        is_wide = with_shapes(tables, inside & tables.named(LINEAR_OR_CONVOLUTION), _has_wide_weight).any()
        return "wide_own_backward" if is_wide and not tables.is_work.any() else "own_backward"
    return "batch_norm" if (inside & tables.named(BATCH_NORM)).any() else ""


def _splits_and_joins(inspection: Inspection, calls: Ints) -> Mask:
    """The ops beside these calls that take the samples apart, and put the results together again."""
    tables, module = inspection.tables, inspection.tables.column("module")
    is_own = tables.named(SPLITTING_OR_JOINING) & (nearest_above(tables.caller, tables.of_kind(Kind.OP)) < 0)
    outer = take(module, nearest_above(tables.caller, tables.column("is_module"))[calls])
    found: Mask = is_own & inspection.counted & np.isin(module, outer)
    return found


def _counts_under(tables: Tables, events: Mask) -> Ints:
    return subtree_sums(tables.caller, events.astype(np.int64))


def _has_one_row(shapes: list[Any]) -> bool:
    """Whether a linear layer's input is one vector, or a convolution's input is one sample."""
    match shapes:
        case [[*sizes, _], [_, _], *_] if all(isinstance(size, int) for size in sizes):
            return prod(sizes) == 1
        case [[samples, *sizes], [_, *kernel], *_]:
            return samples == 1 or len(sizes) < len(kernel)
    return False


def _has_wide_weight(shapes: list[Any]) -> bool:
    match shapes:
        case [_, [*sizes], *_] if all(isinstance(size, int) for size in sizes):
            return prod(sizes) > _NARROW_WEIGHT
    return False


def _vmap_fallbacks(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    rows = np.flatnonzero((calls_of_itself(tables) >= _LEAST_CALLS) & inspection.counted)
    if len(rows):
        cost_ns, costly = costliest_first(rows, inspection.under_ns[rows])
        calls = calls_of_itself(tables)[costly[0]]
        change = Change(inspection.with_backward(mask_of(rows, len(tables))), 1 / calls + _UNRATED_SCALE)
        yield Finding(cost_ns, costly, change, {"calls": calls})


def _single_sequences(inspection: Inspection) -> Iterator[Finding]:
    """`generate` is called for one input after another. Each token then reads all the weights for itself."""
    tables = inspection.tables
    is_layer = (
        tables.named(LINEAR_OR_CONVOLUTION) & inspection.counted & (tables.column("stage") == Stage.DECODE)
    )
    if not is_layer.any() or (is_layer & ~with_shapes(tables, is_layer, _has_one_row)).any():
        return
    is_call = mask_of(generate_calls(tables, np.arange(len(tables))), len(tables))
    calls = float(np.count_nonzero(is_call & (nearest_above(tables.caller, is_call) < 0)))
    if calls >= _LEAST_SEQUENCES:
        cost_ns, rows = inspection.cost_of(inspection.under(np.flatnonzero(is_layer)))
        yield Finding(cost_ns, rows, figures={"calls": calls}, facts={"generates": True})


def describe(
    say: Subject, calls: float, modules: Ints | None = None, generates: bool = False, obstacle: str = ""
) -> Words:
    if generates:
        return Words(
            f"generate is called {say.count(calls, 'time')} in a row, each time for one sequence. Its linear "
            f"layers then read all their weights for a single token, which takes {say.its_cost}.",
            "If the inputs are known ahead, pass several to one call, with an attention_mask, and pad text "
            "prompts on the left. A step gets longer, but gives more tokens a second.",
        )
    if modules is None:
        op = say.label(say.rows[0])
        remedy = "Write it with ops that vmap can batch, or give it the batch dimension outside vmap."
        if "scaled_dot_product" in op:
            remedy = "Under vmap, write attention out: (q @ k.mT * scale).softmax(-1) @ v, with your mask."
        return Words(
            f"vmap has no batching rule for {say.placed(say.rows[0])}, and calls it once for each of "
            f"{calls:,} samples. That takes {say.its_cost}.",
            remedy,
            "With one call",
        )
    place = group_place(say.tables, modules).removeprefix(" in ")
    return Words(
        f"The module {place} is called {say.count(calls, 'time')}{say.each}, each time on a single sample. "
        f"That takes {say.its_cost}.",
        _REMEDIES[obstacle],
        "With one call",
    )
