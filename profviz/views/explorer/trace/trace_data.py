"""`TraceSource` supplies the explorer with the tables of one trace."""

import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import chain

import numpy as np

from profviz.arrays.blocks import in_threads
from profviz.queries.code.functions import with_cell_keys
from profviz.tables.model import Tables, cached_per_trace
from profviz.tables.redaction.excerpts import excerpted
from profviz.views.explorer import trace
from profviz.views.explorer.data_source import Name, Source, State
from profviz.views.explorer.serialization import Table
from profviz.views.explorer.trace import code, events, info, repro_tables, what_if_tables
from profviz.views.explorer.trace.overview_tab import preview
from profviz.views.explorer.trace.split_trace import SplitTrace
from profviz.views.explorer.trace.tab import Tab
from profviz.views.static_pictures import flame_svg
from profviz.views.text.summary import as_summary, summarize

MAX_PAGE_EVENTS = 300_000


def _declared_tabs() -> dict[str, Tab]:
    modules = [found.name for found in pkgutil.iter_modules(trace.__path__) if found.name.endswith("_tab")]
    tabs = {name.removesuffix("_tab"): import_module(f"{trace.__name__}.{name}").TAB for name in modules}
    return dict(sorted(tabs.items(), key=lambda item: item[1].place))


TABS = _declared_tabs()
_MAKERS: dict[str, Callable[..., Table]] = {
    "info": info.info,
    "events": events.events,
    "arguments": events.arguments,
    "code": code.code,
    "repro": repro_tables.repro,
    "page-repros": repro_tables.page_repros,
    "what-if": what_if_tables.what_if,
    "what-if-selected": what_if_tables.what_if_selected,
}
_MAKERS |= {kind: make for tab in TABS.values() for kind, make in tab.makers.items()}


class TraceSource(Source):
    """`max_events` limits the events for an HTML page, which then includes the event at `wanted_row`."""

    kind = "trace"

    def __init__(self, tables: Tables, max_events: int | None = None, wanted_row: int = 0) -> None:
        self.tables = with_cell_keys(excerpted(tables))
        self.max_events, self.wanted_row = max_events, wanted_row
        self.titles = {name: tab.title for name, tab in TABS.items() if tab.has_data(tables)}
        self.titles = self.titles or {"overview": TABS["overview"].title}
        self.forget()

    def forget(self) -> None:
        self._trace = SplitTrace(self.tables, self.max_events, self.wanted_row)
        self.fetches = self._trace.fetches
        self.makers = {kind: partial(make, self._trace) for kind, make in _MAKERS.items()}

    def contents(self, tabs: list[str]) -> list[Name]:
        part = self._trace.first_part(info.typical_step(self.tables))
        names: list[Name] = [("info",)]
        for tab in (TABS[name] for name in tabs):
            names += tab.contents(self._trace, part) if tab.contents else [(kind,) for kind in tab.makers]
            # The first tab is the open one. Only a click in it may need the events.
            names += [("events", part)] * (("events", part) not in names)
        names += [("code",)] if len(self.tables.code) else []
        names += (
            [*what_if_tables.page_questions(self.tables), ("page-repros",)] if self._trace.is_page else []
        )
        if not self._trace.is_page and not self.fetches:
            names += [
                ("arguments", part, block) for block in range(-(-len(self.tables) // events.ARGUMENT_ROWS))
            ]
        return names

    def tables_of(self, names: list[Name]) -> list[Table]:
        # The pictures share no work with the other tables, and NumPy releases the GIL.
        pictures = [name for name in names if name[0] in TABS["flame"].makers | TABS["timeline"].makers]
        others = [name for name in names if name not in pictures]
        made = chain.from_iterable(in_threads(super().tables_of, (pictures, others), len(self.tables)))
        return list(map(dict(zip([*pictures, *others], made, strict=True)).__getitem__, names))

    def packed(self, name: Name) -> bytes:
        if self._trace.is_cut:
            return super().packed(name)
        # Serialized tables are small, so cache them on the trace, where all of its widgets share them.
        known = _packed_tables(self.tables)
        if name not in known:
            known[name] = super().packed(name)
        return known[name]

    def for_page(self, state: State, max_events: int = MAX_PAGE_EVENTS) -> "TraceSource":
        return TraceSource(self.tables, max_events, _row_in_view(self.tables, state))

    def still(self, state: State) -> tuple[str, str]:
        options = state.get("flame", {})
        if len(self.tables) <= info.LARGE_EVENTS:
            text, tables = summarize(self.tables), self.tables
        else:
            # The widget will replace the static picture at once, so draw it from a sample to save time.
            tables, lines = preview(self.tables)
            text, options = as_summary(lines), options | {"step": None, "lane": None}
        return text, flame_svg(tables, options, text.splitlines()[:2])


def _row_in_view(tables: Tables, state: State) -> int:
    """An event that the user is looking at: in the open tab's step or zoom, else selected, else the first."""
    shown = state.get(state.get("tab", ""), {})
    selected = tables.rows_of(np.array(state.get("shared", {}).get("ids", [])[:1], dtype=np.int64))
    step, (low_ns, high_ns) = shown.get("step"), shown.get("zoom", (0, 0))
    if isinstance(step, int):
        return int((tables.column("step") == step).argmax())
    is_in_view = (tables.column("start_ns")[selected] <= high_ns) & (tables.end_ns[selected] >= low_ns)
    if low_ns > 0 and not is_in_view.any():
        return min(int(np.searchsorted(tables.column("start_ns"), low_ns)), len(tables) - 1)
    return int(selected.max(initial=0))


@cached_per_trace
def _packed_tables(_tables: Tables) -> dict[Name, bytes]:
    return {}
