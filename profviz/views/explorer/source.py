"""One trace and one selection, answering the explorer's queries."""

from collections.abc import Callable
from typing import Any

import numpy as np

from profviz.analysis.relations import Relations
from profviz.analysis.selecting import in_module
from profviz.tables.arrays import Ints
from profviz.tables.model import Tables
from profviz.views.explorer import details, links, ops, overview
from profviz.views.explorer.flame import FlameQueries
from profviz.views.explorer.timeline import TimelineQueries, timeline_memory
from profviz.views.explorer.wire import Answer
from profviz.views.notebook.stills import flame_svg
from profviz.views.text.summary import as_summary, summarize

DEFAULT_FLAME = {"layout": "top-down", "python": "user", "metric": "host", "step": None, "lane": None}


class TraceSource:
    """`selection` holds sorted rows. The front end says what was clicked, and this finds the events."""

    kind = "trace"

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.selection: Ints = np.empty(0, dtype=np.int64)
        self.relations = relations = Relations(tables)
        self.flame = flame = FlameQueries(tables, relations)
        timeline = TimelineQueries(tables, relations)
        self._queries: dict[str, Callable[..., Answer]] = {
            "info": lambda: overview.info(tables),
            "overview": lambda: overview.overview(tables),
            "preview": lambda: overview.first_look(tables),
            "findings": lambda: overview.findings(tables),
            "flame": flame.tree,
            "flame_marks": lambda **view: flame.marks(self.selection, **view),
            "lanes": timeline.lanes,
            "memory": lambda: timeline_memory(tables),
            "slices": lambda **window: timeline.slices(self.selection, **window),
            "arrows": lambda python: timeline.arrows(self.selection, python),
            "find": lambda **search: timeline.find(self.selection, **search),
            "range": timeline.totals,
            "links": lambda step: links.links(tables, step),
            "link_marks": lambda: links.marks(tables, relations, self.selection),
            "ops": lambda **options: ops.table(tables, **options),
            "spread": lambda device: ops.spread(tables, self.selection, device),
            "details": lambda: {"details": details.describe(tables, relations, self.selection)},
        }
        self._pickers: dict[str, Callable[..., Ints]] = {
            "events": lambda ids: tables.rows_of(np.array(ids)),
            "frame": flame.rows,
            "op": lambda key, device: ops.rows(tables, key, device),
            "fallback": lambda key: overview.fallback_calls(tables, key),
            "module": lambda path: relations.of_module(in_module(tables, path)),
            "links": lambda ids: links.rows(tables, ids),
            "related": lambda relation: details.follow(tables, relations, self.selection, relation),
        }

    def answer(self, query: str, params: dict[str, Any]) -> Answer:
        return self._queries[query](**params)

    def still(self, options: dict[str, Any]) -> tuple[str, str]:
        view = DEFAULT_FLAME | options.get("flame", {})
        if len(self.tables) <= overview.LARGE_EVENTS:
            text, flame = summarize(self.tables), self.flame
        else:
            # The live view must not wait for a picture that it will replace.
            part, lines = overview.preview(self.tables)
            text, flame = as_summary(lines), TraceSource(part).flame
            view |= {"step": None, "lane": None}
        return text, flame_svg(flame.tree(**view), view["metric"], text.splitlines()[:2])

    def pick(self, by: str, **params: Any) -> Ints:
        """The rows that a click means."""
        rows = self._pickers[by](**params)
        return np.unique(rows[rows >= 0])
