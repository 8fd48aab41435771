"""A finding about memory, and the phrases that its rules share."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from profviz.arrays.forest import closest
from profviz.arrays.indexing import Ints, Mask
from profviz.queries.memory.blocks import DeviceMemory
from profviz.queries.memory.frames import line_text
from profviz.queries.memory.places import Place, is_outermost_op
from profviz.tables.model import Tables
from profviz.tables.naming.labels import call_label, module_among, short_label
from profviz.tables.units import format_bytes


class Blocks(NamedTuple):
    """The blocks that a finding is about."""

    memory: DeviceMemory
    chosen: Mask


class MemoryFinding(NamedTuple):
    kind: str
    problem: str
    remedy: str
    cost_bytes: int
    figures: Mapping[str, float]
    blocks: Blocks | None = None
    saving_bytes: int | None = None
    saving: str = ""


def makers(tables: Tables, finding: MemoryFinding) -> Ints:
    """The ops that made a finding's blocks."""
    if finding.blocks is None:
        return np.zeros(0, dtype=np.int64)
    memory, chosen = finding.blocks
    rows = np.unique(memory["row"][chosen & (memory["row"] >= 0)])
    ops = closest(tables.caller, is_outermost_op(tables), rows)
    return np.unique(np.where(ops >= 0, ops, rows))


def placed(tables: Tables, place: Place, is_repeated: bool = False) -> str:
    """Such as `aten::addmm in mlp.fc, from forward (model.py:12)`, with the line's text if it is known."""
    parts = short_label(name) if (name := place.op or place.node) else "an allocation"
    if place.module and not is_repeated:
        parts += f" in {module_among(place.module, tables.texts('module'))}"
    if place.source:
        text = line_text(tables, place.source, place.line)
        parts += f" at {call_label(place.source, place.line)}{f', `{text}`' if text else ''}"
    return parts


def largest_place(tables: Tables, memory: DeviceMemory, blocks: Mask) -> str:
    """Where most of the bytes of these blocks are made, in words."""
    place, size = memory["place"][blocks], memory["bytes"][blocks]
    sites = [memory.places[at].stack for at in place.tolist()]
    totals: dict[tuple[str, ...], int] = {}
    for site, own in zip(sites, size.tolist(), strict=True):
        totals[site] = totals.get(site, 0) + own
    most = max(totals, key=totals.__getitem__)
    places = {at for at, site in zip(place.tolist(), sites, strict=True) if site == most}
    return placed(tables, memory.places[min(places)], len({memory.places[at].module for at in places}) > 1)


def peak_prediction(opening: str, memory: DeviceMemory, predicted_bytes: int) -> str:
    now, then = map(format_bytes, (memory.peak_bytes, predicted_bytes))
    return f"{opening}, the peak would go from {now} to about {then}."
