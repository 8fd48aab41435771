"""Tie events on different lanes together by what the writer recorded: correlation ids and arrows."""

import re
from collections import Counter

import numpy as np

from profviz.readers.dialects import FORWARD_ARROWS, LAUNCH_ARROWS
from profviz.tables.arrays import Array, Ints, Mask, latest_match, mask_of, split_by, take
from profviz.tables.model import Tables
from profviz.tables.schema import Kind

_LAUNCH = r"(?:cuda|cu|hip|hipExt)(?:Module|Ext)?Launch(?:Cooperative)?Kernel|(?:cuda|cu|hip)GraphLaunch"
_DEVICE_ONLY_OP = r"aten::(?:_?cudnn_(?!is_acceptable)|miopen_|_?mps_|\w+_(?:for_)?mps$|_to_cpu$)"
_NEVER = np.iinfo(np.int64).max
# Kernels of one stream overlap by microseconds on recent GPUs, but never hold another for this long.
_OVERRUN_NS = 1_000_000


def link_causes(tables: Tables, correlation: Ints, place: Ints, arrows: dict[str, Array]) -> Tables:
    """Fill `cause_id`, `arrow_id` and `lost_work`. `place` numbers (pid, tid) as `arrows` does."""
    start_ns = tables.column("start_ns")
    cause = _by_correlation(tables, correlation)

    launching = np.isin(arrows["cat"], LAUNCH_ARROWS)
    source, target = _arrow_ends(arrows, launching, place, start_ns, tables.is_host, tables.is_work)
    cause[target] = np.where(cause[target] < 0, source, cause[target])

    # Several spans can start with an arrow in a microsecond trace. The numbers say which is meant.
    numbered = tables.of_kind(Kind.OP) & (tables.column("sequence_nr") >= 0)
    is_node = numbered & (tables.column("forward_thread") > 0)
    forward, backward = _arrow_ends(
        arrows, np.isin(arrows["cat"], FORWARD_ARROWS), place, start_ns, numbered & ~is_node, is_node
    )
    arrow = np.full(len(tables), -1, dtype=np.int32)
    arrow[backward] = forward

    lost = tables.of_kind(Kind.RUNTIME) & tables.named(_LAUNCH) & ~mask_of(cause[tables.is_work], len(tables))
    lost &= ~_is_captured(tables)
    notes = Counter(
        lost_kernel=int(lost.sum()),
        unlaunched_work=int((tables.is_work & (cause < 0)).sum()),
        overrunning_kernel=_count_overruns(tables),
        device_unmeasured=int(not tables.is_work.any() and _device_ran(tables, lost, launching)),
    )
    return tables.noting(**notes).with_columns(cause_id=cause, arrow_id=arrow, lost_work=lost)


def _by_correlation(tables: Tables, correlation: Ints) -> Ints:
    """Never by `External id`: from 2022 to early 2024 it points kernels at unrelated ops."""
    start_ns = tables.column("start_ns")
    calls = np.flatnonzero(tables.of_kind(Kind.RUNTIME) & (correlation >= 0))
    caused = np.flatnonzero((tables.is_work | tables.of_kind(Kind.DEVICE_WAIT)) & (correlation >= 0))
    cause = np.full(len(tables), -1, dtype=np.int64)
    # Ids repeat in files that join several processes, so the latest call before the work wins.
    # A drifting device clock can put the work first, so what is left takes any call with its id.
    for until in (start_ns, np.full(len(tables), _NEVER)):
        found = latest_match([correlation[calls]], start_ns[calls], [correlation[caused]], until[caused])
        cause[caused] = take(calls, found)
        caused = caused[found < 0]
        calls = calls[np.isin(correlation[calls], correlation[caused])]
    return cause


def _arrow_ends(
    arrows: dict[str, Array], wanted: Mask, place: Ints, start_ns: Ints, sources: Mask, targets: Mask
) -> tuple[Ints, Ints]:
    """The rows that arrows join. An arrow names no span: each end is at the start of one."""
    tails, heads = np.flatnonzero(wanted & arrows["is_tail"]), np.flatnonzero(wanted & ~arrows["is_tail"])
    if len(heads) == 0:
        return heads, heads

    def span_at(ends: Ints, candidates: Mask) -> Ints:
        rows = np.flatnonzero(candidates)
        at = arrows["start_ns"][ends]
        keys = [place[rows], start_ns[rows]]
        return take(rows, latest_match(keys, start_ns[rows], [arrows["place"][ends], at], at))

    pair, time = arrows["pair"], arrows["start_ns"]
    tail = latest_match([pair[tails]], time[tails], [pair[heads]], np.full(len(heads), _NEVER))
    source, target = take(span_at(tails, sources), tail), span_at(heads, targets)
    whole = (source >= 0) & (target >= 0)
    return source[whole], target[whole]


def _is_captured(tables: Tables) -> Mask:
    """While a graph is being captured, a launch adds a node to it and runs no kernel."""
    begins = tables.named(r"(?:cuda|cu|hip)StreamBeginCapture")
    switches = begins | tables.named(r"(?:cuda|cu|hip)StreamEndCapture")
    return take(begins, np.maximum.accumulate(np.where(switches, np.arange(len(tables)), -1)), False)


def _count_overruns(tables: Tables) -> int:
    overruns = 0
    in_order = tables.is_work & tables.where("device", re.compile("cuda").match)
    for rows in split_by(tables.lane, np.flatnonzero(in_order)):
        ends = tables.end_ns[rows]
        overruns += int(np.count_nonzero(ends[:-1] - ends[1:] > _OVERRUN_NS))
    return overruns


def _device_ran(tables: Tables, lost: Mask, launch_arrows: Mask) -> bool:
    allocated_on_device = (tables.memory["device"] != "cpu").any()
    return bool(
        lost.any() or launch_arrows.any() or allocated_on_device or tables.named(_DEVICE_ONLY_OP).any()
    )
