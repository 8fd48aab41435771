"""Convolutions reorder their tensors from NCHW into the layout that their kernel needs, and back again."""

from collections.abc import Iterator

import numpy as np

from profviz.arrays.forest import holding, nearest
from profviz.arrays.indexing import mask_of, take
from profviz.findings.finding import Finding, Subject, Words
from profviz.findings.inspection import Inspection, costliest_first
from profviz.queries.efficiency.bytes_moved import Tensor
from profviz.queries.efficiency.rated_calls import rated_calls
from profviz.tables.schema import Category, Kind, Phase
from profviz.tables.vocabulary.ops import ONEDNN_CONVOLUTION
from profviz.tables.vocabulary.runtime import REORDERING_KERNEL
from profviz.time.baseline import PAGE_BYTES, plain_steps
from profviz.time.replay.what_if import Change

LEAST_SHARE = 0.05
# oneDNN's reorders are not in the trace. They are estimated at this many bytes a nanosecond, up to half of
# the op's time. Since that is rough, they must take this share of the step.
_REORDER_RATE, _LEAST_ON_CPU = 20, 0.12


def find(inspection: Inspection) -> Iterator[Finding]:
    tables = inspection.tables
    if tables.is_work.any():
        reorders = tables.of_kind(Kind.KERNEL) & tables.named(REORDERING_KERNEL)
        yield Finding(*inspection.cost_of(reorders), Change(reorders, 0), facts={"is_estimate": False})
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
    calls = calls.only(
        ~is_thin & np.array([bool(one) and _is_nchw(one[0]) for one in calls.tensors], dtype=bool)
    )
    share = np.zeros(len(tables))
    ns_per_byte = 1 / _REORDER_RATE + _fault_ns_per_byte(inspection, calls.bytes.sum())
    share[calls.row] = np.minimum(calls.bytes * ns_per_byte / calls.time_ns, 0.5)
    cost_ns, rows = costliest_first(calls.row, (share * inspection.under_ns)[calls.row].astype(np.int64))
    if cost_ns >= max(_LEAST_ON_CPU * inspection.wall_ns, thin_ns):
        call = nearest(tables.caller, mask_of(calls.row, len(tables)))
        yield Finding(
            cost_ns, rows, Change(call >= 0, 1 - take(share, call, 0.0)), facts={"is_estimate": True}
        )


def _fault_ns_per_byte(inspection: Inspection, reordered_bytes: float) -> float:
    """malloc may map each large buffer anew. The reordered copies then have up to half of the page faults."""
    plain = plain_steps(inspection.recorded)
    faults, system_ns = plain["page_faults"].median(), plain["system_ns"].median()
    if not (faults > 0 and reordered_bytes):
        return 0.0
    return float(system_ns / max(faults * PAGE_BYTES, 2 * reordered_bytes / inspection.steps))


def _is_nchw(tensor: Tensor) -> bool:
    return len(tensor.shape) == len(tensor.strides) == 4 and tensor.strides[1] > tensor.strides[3]


def _is_thin(tensor: Tensor) -> bool:
    """Whether it has as few channels as an image. With channels last, its convolution gets slower."""
    return len(tensor.shape) == 4 and tensor.shape[1] <= 3


def describe(say: Subject, is_estimate: bool) -> Words:
    return Words(
        f"Convolutions spend {'about ' * is_estimate}{say.its_cost} reordering their NCHW tensors.",
        "Use model.to(memory_format=torch.channels_last), and convert the batch likewise. A later .view() "
        "then has to be .reshape().",
        "With channels last",
    )
