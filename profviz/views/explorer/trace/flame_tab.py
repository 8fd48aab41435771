"""The Flame tab's data: call trees, each event's node, and costs. A *cell* is the cost of one node for one
step, thread, phase and category."""

import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, group_numbers, take
from profviz.arrays.pandas_versions import STR
from profviz.queries.event_labels import distinct_label
from profviz.queries.flame_graphs import FlameCosts, Layout, flame_costs
from profviz.queries.modules.folding import folds, group_names, search_names
from profviz.tables.call_tree import MODULE, Label
from profviz.tables.model import Tables
from profviz.tables.module_tree import of_modules
from profviz.tables.naming.labels import short_label
from profviz.tables.visible_frames import PythonFrames
from profviz.views.explorer.data_source import Name
from profviz.views.explorer.serialization import Table
from profviz.views.explorer.trace.info import has_causes, python_choices
from profviz.views.explorer.trace.split_trace import ONLY, SplitTrace
from profviz.views.explorer.trace.tab import Tab

_PLACES = ["node", "step", "lane", "phase", "category"]


def tree(trace: SplitTrace, layout: Layout, python: PythonFrames) -> Table:
    """A call tree and its costs. For a trace too large to send whole, costs are summed over the steps. The
    browser gets the costs of a single step from `cells`."""
    flame = trace.latest(flame_costs, layout, python)
    used, label = np.unique(flame.tree.label, return_inverse=True)
    labels, found = [flame.tree.labels[index] for index in used], flame.cells
    if trace.is_cut:
        found = found.assign(step=np.int32(-1)).groupby(_PLACES, as_index=False).sum()
    return {
        "parent": flame.tree.parent.astype(np.int32),
        "label": label.astype(np.int32),
        "names": [one.name for one in labels],
        "labels": [distinct_label(trace.tables, *one) for one in labels],
        "kinds": np.array([one.kind for one in labels], dtype=np.int8),
        "isUsers": np.array([trace.tables.is_user_frame(one.name) for one in labels], dtype=np.uint8),
        "repeats": _repeats(trace.tables, labels),
        "folded": flame.folded,
        "cells": _columns(found),
        "exampleId": _examples(trace, flame) if trace.fetches else None,
    }


def cells(trace: SplitTrace, layout: Layout, python: PythonFrames, step: int | None) -> Table:
    """The costs of one step. With None, those of all the steps on a page, which may have thousands."""
    found = trace.latest(flame_costs, layout, python).cells
    return _columns(found[found["step"].isin(trace.part(ONLY).steps if step is None else [step])])


def nodes(trace: SplitTrace, layout: Layout, python: PythonFrames, part: int) -> Table:
    flame, keep = trace.latest(flame_costs, layout, python), trace.part(part).keep
    return {"nodeOf": flame.tree.node_of[keep].astype(np.int32), "laneOf": flame.lane[keep]}


def _repeats(tables: Tables, labels: list[Label]) -> Table:
    """For each label of a module or module call, its group, such as `layers.*` for `layers.3`. The browser
    merges sibling nodes of the same group."""
    paths, folded = tables.texts("module"), folds(tables)
    calls = np.flatnonzero(tables.column("is_module"))
    calls = calls[group_numbers(tables.column("key")[calls])[1]]
    keys, modules = tables.events["key"].iloc[calls], tables.column("module")[calls].tolist()
    of_call, of_path = dict(zip(keys, modules, strict=True)), {path: code for code, path in enumerate(paths)}
    module = np.array([(of_path if one.kind == MODULE else of_call).get(one.name, -1) for one in labels])
    groups = of_modules(tables, "module_group")
    group, first = group_numbers(pd.factorize(pd.Index(groups, dtype=STR))[0])
    names, searched = group_names(tables), [*search_names(tables), ""]
    return {
        "group": take(group, module).astype(np.int32),
        "oddRatio": take(folded.odd_ratio[folded.of_module], module, np.nan),
        "search": [searched[one] for one in module],
        "paths": [groups[one] for one in first],
        "labels": [short_label(names[one], MODULE) for one in first],
    }


def _columns(found: pd.DataFrame) -> Table:
    return {name: found[name].to_numpy() for name in map(str, found)}


def _examples(trace: SplitTrace, flame: FlameCosts) -> Ints:
    """One event id for each flame node, so that the browser knows which events to fetch on a click."""
    rows = np.flatnonzero(flame.tree.node_of >= 0)
    example = np.full(len(flame.tree), -1, dtype=np.int64)
    example[flame.tree.node_of[rows]] = rows
    return trace.tables.ids_of(example).astype(np.int32)


def _contents(trace: SplitTrace, part: int) -> list[Name]:
    layouts = ["top-down", "causes"] if has_causes(trace.tables) and not trace.fetches else ["top-down"]
    trees = [(layout, python) for layout in layouts for python in python_choices(trace)]
    names: list[Name] = []
    # The by-module flame graph has no Python frames, so it is sent once and not per Python filter.
    for one in [trees[0], ("modules", "user"), *trees[1:]]:
        names += [("flame", *one), ("nodes", *one, part)]
        names += [("cells", *one, None)] * (trace.is_cut and trace.is_page)
    return names


TAB = Tab("Flame", 20, {"flame": tree, "cells": cells, "nodes": nodes}, _contents)
