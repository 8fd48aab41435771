"""A view as a fragment of a page, with all the data that it can ask for."""

from collections.abc import Callable
from typing import Any

from profviz.views.explorer.source import TraceSource
from profviz.views.report.fragments import data_html
from profviz.views.report.packing import pack
from profviz.views.report.trace_data import MAX_EVENTS, trace_data

EMBED_VARIABLE = "PROFVIZ_EMBED"
"""Where this environment variable is set, a widget displays as such a fragment."""

# A report takes at most 3 MB and 25 bytes an event. plotly and the code leave this much of the 3 MB.
_FREE_BYTES = 700_000
_BYTES_PER_EVENT = 25
_LEAST_EVENTS = 1000


def view_html(
    source: Any,
    config: dict[str, Any],
    clean: Callable[[str], str] | None = None,
    max_events: int | None = None,
) -> str:
    """`source` is a `TraceSource`, or lists its `questions`. `clean` is applied to every text."""
    if not isinstance(source, TraceSource):
        answers = [(*question, source.answer(*question)) for question in source.questions()]
        return data_html("view", pack({"config": config, "answers": answers}, clean))
    allowed = _FREE_BYTES + _BYTES_PER_EVENT * len(source.tables)
    kept = min(len(source.tables), MAX_EVENTS) if max_events is None else max_events
    while True:
        answers, columns = trace_data(source, kept)
        text = pack({"config": config, "answers": answers, "trace": columns}, clean)
        if len(text) <= allowed or max_events is not None or kept <= _LEAST_EVENTS:
            return data_html("view", text)
        kept = int(kept * 0.8 * allowed / len(text))
