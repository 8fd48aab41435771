"""Tie each backward node to the forward op that created it.

An op is stamped with its thread's *next* node number, and only making a node advances the count.
So of the ops that carry a node's number on its forward thread, the last to start made it. A wrong
link is worse than none, so without an arrow from torch the two names must agree as well.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from profviz.analysis.backward import Backward, names_agree
from profviz.tables.arrays import Ints, Mask, group_numbers, latest_match, mask_of, split_by, take
from profviz.tables.model import Tables
from profviz.tables.schema import HOW_DTYPE, Kind

_ARROW, _SEQUENCE_NR, _INFERRED, _NONE = range(4)
# Writing to a view makes these beside the op's own node, under numbers that no op carries.
_VIEW_NODE = r"(?:.*: )?(?:torch::autograd::CopySlices|AsStridedBackward0?)$"
_MAX_INFERRED_GAP = 2
# Numbers alone match by chance, since every thread counts from 0. Most names must agree too.
_MIN_AGREEMENT = 0.75


class Links(NamedTuple):
    """One entry per entry of `Backward`."""

    forward: Ints
    how: Ints


class _Ops(NamedTuple):
    """The numbered ops. A run is one thread's life: the system reuses the ids of threads that ended."""

    rows: Ints
    run: Ints


def find_links(tables: Tables, backward: Backward) -> Links:
    node = backward.node
    number, start_ns = tables.column("sequence_nr"), tables.column("start_ns")
    ops = _numbered_ops(tables, backward)
    arrow = _trusted_arrows(tables, node)
    is_view_node = tables.named(_VIEW_NODE)[node]
    run = _forward_runs(tables, ops, node, arrow, ~is_view_node)

    def holder(nodes: Ints, below: int = 0) -> Ints:
        keys, wanted = [ops.run, number[ops.rows]], [run[nodes], number[node[nodes]] - below]
        return take(ops.rows, latest_match(keys, start_ns[ops.rows], wanted, start_ns[node[nodes]]))

    last = holder(np.arange(len(node)))
    agreed = _agree(tables, last, node)
    forward = np.where(agreed, last, -1)
    how = np.where(agreed, _SEQUENCE_NR, _NONE)
    forward[arrow >= 0], how[arrow >= 0] = arrow[arrow >= 0], _ARROW

    # Rebuilding a stale view for a custom Function takes the Function's number, and shifts its node up.
    is_function = ~tables.named("aten::")
    displaced = is_view_node & (forward < 0) & take(is_function, last, False)
    forward[displaced], how[displaced] = last[displaced], _INFERRED
    shifted = mask_of(last[displaced], len(tables))
    unclaimed = (last < 0) & (forward < 0) & (run >= 0)
    for gap in range(1, _MAX_INFERRED_GAP + 1):
        nodes = np.flatnonzero(unclaimed)
        below = holder(nodes, gap)
        fits = (below >= 0) & (is_view_node[nodes] | (shifted[below] & _agree(tables, below, node[nodes])))
        forward[nodes[fits]], how[nodes[fits]] = below[fits], _INFERRED
        unclaimed[nodes[below >= 0]] = False
    return Links(forward, how)


def _numbered_ops(tables: Tables, backward: Backward) -> _Ops:
    number = tables.column("sequence_nr")
    numbered = tables.of_kind(Kind.OP) & (number >= 0) & ~backward.spans(len(tables))
    rows = np.flatnonzero(numbered)
    # In a microsecond trace, sorting puts a short op after a longer one that started later.
    rows = rows[np.lexsort((tables.column("order")[rows], number[rows], tables.column("start_ns")[rows]))]
    rows = rows[np.argsort(tables.lane[rows], kind="stable")]
    restarts = (np.diff(number[rows], prepend=0) < 0) & (number[rows] == 0)
    new_thread = np.diff(tables.lane[rows], prepend=-1) != 0
    new_thread |= np.diff(tables.column("torch_thread")[rows], prepend=-1) != 0
    return _Ops(rows, np.cumsum(restarts | new_thread))


def _trusted_arrows(tables: Tables, node: Ints) -> Ints:
    """torch draws its arrow from the last op with the number, also where that op made no node."""
    arrow = tables.column("arrow_id")[node]
    from_aten = take(tables.named("aten::"), arrow, False)
    doubtful = tables.named(_VIEW_NODE)[node] | (from_aten & ~tables.named(r"\w+Backwards?\d*$")[node])
    return np.where(doubtful & ~_agree(tables, arrow, node), -1, arrow)


def _forward_runs(tables: Tables, ops: _Ops, node: Ints, arrow: Ints, named_after_op: Mask) -> Ints:
    """The run of each node's forward thread, which files give only as a number of torch's own."""
    number, thread = tables.column("sequence_nr"), tables.column("forward_thread")
    process, _ = group_numbers(tables.column("worker"), tables.column("process"))
    run_of_row = np.full(len(tables), -1, dtype=np.int64)
    run_of_row[ops.rows] = ops.run
    runs = split_by(run_of_row, ops.rows)
    firsts = np.array([rows[0] for rows in runs], dtype=np.int64)
    found = np.full(len(node), -1, dtype=np.int64)
    group, _ = group_numbers(process[node], thread[node])
    for nodes in split_by(group, np.flatnonzero(number[node] >= 0)):
        first = node[nodes[0]]
        candidates = np.flatnonzero(process[firsts] == process[first])
        known = tables.column("torch_thread")[firsts[candidates]]
        if (drawn := arrow[nodes][arrow[nodes] >= 0]).size:
            found[nodes] = np.bincount(run_of_row[drawn].clip(0)).argmax()
        elif thread[first] > 0 and (known >= 0).any():
            found[nodes] = run_of_row[firsts[candidates[known == thread[first]]]].max(initial=-1)
        else:
            witnesses = node[nodes[named_after_op[nodes]]]
            best = _fitting_run(tables, [runs[index] for index in candidates], witnesses)
            found[nodes] = -1 if best is None else run_of_row[best]
    return found


def _fitting_run(tables: Tables, runs: list[Ints], nodes: Ints) -> int | None:
    """A row of the one run whose numbers and names fit the nodes."""
    number, start_ns = tables.column("sequence_nr"), tables.column("start_ns")
    fitting: list[tuple[int, int]] = []
    for rows in runs:
        if len(nodes) == 0 or start_ns[rows[0]] > start_ns[nodes[-1]]:
            continue
        last = take(rows, latest_match([number[rows]], start_ns[rows], [number[nodes]], start_ns[nodes]))
        agreeing = int(_agree(tables, last, nodes).sum())
        if agreeing and agreeing >= _MIN_AGREEMENT * np.count_nonzero(last >= 0):
            fitting.append((agreeing, int(rows[0])))
    fitting.sort(reverse=True)
    if not fitting or (len(fitting) > 1 and fitting[0][0] == fitting[1][0]):
        return None
    return fitting[0][1]


def _agree(tables: Tables, forward: Ints, node: Ints) -> Mask:
    name, names = tables.column("name"), tables.events["name"].cat.categories
    op = take(name, forward)
    pair, first = group_numbers(op, name[node])
    verdicts = [op[i] >= 0 and names_agree(names[op[i]], names[name[node[i]]]) for i in first]
    return np.array(verdicts, dtype=bool)[pair]


def links_frame(tables: Tables, backward: Backward, links: Links) -> pd.DataFrame:
    def at(column: str, rows: Ints) -> "pd.api.extensions.ExtensionArray":
        values = tables.events[column]
        picked = (values.astype("Int64") if column == "dur_ns" else values).array.take(rows, allow_fill=True)
        return picked.remove_unused_categories() if isinstance(picked, pd.Categorical) else picked

    node, outer, forward = backward.node, backward.outer, links.forward
    return pd.DataFrame(
        {
            "forward_id": forward,
            "backward_id": node,
            "sequence_nr": tables.column("sequence_nr")[node],
            "how": pd.Categorical.from_codes(links.how, dtype=HOW_DTYPE),
            "forward_name": at("name", forward),
            "backward_name": at("name", node),
            "forward_ns": at("dur_ns", forward),
            "backward_ns": tables.column("dur_ns")[outer],
            "forward_device_ns": at("device_ns", forward),
            "backward_device_ns": at("device_ns", outer),
            **{column: at(column, node) for column in ("module", "source", "step", "phase", "worker")},
            "wrapper_id": np.where(outer != node, outer, -1),
        }
    )
