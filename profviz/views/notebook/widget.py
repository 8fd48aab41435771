"""The explorer as an ipywidgets widget."""

import os
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Protocol

import anywidget
import numpy as np
import pandas as pd
import traitlets

from profviz.tables.model import Tables
from profviz.tables.schema import PUBLIC_COLUMNS
from profviz.views.bundle import style_sheet, widget_module
from profviz.views.explorer.source import TraceSource
from profviz.views.explorer.wire import Answer, encode
from profviz.views.report.embedding import EMBED_VARIABLE, view_html


class _EventIds(traitlets.TraitType[list[int], Any]):
    """A list of ids that can be set from one id or any collection of them, such as `frame.index`."""

    def make_dynamic_default(self) -> list[int]:
        return []

    def validate(self, widget: Any, value: int | Iterable[int] | None) -> list[int]:
        ids = np.array([] if value is None else [value] if isinstance(value, Integral) else list(value))  # type: ignore[arg-type]
        if ids.size and (ids.ndim != 1 or ids.dtype.kind not in "iu"):
            raise traitlets.TraitError("selection takes event ids: integers from the index of trace.events.")
        # -1 is how the frames say "none", so a column of ids can be passed as it is.
        ids = pd.unique(ids[ids != -1].astype(np.int64))
        if len(unknown := ids[widget._source.tables.rows_of(ids) < 0]):
            raise traitlets.TraitError(f"The trace has no event with id {unknown[0]}.")
        return ids.tolist()  # type: ignore[no-any-return]


class Source(Protocol):
    """What a widget or a report shows."""

    kind: str
    """A key of `PARTS` in web/parts.js."""

    def answer(self, query: str, params: dict[str, Any]) -> Answer: ...

    def still(self, options: dict[str, Any]) -> tuple[str, str]:
        """A summary and an SVG, for wherever no front end runs."""


class View(anywidget.AnyWidget):
    """A widget that relays the front end's queries to a source."""

    _esm = widget_module()
    _css = style_sheet()
    _config = traitlets.Dict().tag(sync=True)

    def __init__(self, source: Source, tabs: list[str], options: dict[str, Any]) -> None:
        self._source = source
        super().__init__(_config={"kind": source.kind, "tabs": tabs, "options": options})
        self.on_msg(self._relay)

    def close(self) -> None:
        """Close the widget and let go of its data."""
        super().close()
        self.__dict__.pop("_source", None)

    def _answer(self, query: str, params: dict[str, Any]) -> Answer:
        return self._source.answer(query, params)

    def _forget(self) -> None:
        """Called when a view has left the page. ipywidgets keeps the widget itself for good."""

    def _relay(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if message.get("event") == "removed":
            return self._forget()
        try:
            answer, buffers = encode(self._answer(message["query"], message["params"]))
        except Exception as error:
            # The kernel has no cell to print this under, so the view that asked shows it.
            self.send({"request": message.get("request"), "error": f"{type(error).__name__}: {error}"})
        else:
            self.send({"request": message["request"], "answer": answer}, buffers)

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        text, picture = self._source.still(self._config["options"])
        if os.environ.get(EMBED_VARIABLE):
            return {"text/plain": str(text), "text/html": view_html(self._source, self._config)}, {}
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/plain": str(text), "image/svg+xml": picture}, metadata

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of a {self._config['kind']}: {', '.join(self._config['tabs'])}>"


class Explorer(View):
    """One or more views of a trace. Get one from `trace.show`.

    >>> view = trace.show.flame()
    >>> view.selection = trace.events.nlargest(3, "self_ns").index
    >>> len(view.selected)
    3
    """

    _source: TraceSource

    # Not synced: a selection can hold a million ids, and synced state may be saved into the notebook.
    selection = _EventIds(help="The selected events' ids. Clicks set it, and setting it highlights them.")

    def __init__(self, tables: Tables, tabs: list[str], options: dict[str, Any]) -> None:
        super().__init__(TraceSource(tables), tabs, options)

    @property
    def selected(self) -> pd.DataFrame:
        """The selected rows of `trace.events`."""
        return self._source.tables.events.loc[self.selection, PUBLIC_COLUMNS]

    def _forget(self) -> None:
        selection, self._source = self._source.selection, TraceSource(self._source.tables)
        self._source.selection = selection

    @traitlets.observe("selection")
    def _announce_selection(self, change: Any) -> None:
        self._source.selection = np.sort(self._source.tables.rows_of(np.array(change["new"])))
        self.send({"event": "selection"})

    def _answer(self, query: str, params: dict[str, Any]) -> Answer:
        if query != "select":
            return super()._answer(query, params)
        self.selection = self._source.tables.ids_of(self._source.pick(**params))
        return {}
