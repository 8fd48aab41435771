"""The flame graph's queries."""

from functools import lru_cache
from typing import Any

import numpy as np

from profviz.analysis.flames import Flame, Layout, Metric, WeighedTree, build_flame, weigh
from profviz.analysis.relations import Relations
from profviz.analysis.selecting import in_module
from profviz.analysis.visible import PythonFrames
from profviz.tables.arrays import Ints, mask_of
from profviz.tables.calltree import GROUP, MODULE, CallTree
from profviz.tables.forest import nearest, subtree_sums
from profviz.tables.model import Tables
from profviz.tables.schema import Phase
from profviz.views.explorer.wire import Answer
from profviz.views.text.labels import short_label

# A frame takes a phase's colour when this much of it is in that phase.
_MAINLY = 0.9


def label_columns(tree: CallTree) -> Answer:
    used, label = np.unique(tree.label, return_inverse=True)
    labels = [tree.labels[index] for index in used]
    return {
        "parent": tree.parent.astype(np.int32),
        "label": label.astype(np.int32),
        "names": [found.name for found in labels],
        "labels": [short_label(*found) for found in labels],
        "kinds": np.array([found.kind for found in labels], dtype=np.int8),
    }


class FlameQueries:
    def __init__(self, tables: Tables, relations: Relations) -> None:
        self._tables, self._relations = tables, relations

        # Each entry holds arrays as long as the trace, so few are kept.
        @lru_cache(maxsize=2)
        def flame(layout: Layout, python: PythonFrames) -> Flame:
            return build_flame(tables, layout, python)

        @lru_cache(maxsize=1)
        def weighed(
            layout: Layout, python: PythonFrames, metric: Metric, step: int | None, lane: int | None
        ) -> WeighedTree:
            return weigh(tables, flame(layout, python), metric, step, lane)

        self._cached = weighed

    def _weighed(self, view: dict[str, Any]) -> WeighedTree:
        return self._cached(*(view[name] for name in ("layout", "python", "metric", "step", "lane")))

    def tree(self, **view: Any) -> Answer:
        tree, _, weights, by_phase, folded = self._weighed(view)
        totals = np.stack([subtree_sums(tree.parent, own) for own in by_phase.T], axis=1)
        is_mixed = totals.max(axis=1) < _MAINLY * np.maximum(totals.sum(axis=1), 1)
        return {
            **label_columns(tree),
            "phase": np.where(is_mixed, Phase.OTHER, totals.argmax(axis=1)).astype(np.int8),
            "own": weights,
            "forward": totals[:, Phase.FORWARD],
            "backward": totals[:, Phase.BACKWARD],
            "folded": folded,
        }

    def rows(self, node: int, **view: Any) -> Ints:
        """The events that a frame stands for."""
        tree, shown, *_ = self._weighed(view)
        name, kind = tree.labels[tree.label[node]]
        if kind == MODULE:
            rows = self._relations.of_module(in_module(self._tables, name))
            in_step: Ints = rows[(view["step"] is None) | (self._tables.column("step")[rows] == view["step"])]
            return in_step
        if node == 0 or (kind == GROUP and view["layout"] != "bottom-up"):
            return np.empty(0, dtype=np.int64)
        nodes = np.arange(len(tree)) == node
        if view["layout"] == "bottom-up":
            # Under a function are its callers: the frame is the calls to the function made through them.
            nodes = nearest(tree.parent, nodes) >= 0
        return np.flatnonzero(shown & nodes[tree.node_of])

    def marks(self, selection: Ints, **view: Any) -> Answer:
        """The frames that hold selected events."""
        tree, shown, *_ = self._weighed(view)
        nodes = np.unique(tree.node_of[selection[shown[selection]]])
        if view["layout"] == "bottom-up":
            nodes = nearest(tree.parent, tree.parent == 0)[nodes]
        return {"marked": mask_of(nodes, len(tree))}
