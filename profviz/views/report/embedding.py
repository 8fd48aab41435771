"""Embed a view in an HTML page, with all the tables that it needs."""

import json
from typing import Any

from profviz.views.explorer.data_source import Source, State
from profviz.views.explorer.trace.trace_data import MAX_PAGE_EVENTS, TraceSource
from profviz.views.report.html_fragments import table_html

EMBED_VARIABLE = "PROFVIZ_EMBED"
"""If this environment variable is set, as `profviz export` does, widgets display as embedded HTML."""

# A report's size budget is 3 MB plus 25 bytes per event. plotly and our scripts leave this much of the 3 MB.
_FREE_BYTES = 700_000
_BYTES_PER_EVENT = 25
_MIN_EVENTS = 1000


def view_config(source: Source, tabs: list[str] | None = None) -> dict[str, Any]:
    """The kind and tabs of a view, as the browser takes them. By default it has every tab."""
    return {"kind": source.kind, "tabs": [[tab, source.titles[tab]] for tab in tabs or source.titles]}


def view_html(
    source: Source,
    config: dict[str, Any],
    state: State,
    max_events: int | None = None,
) -> str:
    """A view's data as an HTML element. Without `max_events`, we keep as many events as fit the budget."""

    def fragment(page: Source) -> str:
        names = page.contents([tab for tab, _ in config["tabs"]])
        tables = {json.dumps(name): table for name, table in zip(names, page.tables_of(names), strict=True)}
        return table_html("view", {"config": config, "state": state, "tables": tables})

    if not isinstance(source, TraceSource):
        return fragment(source.for_page(state))
    allowed = _FREE_BYTES + _BYTES_PER_EVENT * len(source.tables)
    kept = min(len(source.tables), MAX_PAGE_EVENTS) if max_events is None else max_events
    while True:
        text = fragment(source.for_page(state, kept))
        if len(text) <= allowed or max_events is not None or kept <= _MIN_EVENTS:
            return text
        kept = int(kept * 0.8 * allowed / len(text))
