"""The call trees behind the flame graph, and what each node cost in each step, thread, phase and category."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from profviz.arrays.blocks import in_blocks
from profviz.arrays.forest import nearest, subtree_sums
from profviz.arrays.indexing import Ints, Mask, group_numbers, sum_by, take
from profviz.arrays.nesting import nest
from profviz.tables.call_tree import GROUP, MODULE, CallTree, Label, merge_paths, prune
from profviz.tables.lanes import is_one_process, lane_names
from profviz.tables.model import Tables
from profviz.tables.module_tree import module_parents
from profviz.tables.schema import PHASES, Kind
from profviz.tables.visible_frames import PythonFrames, visible_parents, visible_rows
from profviz.time.costs import METRICS, Costs, Metric, costs, event_counts

Layout: TypeAlias = Literal["top-down", "modules", "causes"]
MAX_NODES = 50_000


class FlameCosts(NamedTuple):
    """A call tree and its costs, summed for each combination of node, step, thread, phase and category."""

    tree: CallTree
    lane: Ints
    """Each event's thread. For a kernel or copy, the thread that launched it."""
    cells: pd.DataFrame
    """Sorted by step. Columns: node, step, lane (thread), phase, category, self costs, `events`."""
    folded: int
    """How many nodes were too narrow to draw, and were merged into their parents."""


def usual_metric(tables: Tables) -> Metric:
    """The default metric: wall time in a GPU run, where the host only enqueues kernels; else host time."""
    return "wall" if tables.is_work.any() else "host"


def _call_tree(tables: Tables, layout: Layout, python: PythonFrames) -> tuple[CallTree, Ints]:
    """The call tree, and the thread under which each event is shown."""
    python = "modules" if layout == "modules" else python
    visible = visible_rows(tables, python)
    host = visible & tables.is_nested
    parent = tables.with_crossings_mended(visible_parents(tables, python), host).copy()
    # In the tree, a CUDA graph's kernel goes under the op and modules that it was captured in. The op and
    # modules in turn go under the call that launched the graph.
    on_device = tables.is_work | (tables.column("captured_phase") >= 0)
    launch = np.where(on_device, tables.cause, -1)
    launcher = nearest(parent, host & ~tables.of_kind(Kind.RUNTIME))
    under = np.where(
        take(launcher, launch) >= 0, take(launcher, launch), np.where(take(host, launch, False), launch, -1)
    )
    parent[on_device] = np.where(tables.holder >= 0, tables.holder, under)[on_device]
    lane = np.where(launch >= 0, tables.lane[launch], tables.lane)

    members = host | on_device
    if layout == "causes":
        members |= tables.is_host & visible
        parent, lane = _under_causes(tables, parent, lane, members)
    label, first = group_numbers(tables.column("key"), tables.column("kind"))
    keys, key, kind = tables.texts("key"), tables.column("key"), tables.column("kind")
    labels = [Label(keys[key[row]], int(kind[row])) for row in first]
    if layout == "modules":
        return _by_module(tables, parent, label, labels, members), lane
    return _by_thread(tables, parent, label, labels, members, lane), lane


def _under_causes(tables: Tables, parent: Ints, lane: Ints, members: Mask) -> tuple[Ints, Ints]:
    """Put async events under the call that began them, and RPC work and callbacks under their trigger."""
    start_ns, is_async = tables.column("start_ns"), tables.column("is_async")
    on_host = np.flatnonzero(members & tables.is_host)
    began_in = nest(tables.lane, start_ns, np.where(is_async, start_ns, tables.end_ns), on_host)
    parent = np.where(is_async, began_in, parent)
    cause = take(nearest(tables.parent, members), tables.cause)
    # Only accept a parent that started earlier, so that no cycle can form.
    follows = tables.is_host & (cause >= 0) & (cause < np.arange(len(tables)))
    parent = np.where(follows, cause, parent)
    return parent, lane[nearest(parent, parent < 0)]


def _under_groups(
    parent: Ints, label: Ints, labels: list[Label], members: Mask, groups: list[Label], group_parent: Ints
) -> CallTree:
    """Build the tree with an extra node for each of `groups`. In `parent`, group i is `len(parent) + i`."""
    size = len(parent)
    return merge_paths(
        np.concatenate([parent, np.where(group_parent >= 0, group_parent + size, -1)]),
        np.concatenate([label, len(labels) + np.arange(len(groups))]),
        labels + groups,
        np.concatenate([members, np.ones(len(groups), dtype=bool)]),
    )


def _by_thread(
    tables: Tables, parent: Ints, label: Ints, labels: list[Label], members: Mask, lane: Ints
) -> CallTree:
    names = lane_names(tables)
    host_lanes = np.unique(lane[members & tables.is_host])
    one_process = is_one_process(tables)
    groups = [Label(own if one_process else f"{group} · {own}", GROUP) for group, own in names]
    groups.append(Label("launch not recorded", GROUP))
    unlaunched = tables.is_work & (tables.cause < 0)
    group = np.where(unlaunched, len(names), lane if len(host_lanes) > 1 else -1)
    parent = np.where((parent < 0) & members & (group >= 0), group.astype(np.int64) + len(tables), parent)
    tree = _under_groups(parent, label, labels, members, groups, np.full(len(groups), -1))
    return replace(tree, node_of=tree.node_of[: len(tables)])


def _by_module(tables: Tables, parent: Ints, label: Ints, labels: list[Label], members: Mask) -> CallTree:
    module, phase, is_call = tables.column("module"), tables.column("phase"), tables.column("is_module")
    in_module = np.flatnonzero(module >= 0)
    position, first = group_numbers(module[in_module])
    known = tables.texts("module")
    paths = [known[code] for code in module[in_module[first]]]
    groups = [Label(path, MODULE) for path in paths]
    groups += [
        Label(f"{name}, no module" if name in ("forward", "backward") else name, GROUP) for name in PHASES
    ]
    group = phase.astype(np.int64) + len(paths)
    group[in_module] = position
    stays = (take(group, parent) == group) & (take(phase, parent) == phase) & ~take(is_call, parent, False)
    parent = np.where(stays, parent, group + len(tables))
    group_parent = np.concatenate([module_parents(paths), np.full(len(PHASES), -1)])
    tree = _under_groups(parent, label, labels, members & ~is_call, groups, group_parent)
    node_of = np.where(is_call, tree.node_of[group + len(tables)], tree.node_of[: len(tables)])
    return replace(tree, node_of=node_of)


def _shown_costs(tables: Tables, tree: CallTree) -> dict[str, Costs]:
    """Move a hidden frame's cost to its closest shown caller. A cost with no event goes to the root."""
    in_tree, found = tree.node_of >= 0, dict[str, Costs]()
    shown = nearest(tables.caller, in_tree)
    for metric in METRICS:
        own = costs(tables, metric)
        own = own._replace(row=take(shown, own.row))
        # A library's background threads mostly sleep, so drop host time that has no shown caller.
        found[metric] = own.only(own.row >= 0 if metric == "host" else ~own.is_left_out)
    return found | {"events": event_counts(tables, np.flatnonzero(in_tree))}


def flame_costs(tables: Tables, layout: Layout, python: PythonFrames) -> FlameCosts:
    tree, lane = _call_tree(tables, layout, python)
    shown, folded = _shown_costs(tables, tree), 0
    if len(tree) > MAX_NODES:
        own = [sum_by(take(tree.node_of, one.row, 0), one.amount, len(tree)) for one in shown.values()]
        totals = [subtree_sums(tree.parent, amounts) for amounts in own]
        # Keep the nodes with the largest share of any metric. A kept node's parent is always kept too.
        share = np.max([total / max(1, total[0]) for total in totals], axis=0)
        keep = share > np.sort(share)[-MAX_NODES - 1]
        keep[0] = True
        tree, folded = prune(tree, keep), int(np.count_nonzero(~keep))
    return FlameCosts(tree, lane, _cells(tables, tree.node_of, lane, shown), folded)


def _cells(tables: Tables, node_of: Ints, lane: Ints, shown: dict[str, Costs]) -> pd.DataFrame:
    category = tables.column("category")

    def summed(metric: str, block: slice) -> list[Ints]:
        row, step, phase, _, amount, _ = shown[metric].only(block)
        places = [take(node_of, row, 0), step, take(lane, row), phase, take(category, row)]
        cell, first = group_numbers(*places)
        return [*(values[first] for values in places), sum_by(cell, amount, len(first))]

    parts = {metric: in_blocks(partial(summed, metric), len(own.row)) for metric, own in shown.items()}
    *places, amounts = map(np.concatenate, zip(*chain.from_iterable(parts.values()), strict=True))
    cell, first = group_numbers(*places)
    order = np.lexsort((places[0][first], places[1][first]))
    names = ("node", "step", "lane", "phase", "category")
    cells = {name: values[first[order]].astype(np.int32) for name, values in zip(names, places, strict=True)}
    stops = np.cumsum([sum(len(part[0]) for part in own) for own in parts.values()])
    for metric, own_cells, own in zip(shown, np.split(cell, stops), np.split(amounts, stops), strict=False):
        cells[metric] = sum_by(own_cells, own, len(first))[order]
    return pd.DataFrame(cells, copy=False)
