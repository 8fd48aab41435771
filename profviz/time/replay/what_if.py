"""`trace.what_if()`: replay the dependency graph with changed durations for some events."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from profviz.arrays.blocks import in_blocks
from profviz.arrays.compiling import loop
from profviz.arrays.forest import nearest
from profviz.arrays.indexing import Array, Ints, Mask, distinct, take
from profviz.arrays.intervals import position_at
from profviz.arrays.nesting import Segments
from profviz.tables.model import Tables
from profviz.tables.schema import PHASES, Kind
from profviz.tables.selecting import selected_rows
from profviz.tables.vocabulary.ops import ATEN
from profviz.time.ledger import wall_windows
from profviz.time.mean_step import mean_windows
from profviz.time.replay.wait_graph import WaitGraph, wait_graph
from profviz.time.steady import steadiness
from profviz.time.without_startup import without_startup


class Change(NamedTuple):
    """The events in `rows` take `scale` times as long. For host events, only non-waiting self time scales."""

    rows: Mask
    scale: float | Array
    """A single factor, or an array with a factor for each event."""
    gaps: bool = False
    """Whether the host's time outside any event changes too."""
    phases: Sequence[int] | None = None
    """If given, only time in these phases changes. That includes the time between two ops of a phase."""
    during: Segments | None = None
    """If given, only host time that ends inside these intervals changes."""
    unblocked: Mask | None = None
    """Calls that no longer wait for the GPU."""


def predicted_ns(tables: Tables, *changes: Change) -> Ints:
    """Predict the wall time of each step on each process (the rows of `wall_windows`) after `changes`.

    Where several change the same time, the one that shortens it most counts, so no saving counts twice.
    """
    graph = wait_graph(tables)
    before, after, delay_ns, call, _ = graph.edges
    pieces, to_work = graph.pieces, np.flatnonzero(graph.work[after] >= 0)
    length_ns, work = delay_ns.astype(float), graph.work[after[to_work]]
    scales = (_scale(one, work, tables.column("phase")[work]) for one in changes)
    length_ns[to_work] += tables.column("dur_ns")[work] * _least(scales)

    def host_ns(block: slice) -> tuple[int, Array]:
        """The host's time along a run of edges, and the first of those edges."""
        part, phase, edge = pieces.only(block), graph.piece_phase[block], graph.piece_edge[block]
        first = int(edge.min(initial=len(after)))
        scale = _least(_scale(one, part.row, phase, part) for one in changes)
        return first, np.bincount(edge - first, part.dur_ns * scale)

    for first, ns in in_blocks(host_ns, len(pieces.row)):
        length_ns[first : first + len(ns)] += ns
    unblocked = [take(one.unblocked, call, False) for one in changes if one.unblocked is not None]
    kept = ~np.any(unblocked, axis=0) if unblocked else slice(None)
    time_ns = _longest_paths(len(graph.time_ns), before[kept], after[kept], length_ns[kept])
    predicted: Ints = np.rint(time_ns[graph.dones] - time_ns[graph.starts]).astype(np.int64)
    if all(np.max(one.scale, initial=0) <= 1 for one in changes):
        # If kernels queued before the first step get faster, that step starts sooner and so seems longer. A
        # speed-up must never be predicted as a slowdown, so subtract any increase from the first step.
        windows = wall_windows(tables)
        for own in windows.groupby("worker").indices.values():
            excess_ns = predicted[own].sum() - windows["dur_ns"].to_numpy()[own].sum()
            predicted[own[0]] -= np.clip(excess_ns, 0, predicted[own[0]])
    return predicted


def _scale(change: Change, rows: Ints, phase: Ints, on_host: Segments | None = None) -> Array:
    """The factor for these kernels, or for these pieces of the host's time. It is NaN for no change."""
    applies = take(change.rows, rows, change.gaps)
    if change.phases is not None:
        applies &= np.isin(phase, change.phases)
    if change.during is not None and on_host is not None:
        applies &= position_at(change.during, on_host.end_ns - 1) >= 0
    scale = np.asarray(change.scale, dtype=float)
    return np.where(applies, scale[rows] if scale.ndim else scale, np.nan)


def _least(scales: Iterable[Array]) -> Array:
    least: Array = reduce(np.fmin, scales)
    return np.where(np.isnan(least), 1, least)


def _longest_paths(size: int, before: Ints, after: Ints, length_ns: Array) -> Array:
    """Compute each node's time. It depends on earlier nodes' times, so the loop can't be vectorized."""
    times_ns = np.zeros(size)
    _relax_edges(before, after, length_ns, times_ns)
    return times_ns


@loop
def _relax_edges(before: Ints, after: Ints, length_ns: Array, times_ns: Array) -> None:
    for edge in range(len(before)):
        time_ns = times_ns[before[edge]] + length_ns[edge]
        if time_ns > times_ns[after[edge]]:
            times_ns[after[edge]] = time_ns


def change_of(tables: Tables, scale: float, on: Sequence[str], conditions: dict[str, Any]) -> Change:
    rows, phase = selected_rows(tables, **conditions), conditions.get("phase")
    others = {name: value for name, value in conditions.items() if name != "phase" and value is not None}
    phases = None
    if phase is not None:
        phases = [PHASES.index(one) for one in ([phase] if isinstance(phase, str) else phase)]
        rows = selected_rows(tables, **others)
    # When the user selects calls by id, name or op, also scale everything that those calls run or launch.
    if others.keys() & {"ids", "name", "key"}:
        rows = nearest(tables.owner, rows) >= 0
    elif "kind" in others:
        rows = rows | (nearest(tables.owner, rows & tables.of_kind(Kind.OP)) >= 0)
    # Scaling an ATen op also scales the ops and launch calls nested in it.
    rows = rows | (nearest(tables.caller, rows & tables.named(ATEN)) >= 0)
    rows &= np.where(tables.is_host, "host" in on, "device" in on)
    return Change(rows, scale, gaps=not others and "host" in on, phases=phases)


def what_if_frame(tables: Tables, change: Change, per_step: bool = False) -> pd.DataFrame:
    """If no step is steady, their start-up keeps its length, so that only what repeats is changed."""
    warm, steady = without_startup(tables), steadiness(tables)["is_steady"]
    columns = {
        "predicted_ns": predicted_ns(warm, change),
        "inferred_waits": _inferred_waits(wait_graph(warm)),
    }
    if per_step:
        return _by_step(warm, **columns).loc[_mean_steps(tables)].agg(["mean"]).rename_axis("step")
    columns["predicted_ns"] += (wall_windows(tables)["dur_ns"] - wall_windows(warm)["dur_ns"]).to_numpy()
    frame = _by_step(tables, **columns)
    return frame.assign(is_steady=steady.reindex(frame.index, fill_value=False))


def _mean_steps(tables: Tables) -> Array:
    windows = mean_windows(tables)
    return np.unique(windows["step"][windows["in_mean"]])


def _by_step(tables: Tables, **columns: Ints) -> pd.DataFrame:
    windows = wall_windows(tables)
    frame = windows.assign(wall_ns=windows["dur_ns"], **columns)
    by_worker = frame[_may_be_slowest(windows)].groupby(["step", "worker"])[["wall_ns", *columns]].sum()
    return by_worker.groupby("step").max().astype("int64")


def _may_be_slowest(windows: pd.DataFrame) -> pd.Series:
    """Find the steps of every process that could be the slowest after a change, and so set the step time."""
    return windows["is_slowest"] | (windows["mark_id"] >= 0)


def savings_by_step(tables: Tables, *changes: Change) -> pd.Series:
    frame = _by_step(tables, predicted_ns=predicted_ns(tables, *changes))
    return frame["wall_ns"] - frame["predicted_ns"]


def mean_step_saving_ns(tables: Tables, *changes: Change) -> int:
    """The wall time that `changes` save, summed over the steps that are averaged into the mean step."""
    return int(savings_by_step(without_startup(tables), *changes)[_mean_steps(tables)].sum())


def _inferred_waits(graph: WaitGraph) -> Ints:
    edges = graph.edges
    pairs = edges.after * len(graph.time_ns) + edges.before
    # Don't count an inferred edge as a guess if the trace also records a wait between the same two nodes.
    guessed = np.setdiff1d(
        distinct(pairs[edges.is_inferred]), distinct(pairs[~edges.is_inferred]), assume_unique=True
    )
    times_ns = graph.time_ns[distinct(guessed // len(graph.time_ns))]
    first, last = (
        np.searchsorted(times_ns, graph.time_ns[nodes], "right") for nodes in (graph.starts, graph.dones)
    )
    return last - first
