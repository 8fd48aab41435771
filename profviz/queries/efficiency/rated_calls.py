"""The op calls whose efficiency can be rated, each with its FLOPs, bytes moved, dtype and time."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from profviz.arrays.forest import closest, holding, nearest, nearest_above
from profviz.arrays.indexing import Array, Ints, Mask, chosen_rows, group_numbers, mask_of, take
from profviz.queries.efficiency.bytes_moved import (
    Tensor,
    count_bytes,
    only_moves_memory,
    operands,
    tensors_of,
)
from profviz.queries.efficiency.flops import FORMULAS, WITH_VALUES, WRAPPERS, CallInputs, count_flops
from profviz.queries.efficiency.limits import too_many_bytes, too_many_flops
from profviz.queries.vmap_calls import has_shapes_of_one_sample
from profviz.readers.files.collector import collector_paused
from profviz.tables.args import parse_list
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.schema import Category, Kind, Phase
from profviz.tables.vocabulary.autograd import CONVOLUTION_NODE
from profviz.tables.vocabulary.ops import CONVOLUTION_BACKWARD
from profviz.tables.vocabulary.runtime import COPY_BETWEEN_DEVICES, TF32_KERNEL

COMPUTE_CATEGORIES = (Category.MATMUL, Category.CONVOLUTION, Category.ATTENTION)


class RatedCalls(NamedTuple):
    """Parallel arrays with an entry per op call. No call is nested in another. Unknown numbers are -1."""

    row: Ints
    computes: Mask
    """True for a matmul, a convolution or attention. The other ops only move memory."""
    flops: Ints
    bytes: Ints
    dtype: Array
    time_ns: Ints
    kernel: Ints
    """The event row of the longest kernel that each call launched."""
    device: Ints
    """The categorical code of the device that ran each call's longest kernel, or -1 on the CPU."""
    tensors: Array
    """Each call's inputs, as a list of `Tensor`."""

    def only(self, chosen: Mask | Ints) -> "RatedCalls":
        return RatedCalls(*chosen_rows(self, chosen))


class _Inputs(msgspec.Struct):
    values: msgspec.Raw = msgspec.field(name="Concrete Inputs", default=msgspec.Raw(b"[]"))
    types: msgspec.Raw = msgspec.field(name="Input type", default=msgspec.Raw(b"[]"))
    strides: msgspec.Raw = msgspec.field(name="Input Strides", default=msgspec.Raw(b"null"))
    kernel_num_gb: Any = None
    """Inductor's own estimate of a Triton kernel's traffic, which knows what part of a tensor it touches."""


@cached_per_trace
def rated_calls(tables: Tables) -> RatedCalls:
    computes = _compute_ops(tables)
    rows = np.flatnonzero(computes | _memory_ops(tables, computes))
    kernel = _longest_kernels(tables, rows)
    key, shapes, name = (
        take(tables.column(one), at) for one, at in (("key", rows), ("shapes", rows), ("name", kernel))
    )
    # Parsing arguments is slow, so parse one call per (op, shapes, kernel). The kernel implies the dtype.
    needs_values = tables.where("key", WITH_VALUES.__contains__)[rows]
    alike, first = group_numbers(
        key, shapes, name, np.where(((kernel < 0) | needs_values) & (shapes >= 0), rows, -1)
    )
    rows_read = rows[first]
    arguments = tables.args.decoded(tables.column("args_row")[rows_read], _Inputs)
    joined = [
        (bytes(one.values) if needs else b"[]", bytes(one.types), bytes(one.strides))
        for one, needs in zip(arguments, needs_values[first], strict=True)
    ]
    inputs, output = pd.factorize(pd.Series(joined, dtype=object))[0], np.full(len(first), -1)
    lacks_values = needs_values[first] & np.array([one[0] == b"[]" for one in joined], dtype=bool)
    if lacks_values.any():
        output[lacks_values] = _output_shapes(tables, rows_read[lacks_values])

    same, distinct = group_numbers(key[first], shapes[first], name[first], inputs, output)
    keys, shape_texts, names = tables.texts("key"), [*tables.texts("shapes"), ""], [*tables.texts("name"), ""]
    found = np.empty((len(distinct), 4), dtype=object)
    # Few calls differ in their types or values.
    parsed = lru_cache(maxsize=1024)(parse_list)
    with collector_paused():
        for number, at in enumerate(distinct.tolist()):
            row, (values, types, strides) = first[at], map(parsed, joined[at])
            result = next(filter(None, reversed(parsed(shape_texts[output[at]]))), None)
            call = CallInputs(parsed(shape_texts[shapes[row]]), values, result)
            tensors = tensors_of(call.shapes, types, strides or None)
            found[number, :3] = _flops_bytes_dtype(keys[key[row]], call, tensors, names[name[row]])
            found[number, 3] = tensors
            if isinstance(gigabytes := arguments[at].kernel_num_gb, float) and 0 < gigabytes < 1e6:
                found[number, 1] = round(1e9 * gigabytes)
    flops, moved, dtype, tensors_of_calls = found[same[alike]].T
    flops, moved, dtype = flops.astype(np.int64), moved.astype(np.int64), dtype.astype(str)
    is_one_sample = has_shapes_of_one_sample(tables)[rows]
    flops[is_one_sample], moved[is_one_sample] = -1, -1
    device, time_ns = take(tables.column("device"), kernel), _time_ns(tables, rows)
    flops[too_many_flops(tables, rows, device, dtype, flops, time_ns)] = -1
    moved[too_many_bytes(tables, rows, device, moved, time_ns)] = -1
    return RatedCalls(rows, computes[rows], flops, moved, dtype, time_ns, kernel, device, tensors_of_calls)


def _flops_bytes_dtype(
    key: str, call: CallInputs, tensors: list[Tensor], kernel: str
) -> tuple[int, int, str]:
    flops = count_flops(key, call)
    inputs = operands(key, tensors) if flops is not None else sorted(tensors, key=lambda one: -one.size)
    name = inputs[0].dtype if inputs else ""
    is_tf32 = name == "float32" and re.match(TF32_KERNEL, kernel)
    moved = count_bytes(key, tensors, flops, "backward" in key or key.endswith("bwd"))
    return -1 if flops is None else flops, moved, "tf32" if is_tf32 else name


def _compute_ops(tables: Tables) -> Mask:
    """The outermost ops with a FLOP formula. A wrapper like `linear` counts only if it contains no such op.

    An op without a formula is included if it launches a matmul, convolution or attention kernel.
    """
    # While compiling, ops run on fake tensors and do no work.
    runs = tables.of_kind(Kind.OP) & (tables.column("phase") != Phase.COMPILE)
    is_known = runs & tables.where("key", FORMULAS.__contains__)
    launchers = tables.rows_of(
        tables.column("op_id")[tables.is_work & np.isin(tables.column("category"), COMPUTE_CATEGORIES)]
    )
    rows = np.flatnonzero(is_known)
    above = closest(tables.parent, is_known, tables.parent[rows])
    parent = np.where(above >= 0, np.searchsorted(rows, above), -1)
    counts = ~(tables.where("key", WRAPPERS.__contains__)[rows] & mask_of(parent, len(rows)))
    found = mask_of(rows[counts & (nearest_above(parent, counts) < 0)], len(tables))
    return found | _outermost_outside(tables, runs & mask_of(launchers, len(tables)), found)


def _memory_ops(tables: Tables, computes: Mask) -> Mask:
    chosen = (
        tables.of_kind(Kind.OP)
        & (tables.column("phase") != Phase.COMPILE)
        & tables.where("key", only_moves_memory)
    )
    if tables.is_work.any():
        # Skip copies between devices: the link limits them, not memory. `bandwidth()` reports them.
        crossing = tables.rows_of(
            tables.column("op_id")[tables.of_kind(Kind.MEMCPY) & tables.named(COPY_BETWEEN_DEVICES)]
        )
        chosen &= (tables.column("device_ns") > 0) & ~mask_of(crossing, len(tables))
    return _outermost_outside(tables, chosen, computes)


def _outermost_outside(tables: Tables, chosen: Mask, others: Mask) -> Mask:
    """The outermost `chosen` events that neither contain nor are contained in one of `others`."""
    chosen = chosen & ~holding(tables.parent, others)
    rows = np.flatnonzero(chosen)
    return mask_of(rows[closest(tables.parent, chosen | others, tables.parent[rows]) < 0], len(tables))


def _longest_kernels(tables: Tables, rows: Ints) -> Ints:
    work = np.flatnonzero(tables.is_work)
    work = work[np.argsort(tables.column("dur_ns")[work], kind="stable")]
    longest = np.full(len(tables) + 1, -1)
    longest[closest(tables.caller, mask_of(rows, len(tables)), tables.cause[work])] = work
    return longest[rows]


def _output_shapes(tables: Tables, rows: Ints) -> Ints:
    """The output shape of each convolution, for old traces that don't record its stride.

    It equals the shape of the gradient that the convolution's backward node receives.
    """
    shapes, parent = tables.column("shapes"), tables.parent
    output = np.full(len(tables), -1, dtype=np.int64)
    if len(tables.links):
        forward, node = tables.linked("forward", "backward")
        call = take(nearest(parent, mask_of(rows, len(tables))), forward)
        linked = (call >= 0) & take(tables.named(CONVOLUTION_NODE), node, False)
        output[call[linked]] = shapes[node[linked]]
    # The op for a weight's gradient needs the weight's shape, which is the last input of its parent op.
    in_backward = take(tables.named(CONVOLUTION_BACKWARD), parent[rows], False)
    output[rows[in_backward]] = shapes[parent[rows[in_backward]]]
    return output[rows]


def _time_ns(tables: Tables, rows: Ints) -> Ints:
    """Each call's kernel time in a GPU run, or its duration in a CPU run. -1 if it was not measured."""
    if not tables.device_measured and not tables.meta.get("sync"):
        return np.full(len(rows), -1, dtype=np.int64)
    worker, device_ns = tables.column("worker"), tables.column("device_ns")[rows]
    has_gpu = mask_of(worker[tables.is_work], len(tables.texts("worker")))[worker[rows]]
    return np.where(has_gpu, np.where(device_ns > 0, device_ns, -1), tables.column("dur_ns")[rows])
