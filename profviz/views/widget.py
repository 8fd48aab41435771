"""The explorer as an ipywidgets widget: it relays queries to a `TraceSource`, and holds the selection."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import anywidget
import numpy as np
import pandas as pd
import traitlets

from profviz.tables.model import Tables
from profviz.tables.schema import PUBLIC_COLUMNS
from profviz.views.bundle import linked_module, style_sheet
from profviz.views.queries.source import TraceSource
from profviz.views.summary import summarize
from profviz.views.svg import flame_svg
from profviz.views.wire import encode

_DEFAULT_FLAME = {"layout": "top-down", "python": "user", "metric": "host", "step": None, "lane": None}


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


class Explorer(anywidget.AnyWidget):
    """One or more views of a trace. Get one from `trace.show`.

    >>> view = trace.show.flame()
    >>> view.selection = trace.events.nlargest(3, "self_ns").index
    >>> len(view.selected)
    3
    """

    _esm = linked_module("hosts/widget.js")
    _css = style_sheet()
    _config = traitlets.Dict().tag(sync=True)

    # Not synced: a selection can hold a million ids, and synced state may be saved into the notebook.
    selection = _EventIds(
        help="The ids of the selected events. Clicks set it, and setting it highlights them."
    )

    def __init__(self, tables: Tables, tabs: list[str], options: dict[str, Any]) -> None:
        self._source = TraceSource(tables)
        super().__init__(_config={"tabs": tabs, "options": options})
        self.on_msg(self._answer)

    @property
    def selected(self) -> pd.DataFrame:
        """The selected rows of `trace.events`."""
        return self._source.tables.events.loc[self.selection, PUBLIC_COLUMNS]

    @traitlets.observe("selection")
    def _announce_selection(self, change: Any) -> None:
        self._source.selection = np.sort(self._source.tables.rows_of(np.array(change["new"])))
        self.send({"event": "selection"})

    def _answer(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        try:
            if message["query"] == "select":
                self.selection = self._source.tables.ids_of(self._source.pick(**message["params"]))
                answer, buffers = encode({"count": len(self.selection)})
            else:
                answer, buffers = encode(self._source.answer(message["query"], message["params"]))
        except Exception as error:
            # The kernel has no cell to print this under, so the view that asked shows it.
            self.send({"request": message.get("request"), "error": f"{type(error).__name__}: {error}"})
        else:
            self.send({"request": message["request"], "answer": answer}, buffers)

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        text = summarize(self._source.tables)
        view = _DEFAULT_FLAME | self._config["options"].get("flame", {})
        picture = flame_svg(self._source.flame.tree(**view), view["metric"], text.splitlines()[:2])
        return data | {"text/plain": str(text), "image/svg+xml": picture}, metadata

    def __repr__(self) -> str:
        return f"<Explorer of {', '.join(self._config['tabs'])}>"
