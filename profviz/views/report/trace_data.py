"""What a report needs in place of the kernel. web/report/types.js describes it.

Whatever needs analysis is worked out here, for the whole trace. The page only filters and sums.
"""

from typing import Any

import numpy as np
import pandas as pd

from profviz.analysis.derive.attribution import sources_with_lines
from profviz.analysis.fallbacks import fallback_rows
from profviz.analysis.flames import MAX_NODES, Layout, build_flame, flame_costs
from profviz.analysis.visible import PythonFrames, visible_rows
from profviz.tables.arrays import Ints, Mask, group_numbers, mask_of, sum_by, take
from profviz.tables.calltree import prune
from profviz.tables.combine import narrow
from profviz.tables.forest import subtree_sums
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Phase
from profviz.tables.units import counted
from profviz.views.explorer import details, links, ops, overview
from profviz.views.explorer.flame import label_columns
from profviz.views.explorer.source import TraceSource
from profviz.views.explorer.timeline import lane_list
from profviz.views.explorer.timeline_layout import lay_out
from profviz.views.explorer.wire import Answer
from profviz.views.text.labels import distinct_module_labels, short_label

MAX_EVENTS = 300_000
# Stands for all the steps that the report has no events of.
_OTHER_STEPS = -2


def trace_data(
    source: TraceSource, max_events: int
) -> tuple[list[tuple[str, dict[str, Any], Answer]], Answer]:
    """The answers that need no selection, and the columns from which the page gives the others."""
    tables = source.tables
    keep, steps, remark = _kept(tables, max_events)
    part = tables if keep.all() else narrow(tables, keep)
    info: Answer = source.answer("info", {}) | {"isLarge": False}
    if remark:
        info |= {
            "caveat": " ".join(filter(None, (info["caveat"], remark))),
            "isCut": True,
            "steps": [step for step in info["steps"] if step["step"] in steps],
            "typicalStep": info["typicalStep"] if info["typicalStep"] in steps else next(iter(steps), None),
            "extents": overview.extents(part),
        }
    questions: list[tuple[str, dict[str, Any]]] = [("overview", {}), ("findings", {}), ("memory", {})]
    questions += [
        ("ops", {"device": device, "per_step": each}) for device in (False, True) for each in (False, True)
    ]
    modes: list[PythonFrames] = ["user", "all", "none"] if info["hasPython"] else ["user"]
    layouts: list[Layout] = ["top-down", "causes"] if info["hasCauses"] else ["top-down"]
    trees = {
        f"{layout} {python}": _flame(tables, layout, python, keep, steps)
        for layout in layouts
        for python in modes
    }
    timelines = {python: lay_out(part, python) for python in modes}
    frame = links.in_forward_order(links.real_links(part))
    columns = {
        "events": _events(part),
        "links": links.links(part, None) | {"step": frame["step"].to_numpy(np.int32)},
        "linkRows": _link_rows(part),
        "flames": trees | {"modules": _flame(tables, "modules", "user", keep, steps)},
        "timelines": {
            python: {"lanes": lane_list(one), "rowOf": one.row_of} for python, one in timelines.items()
        },
        "histograms": [ops.histograms(tables, device) for device in (False, True)],
        "relations": list(details.RELATIONS.items()),
    }
    return [("info", {}, info), *((*one, source.answer(*one)) for one in questions)], columns


def _kept(tables: Tables, max_events: int) -> tuple[Mask, list[int], str | None]:
    """The events to embed, the steps that they cover whole, and a sentence if that is not all."""
    step, numbers = tables.column("step"), np.sort(tables.steps["step"].unique())
    if len(tables) <= max_events:
        return np.ones(len(tables), dtype=bool), numbers.tolist(), None
    sizes = pd.Series(step).value_counts().reindex(numbers, fill_value=0).cumsum()
    fitting = sizes.index[sizes <= max_events].tolist()
    keep = np.isin(step, fitting)
    what = f"the first {counted(len(fitting), 'step')} of {len(numbers):,}"
    if not keep.any():
        keep, fitting, what = (
            np.arange(len(tables)) < max_events,
            [],
            f"the first {counted(max_events, 'event')}",
        )
    remark = (
        f"To keep this file small, the timeline, the links and selections hold {what}. "
        "The overview, the flame graph and the op table cover the whole trace."
    )
    return keep, fitting, remark


def _events(tables: Tables) -> Answer:
    rows = np.arange(len(tables))

    def before(targets: Ints) -> Ints:
        """Rows as distances, which are small; 0 for none."""
        return np.where(targets >= 0, rows - targets, 0).astype(np.int32)

    def labelled(column: str) -> Answer:
        texts, code, kind = tables.texts(column), tables.column(column), tables.column("kind")
        index, first = group_numbers(code, kind)
        names = [texts[number] for number in code[first].tolist()]
        labels = [short_label(name, one) for name, one in zip(names, kind[first].tolist(), strict=True)]
        return {"index": index.astype(np.int32), "names": names, "labels": labels}

    name, key = labelled("name"), labelled("key")
    # Each name has one key, so the keys need no column of their own.
    key["index"] = key["index"][np.unique(name["index"], return_index=True)[1]]
    children_ns = sum_by(tables.parent, tables.column("dur_ns"), len(tables))
    flags = [
        *(
            tables.is_host,
            tables.is_nested,
            tables.is_work,
            tables.column("is_module"),
            tables.column("is_call"),
        ),
        *(tables.of_kind(Kind.OP, Kind.ANNOTATION, Kind.RUNTIME), visible_rows(tables, "user")),
        *(tables.events["device_ns"].isna().to_numpy(), mask_of(fallback_rows(tables)[0], len(tables))),
    ]
    sources = sources_with_lines(tables, np.arange(len(tables)))
    return {
        "id": tables.events.index.to_numpy(),
        "startNs": tables.column("start_ns"),
        "durNs": tables.column("dur_ns"),
        "name": name,
        "key": key,
        # Self time is nearly always the duration less the children's, so only the rest is sent.
        "selfRestNs": tables.column("self_ns") - tables.column("dur_ns") + children_ns,
        "deviceNs": np.where(tables.is_host, tables.column("device_ns"), 0),
        "parent": before(tables.parent),
        "cause": before(tables.cause),
        "op": before(tables.rows_of(tables.column("op_id"))),
        **{column: tables.column(column) for column in ("kind", "phase", "step")},
        "lane": tables.lane,
        "flags": sum(flag.astype(np.int32) << bit for bit, flag in enumerate(flags)),
        **{
            column: {"index": tables.column(column).astype(np.int32), "names": tables.texts(column)}
            for column in ("module", "shapes", "thread")
        },
        "source": {"index": sources.codes.astype(np.int32), "names": sources.categories.tolist()},
        "moduleLabels": list(map(distinct_module_labels(tables.texts("module")).get, tables.texts("module"))),
    }


def _link_rows(tables: Tables) -> Answer:
    frame = tables.links
    ends = {"forward": frame["forward_id"].to_numpy(), "node": frame["backward_id"].to_numpy()}
    rows = {
        name: tables.rows_of(ids)
        for name, ids in (ends | {"wrapper": frame["wrapper_id"].to_numpy()}).items()
    }
    return rows | {"remark": [details.LINK_REMARKS.get(how) for how in frame["how"]]}


def _flame(tables: Tables, layout: Layout, python: PythonFrames, keep: Mask, steps: list[int]) -> Answer:
    """A tree, and its costs in cells: one for each node, step, lane and phase that has any."""
    flame = build_flame(tables, layout, python)
    tree, costs = flame.tree, flame_costs(tables, flame)
    folded = max(0, len(tree) - MAX_NODES)
    if folded:
        totals = [
            subtree_sums(tree.parent, sum_by(take(tree.node_of, one.row, 0), one.amount, len(tree)))
            for one in costs.values()
        ]
        share = np.max([total / max(1, total[0]) for total in totals], axis=0)
        tree = prune(tree, share > np.sort(share)[folded - 1])
    row, step = (np.concatenate([getattr(cost, name) for cost in costs.values()]) for name in ("row", "step"))
    places = {
        "node": take(tree.node_of, row, 0),
        "step": np.where(np.isin(step, steps), step, _OTHER_STEPS),
        "lane": take(flame.lane, row),
        "phase": take(tables.column("phase"), row, Phase.OTHER),
    }
    cell, first = group_numbers(*places.values())
    order = np.lexsort([places[name][first] for name in ("node", "step")])
    ends = np.cumsum([len(cost.row) for cost in costs.values()])
    amounts = {
        metric: sum_by(cells, cost.amount, len(first))[order]
        for (metric, cost), cells in zip(costs.items(), np.split(cell, ends[:-1]), strict=True)
    }
    return {
        **label_columns(tree),
        "folded": folded,
        "nodeOf": tree.node_of[keep].astype(np.int32),
        "laneOf": flame.lane[keep],
        "cells": {name: values[first[order]].astype(np.int32) for name, values in places.items()},
        "amounts": amounts,
    }
