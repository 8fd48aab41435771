"""Convolutions reorder their tensors from NCHW into the layout that their kernel needs, and back again."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from profviz.arrays.forest import holding, nearest, nearest_above
from profviz.arrays.indexing import Ints, mask_of, take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.queries.batch_shapes import with_shapes
from profviz.queries.efficiency.bytes_moved import Tensor
from profviz.queries.efficiency.rated_calls import rated_calls
from profviz.tables.schema import Category, Kind, Phase
from profviz.tables.vocabulary.ops import (
    CONVOLUTION_2D,
    CONVOLUTION_3D,
    GROUP_NORM_BACKWARD,
    INSTANCE_NORM,
    ONEDNN_CONVOLUTION,
    RESAMPLING,
)
from profviz.tables.vocabulary.runtime import REORDERING_KERNEL
from profviz.time.baseline import PAGE_BYTES, plain_steps
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.05
# oneDNN's reorders are not in the trace. They are estimated at this many bytes a nanosecond, up to half of
# the op's time. Since that is rough, they must take this share of the step.
_REORDER_RATE, _LEAST_ON_CPU = 20, 0.08
# With channels last on a CPU, pooling and upsampling are vectorized, but GroupNorm's backward gets slower.
_RESAMPLING_SCALE, _GROUP_NORM_SCALE = 0.2, 3
_IMAGE_CHANNELS = 3


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    # InstanceNorm returns NCHW whatever it gets, so channels last would only add copies around it.
    if inspection.has(INSTANCE_NORM):
        return
    if tables.is_work.any():
        reorders = tables.of_kind(Kind.KERNEL) & tables.named(REORDERING_KERNEL)
        facts = {"is_estimate": False, "is_3d": inspection.has(CONVOLUTION_3D)}
        yield Finding(*inspection.cost_of(reorders), Change(reorders, 0), facts=facts)
    elif inspection.has(ONEDNN_CONVOLUTION):
        yield from _on_cpu(inspection)


def _on_cpu(inspection: Inspection) -> Iterator[Finding]:
    tables, calls = inspection.tables, rated_calls(inspection.tables)
    uses_onednn = holding(tables.caller, tables.named(ONEDNN_CONVOLUTION)) | tables.named(ONEDNN_CONVOLUTION)
    uses_onednn |= tables.of_category(Category.CONVOLUTION) & (tables.column("phase") == Phase.BACKWARD)
    calls = calls.only(
        (uses_onednn & inspection.counted)[calls.row] & (calls.bytes > 0) & (calls.time_ns > 0)
    )
    is_thin = np.array([bool(one) and _is_thin(one[0]) for one in calls.tensors], dtype=bool)
    thin_ns = inspection.under_ns[calls.row[is_thin]].sum()
    wide_ns = calls.time_ns[~is_thin].sum()
    calls = calls.only(
        ~is_thin & np.array([bool(one) and _is_nchw(one[0]) for one in calls.tensors], dtype=bool)
    )
    share = np.zeros(len(tables))
    ns_per_byte = 1 / _REORDER_RATE + _fault_ns_per_byte(inspection, calls.bytes.sum())
    share[calls.row] = np.minimum(calls.bytes * ns_per_byte / calls.time_ns, 0.5)
    # Pooling gets its layout from the convolutions before it.
    resampling = _resampling_ops(inspection) if calls.time_ns.sum() > wide_ns / 2 else calls.row[:0]
    norms = np.flatnonzero(tables.named(GROUP_NORM_BACKWARD) & inspection.counted)
    share[resampling], share[norms] = 1 - _RESAMPLING_SCALE, 1 - _GROUP_NORM_SCALE
    gains_ns, gaining = (share * inspection.under_ns).astype(np.int64), np.append(calls.row, resampling)
    cost_ns, rows = costliest_first(gaining, gains_ns[gaining])
    if gains_ns.sum() >= max(_LEAST_ON_CPU * inspection.wall_ns, thin_ns):
        call = nearest(tables.caller, mask_of(np.append(gaining, norms), len(tables)))
        facts = {"is_estimate": True, "resamples": gains_ns[resampling].sum() > cost_ns / 10}
        facts["is_3d"] = inspection.has(CONVOLUTION_3D)
        yield Finding(cost_ns, rows, Change(call >= 0, 1 - take(share, call, 0.0)), facts=facts)


def _resampling_ops(inspection: Inspection) -> Ints:
    """The model's pooling and upsampling of feature maps. Those of the image itself would not gain."""
    tables = inspection.tables
    is_op = tables.named(RESAMPLING) & inspection.counted & (tables.column("phase") == Phase.FORWARD)
    is_op &= nearest_above(tables.caller, is_op) < 0
    return np.flatnonzero(with_shapes(tables, is_op, _has_many_channels))


def _has_many_channels(shapes: list[Any]) -> bool:
    match shapes:
        case [[_, int(channels), _, _, *_], *_]:
            return channels > _IMAGE_CHANNELS
    return False


def _fault_ns_per_byte(inspection: Inspection, reordered_bytes: float) -> float:
    """malloc may map each large buffer anew. The reordered copies then have up to half of the page faults."""
    plain = plain_steps(inspection.recorded)
    faults, system_ns = plain["page_faults"].median(), plain["system_ns"].median()
    if not (faults > 0 and reordered_bytes):
        return 0.0
    return float(system_ns / max(faults * PAGE_BYTES, 2 * reordered_bytes / inspection.steps))


def _is_nchw(tensor: Tensor) -> bool:
    return len(tensor.shape) == len(tensor.strides) in (4, 5) and tensor.strides[1] > tensor.strides[-1]


def _is_thin(tensor: Tensor) -> bool:
    """Whether it has as few channels as an image. With channels last, its convolution gets slower."""
    return len(tensor.shape) == 4 and tensor.shape[1] <= _IMAGE_CHANNELS


def describe(say: Subject, is_estimate: bool, is_3d: bool, resamples: bool = False) -> Words:
    layout = "NCDHW" if is_3d else "NCHW"
    convert = f"Use model.to(memory_format=torch.channels_last{'_3d' * is_3d})"
    if is_3d and say.tables.named(CONVOLUTION_2D).any():
        # On the whole model, `to` would raise for the weights of the other rank.
        convert = "Use to(memory_format=...) on each Conv2d with torch.channels_last, and on each Conv3d "
        convert += "with torch.channels_last_3d"
    return Words(
        f"The {layout} layout costs about {say.its_cost}: convolutions reorder their tensors, and pooling or "
        "upsampling is not vectorized."
        if resamples
        else f"Convolutions spend {'about ' * is_estimate}{say.its_cost} reordering their {layout} tensors.",
        f"{convert}, and convert the batch likewise. A later .view() then has to be .reshape().",
        "With channels last",
    )
