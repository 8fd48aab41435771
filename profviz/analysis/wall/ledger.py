"""Charge each instant of wall time once: to device work, else to the host event that the step waits on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from profviz.analysis.steps import step_index
from profviz.tables.arrays import Ints, Mask, mask_of
from profviz.tables.forest import nearest
from profviz.tables.model import Tables
from profviz.tables.nesting import Segments, self_segments
from profviz.tables.schema import Kind, Phase


class Charges(NamedTuple):
    """Amounts, each of one event (-1 for none) in one window."""

    row: Ints
    window: Ints
    amount: Ints


def is_collective(tables: Tables) -> Mask:
    return tables.of_kind(Kind.KERNEL) & tables.named(r"(?i)(?:void |_Z\d+)?[nr]ccl")


def on_one_lane(tables: Tables, members: Mask) -> Segments:
    """Where several of the members run at once, the last to start has the time."""
    lane = np.zeros(len(tables), dtype=np.int8)
    return self_segments(lane, tables.column("start_ns"), tables.end_ns, np.flatnonzero(members))


def host_layers(tables: Tables, on_worker: Mask, mark_ids: Ints) -> list[Segments]:
    """What the loop is waiting on, in order of precedence. The segments of a layer never overlap."""
    on_host = on_worker & tables.is_nested
    lane, phase = tables.lane, tables.column("phase")
    marks = tables.rows_of(mark_ids)
    is_call = tables.of_kind(Kind.OP, Kind.RUNTIME)
    if (marks >= 0).any():
        loop = np.bincount(lane[marks[marks >= 0]]).argmax()
    else:
        # The autograd engine's thread is never the loop's, however busy it is.
        weight = 1 + 1e6 * (is_call & (phase != Phase.BACKWARD))
        loop = np.bincount(lane[on_host], weight[on_host], 1).argmax()
    own = tables.self_segments(on_host & (lane == loop))
    is_working = (nearest(tables.parent, is_call) >= 0) | (phase == Phase.DATA)
    # A thread that runs no op is asleep, or at least not what the loop waits for.
    others = on_host & (lane != loop) & mask_of(lane[is_call & on_host], lane.max(initial=0) + 1)[lane]
    in_step = others & (phase != Phase.OTHER) & (phase != Phase.DATA)
    works = is_working[own.row]
    return [
        Segments(*(column[works] for column in own)),
        on_one_lane(tables, in_step),
        Segments(*(column[~works] for column in own)),
        on_one_lane(tables, others & ~in_step),
    ]


def overlay(layers: list[Segments], cuts_ns: Ints) -> Segments:
    """The time from the first cut to the last, each stretch owned by the first layer that covers it."""
    ends = [layer.start_ns + layer.dur_ns for layer in layers]
    # Most segments end where the next one starts.
    apart = [
        end[end != np.append(layer.start_ns[1:], -1)]
        for layer, end in zip(layers, ends, strict=True)
        if len(end)
    ]
    edges = np.sort(np.concatenate([cuts_ns, *(layer.start_ns for layer in layers), *apart]), kind="stable")
    edges = edges[np.append(True, np.diff(edges) > 0) & (edges >= cuts_ns.min()) & (edges <= cuts_ns.max())]
    owner, free = np.full(len(edges) - 1, -1, dtype=np.int64), np.arange(len(edges) - 1)
    for layer, end_ns in zip(layers, ends, strict=True):
        if len(end_ns) == 0:
            continue
        at_ns = edges[free]
        index = np.searchsorted(layer.start_ns, at_ns, "right") - 1
        covered = (index >= 0) & (at_ns < end_ns[index])
        owner[free[covered]] = layer.row[index[covered]]
        free = free[~covered]
    return Segments(owner, edges[:-1], np.diff(edges))


def wall_charges(tables: Tables, worker: str, windows: pd.DataFrame) -> Charges:
    """`windows` has one worker's `start_ns`, `dur_ns` and `mark_id`, in time order."""
    on_worker = tables.where("worker", worker.__eq__)
    work, communicates = tables.is_work & on_worker, is_collective(tables)
    # Communication that is hidden behind computing costs no time.
    layers = [on_one_lane(tables, work & ~communicates), on_one_lane(tables, work & communicates)]
    layers += host_layers(tables, on_worker, windows["mark_id"].to_numpy())
    pieces = overlay(layers, np.concatenate([windows["start_ns"], windows["start_ns"] + windows["dur_ns"]]))
    window = step_index(windows, pieces.start_ns)
    inside = window >= 0
    return Charges(pieces.row[inside], window[inside], pieces.dur_ns[inside])
