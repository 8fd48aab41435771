"""Why each GPU was idle. A gap is explained by the work that ended it, and by the call that launched that.

    host    [--enumerate(DataLoader)--][--aten::mm--[launch]--]
    GPU   --]                                                 [--gemm--]
            |------data_loading-------|--host_busy--|-launch_latency

Before the launch the GPU had nothing to run, so each instant goes to what the host was doing then.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from profviz.analysis.gpu.devices import Gpu, check_grouping, gpus
from profviz.analysis.steps import mean_step
from profviz.analysis.wall.ledger import host_layers
from profviz.tables.arrays import Ints, Mask, group_numbers, mask_of, split_by, sum_by, take
from profviz.tables.forest import nearest
from profviz.tables.model import Tables
from profviz.tables.nesting import Segments, cut_segments, self_segments
from profviz.tables.schema import Kind, Phase


class Reason(IntEnum):
    """The codes of `IdlePieces.reason`."""

    DATA_LOADING = 0
    HOST_BUSY = 1
    BLOCKING_SYNC = 2
    LAUNCH_LATENCY = 3
    STREAM_WAIT = 4
    UNKNOWN = 5


REASONS = [reason.name.lower() for reason in Reason]
BETWEEN_OPS = "(between ops)"

# A free GPU starts queued work within tens of microseconds. A longer delay has some other cause.
_LATENCY_NS = 100_000
_NEVER = np.iinfo(np.int64).max
_NOTHING = Segments(*np.zeros((3, 0), dtype=np.int64))
_BLOCKING_CALL = r"\w+Synchronize|(?:cuda|cu|hip)Memcpy(?!\w*Async)|z\w+Wait$"
_TRANSFER_OP = r"aten::(?:item|_local_scalar_dense|is_nonzero|to|_to_copy|copy_)$"
_ALLOCATOR_CALL = r"\w+(?:Malloc|Alloc|Free)"
_WAIT_CALL = r"\w+StreamWait"
# MTIA and Ascend record how long a stream waited. CUDA's record lasts only as long as the call.
_TIMED_WAIT = r"event_wait$|(?:EVENT|NOTIFY)_WAIT"


class IdlePieces(NamedTuple):
    """Stretches of idle time, in no order. Those of one GPU never overlap, and add up to its `idle_ns`."""

    device: Ints
    """A code of the events' `device` column."""
    reason: Ints
    row: Ints
    """The host event to blame, or -1."""
    start_ns: Ints
    dur_ns: Ints
    work: Ints
    """The row of the device work that ended the gap, which gives the worker and the step."""


class _Blame(NamedTuple):
    """For an instant in each host event: the event to name, and the reason."""

    row: Ints
    reason: Ints
    decides: Mask
    """False for the spans that only repeat their parent's answer."""
    in_call: Mask


def idle_frame(tables: Tables, per_step: bool = False, by: str | None = None) -> pd.DataFrame:
    """One row per GPU, reason and blamed key, module and phase, the costliest first."""
    check_grouping(per_step, by)
    counted, steps = mean_step(tables, tables.is_work, per_step)
    pieces = idle_pieces(tables)
    if per_step:
        pieces = IdlePieces(*(column[counted[pieces.work]] for column in pieces))
    keys = [*tables.texts("key"), BETWEEN_OPS]
    unnamed = (pieces.reason == Reason.HOST_BUSY) & take(tables.named(r"ProfilerStep\*"), pieces.row, True)
    blamed = {name: take(tables.column(name), pieces.row) for name in ("key", "module", "phase")}
    labels = {
        **{name: tables.column(name)[pieces.work] for name in ("worker", "device", *([by] if by else []))},
        "reason": pieces.reason,
        **blamed,
        "key": np.where(unnamed, np.int32(len(keys) - 1), blamed["key"]),
    }
    group, first = group_numbers(_combined(list(labels.values())))
    in_gap, first_in_gap = group_numbers(group * len(tables) + pieces.work)
    gap_ns, max_ns = sum_by(in_gap, pieces.dur_ns, len(first_in_gap)), np.zeros(len(first), dtype=np.int64)
    np.maximum.at(max_ns, group[first_in_gap], gap_ns)
    sums = {
        "idle_ns": sum_by(group, pieces.dur_ns, len(first)),
        "gaps": np.bincount(group[first_in_gap], minlength=len(first)),
    }

    def texts(name: str) -> pd.Series:
        known = {"reason": REASONS, "key": keys}.get(name) or tables.texts(name)
        return pd.Series(take(np.array(known, dtype=object), labels[name][first], None), dtype="str")

    frame = pd.DataFrame(
        {
            **{name: labels[name][first].astype(np.int64) if name == by else texts(name) for name in labels},
            **{name: values if steps is None else values / steps for name, values in sums.items()},
            "max_ns": max_ns,
        }
    )
    return frame.sort_values("idle_ns", ascending=False, kind="stable", ignore_index=True)


def idle_pieces(tables: Tables) -> IdlePieces:
    """Every idle nanosecond of every GPU, once. The summary and the findings share the arrays."""
    if IdlePieces not in tables.memo:
        tables.memo[IdlePieces] = _find_pieces(tables)
    pieces: IdlePieces = tables.memo[IdlePieces]
    return pieces


def _find_pieces(tables: Tables) -> IdlePieces:
    parts, found = [(_NOTHING, _NOTHING.row, _NOTHING.row)], gpus(tables)
    if found:
        blame = _blame(tables)
        for gpu in found:
            parts += _explain(tables, gpu, blame)
    work, start_ns, dur_ns, reason, row = (
        np.concatenate(columns) for columns in zip(*((*part, *why) for part, *why in parts), strict=True)
    )
    return IdlePieces(tables.column("device")[work], reason, row, start_ns, dur_ns, work)


def _explain(tables: Tables, gpu: Gpu, blame: _Blame) -> list[tuple[Segments, Ints, Ints]]:
    """Parts of gaps, each under the row of the work after it, with their reasons and the rows to blame."""
    start_ns, end_ns, rows = tables.column("start_ns"), tables.end_ns, gpu.rows
    reach_ns = np.maximum.accumulate(end_ns[rows])
    after = np.flatnonzero(start_ns[rows[1:]] > reach_ns[:-1]) + 1
    if len(after) == 0:
        return []
    work, opens_ns, closes_ns = rows[after], reach_ns[after - 1], start_ns[rows[after]]
    last_to_end = rows[np.searchsorted(reach_ns, opens_ns)]
    launch = tables.cause[work]
    launched = launch >= 0

    called_ns = take(start_ns, launch).clip(opens_ns, closes_ns)
    returned_ns = take(end_ns, launch).clip(opens_ns, closes_ns)
    overdue_ns = np.where(launched, np.minimum(returned_ns + _LATENCY_NS, closes_ns), opens_ns)
    # It was queued and its own stream was free, yet it ran only once another stream had finished.
    handed_over = (take(end_ns, launch) <= opens_ns) & (tables.lane[last_to_end] != tables.lane[work])
    # The driver stages pageable memory inside the call, even one that is called asynchronous.
    blocks = tables.of_kind(Kind.MEMCPY)[work] & (
        tables.named(".*Pageable")[work] | (take(blame.reason, launch) == Reason.BLOCKING_SYNC)
    )
    prompt = np.select(
        [handed_over, blocks], [Reason.STREAM_WAIT, Reason.BLOCKING_SYNC], Reason.LAUNCH_LATENCY
    )
    late = np.where(launched & _told_to_wait(tables, rows)[after], Reason.STREAM_WAIT, Reason.UNKNOWN)

    def between(first_ns: Ints, last_ns: Ints) -> Segments:
        gap = np.flatnonzero(last_ns > first_ns)
        return Segments(gap, first_ns[gap], (last_ns - first_ns)[gap])

    launcher = take(blame.row, launch)
    starting = between(called_ns, overdue_ns)
    parts = [(starting, prompt[starting.row], launcher[starting.row])]
    timed = np.flatnonzero(tables.of_kind(Kind.DEVICE_WAIT) & tables.named(_TIMED_WAIT))
    waits = _by_lane(self_segments(tables.lane, start_ns, end_ns, timed), tables.lane)
    for lane, stalled in _by_lane(between(overdue_ns, closes_ns), tables.lane[work]).items():
        cut, wait = _cut_by(stalled, waits.get(lane, _NOTHING))
        parts.append((cut, np.where(wait >= 0, Reason.STREAM_WAIT, late[cut.row]), launcher[cut.row]))

    # Finding the host's self time is the costly part, so only spans that reach into a gap take part.
    hosts = np.flatnonzero(blame.decides & tables.where("worker", gpu.worker.__eq__))
    next_gap_ns = np.append(opens_ns, _NEVER)[np.searchsorted(closes_ns, start_ns[hosts], "right")]
    suspects = mask_of(hosts[end_ns[hosts] > next_gap_ns], len(tables))
    layers = host_layers(
        tables, suspects, tables.steps.loc[tables.steps["worker"] == gpu.worker, "mark_id"].to_numpy()
    )
    # With a thread for each GPU or request, the launching thread's own calls say more than the loop's.
    launchers = suspects & blame.in_call & ~np.isin(tables.lane, tables.lane[layers[0].row[:1]])
    own_calls = _by_lane(tables.self_segments(launchers), tables.lane)
    for lane, starved in _by_lane(between(opens_ns, called_ns), take(tables.lane, launch)).items():
        for cut, owner in _host_owners(starved, [own_calls.get(lane, _NOTHING), *layers]):
            parts.append((cut, take(blame.reason, owner, Reason.HOST_BUSY), take(blame.row, owner)))
    return [(cut._replace(row=work[cut.row]), reason, row) for cut, reason, row in parts]


def _blame(tables: Tables) -> _Blame:
    """An instant is named for the ATen op that the program called, not for the helpers inside it."""
    parent, is_aten, is_runtime = tables.parent, tables.named("aten::"), tables.of_kind(Kind.RUNTIME)
    in_call = take(tables.of_kind(Kind.OP, Kind.RUNTIME) | tables.named("[nr]ccl:"), parent, False)
    is_helper = is_aten & take(is_aten, parent, False)
    is_helper |= is_runtime & in_call & ~tables.named(_ALLOCATOR_CALL)
    is_data = tables.column("phase") == Phase.DATA
    is_helper = np.where(is_data, take(is_data, parent, False) & ~tables.named(r"enumerate\(Data"), is_helper)
    row = nearest(parent, ~is_helper)

    blocks = is_runtime & tables.named(_BLOCKING_CALL)
    blocks |= (mask_of(row[blocks], len(tables)) & tables.named(_TRANSFER_OP))[row]
    reason = np.select([is_data, blocks], [Reason.DATA_LOADING, Reason.BLOCKING_SYNC], Reason.HOST_BUSY)
    decides = tables.is_nested & (~is_helper | (reason != take(reason, parent)))
    return _Blame(row, reason, decides, nearest(parent, tables.of_kind(Kind.OP, Kind.RUNTIME)) >= 0)


def _told_to_wait(tables: Tables, rows: Ints) -> Mask:
    """For one GPU's work: whether its thread made a stream wait since the last launch onto its stream."""
    told = np.zeros(len(rows), dtype=bool)
    waits = np.flatnonzero(tables.of_kind(Kind.RUNTIME) & tables.named(_WAIT_CALL))
    if len(waits):
        launch, lane = tables.cause[rows], tables.lane.astype(np.int64)
        # Rows are in time order, so this sorts the calls by thread and then by time.
        calls, thread = np.sort(lane[waits] * len(tables) + waits), take(lane, launch) * len(tables)
        for on_stream in split_by(lane[rows], np.flatnonzero(launch >= 0)):
            until, since = launch[on_stream], np.append(0, launch[on_stream[:-1]])
            seen = np.searchsorted(calls, thread[on_stream] + np.stack([since, until]))
            told[on_stream] = seen[1] > seen[0]
    return told


def _host_owners(stretches: Segments, layers: list[Segments]) -> list[tuple[Segments, Ints]]:
    """The stretches in parts, each owned by the first layer that covers it, or by -1."""
    parts = []
    for layer in layers:
        if len(layer.row) == 0 or len(stretches.row) == 0:
            continue
        cut, owner = _cut_by(stretches, layer)
        owned = owner >= 0
        parts.append((Segments(*(column[owned] for column in cut)), owner[owned]))
        stretches = Segments(*(column[~owned] for column in cut))
    return [*parts, (stretches, np.full(len(stretches.row), -1))]


def _cut_by(stretches: Segments, layer: Segments) -> tuple[Segments, Ints]:
    """The stretches cut at the layer's edges, and the layer's row in each part."""
    # A short-lived thread's stretches meet little of the layer, and a trace can have thousands of those.
    first, last = np.searchsorted(
        layer.start_ns, [stretches.start_ns[0], stretches.start_ns[-1] + stretches.dur_ns[-1]], "right"
    )
    layer = Segments(*(column[max(first - 1, 0) : last] for column in layer))
    edges = np.column_stack([layer.start_ns, layer.start_ns + layer.dur_ns]).ravel()
    owners = np.column_stack([layer.row, np.full(len(layer.row), -1)]).ravel()
    lasting = np.diff(edges, append=_NEVER) != 0
    cut = cut_segments(stretches, edges[lasting])
    return cut, take(owners[lasting], np.searchsorted(edges[lasting], cut.start_ns, "right") - 1)


def _by_lane(stretches: Segments, lane_of_row: Ints) -> dict[int, Segments]:
    lane = lane_of_row[stretches.row]
    return {
        int(lane[chosen[0]]): Segments(*(column[chosen] for column in stretches))
        for chosen in split_by(lane, np.arange(len(lane)))
    }


def _combined(codes: list[Ints]) -> Ints:
    """One number for each distinct row of codes. Hashing that once is quicker than hashing each column."""
    numbers, size = np.zeros(len(codes[0]), dtype=np.int64), 1
    for column in codes:
        width = int(column.max(initial=0)) + 2
        if size * width >= 2**62:
            numbers, size = group_numbers(numbers)[0], len(numbers)
        numbers, size = numbers * width + column + 1, size * width
    return numbers
