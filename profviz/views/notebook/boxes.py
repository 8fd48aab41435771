"""In the kernel of `profviz export`: take views and figures out of widgets, which a page can't run."""

import json
from typing import Any

PARTS_TYPE = "application/vnd.profviz.parts+json"
PLOTLY_TYPE = "application/vnd.plotly.v1+json"


def open_boxes() -> None:
    """Display a box or tabs as their children, and a `FigureWidget` as a plain figure."""
    from IPython import get_ipython

    formatter = get_ipython().display_formatter

    def parts(box: Any) -> dict[str, Any]:
        shown = [formatter.format(child)[0] for child in box.children]
        titles = [*getattr(box, "titles", ()), *[""] * len(shown)]
        # Sliders, buttons and progress bars have no form but their repr, and nothing to drive.
        kept = [
            {"title": title, "data": data}
            for title, data in zip(titles, shown, strict=False)
            if data.keys() & {"text/html", PLOTLY_TYPE, PARTS_TYPE}
        ]
        return {PARTS_TYPE: {"parts": kept}}

    formatter.mimebundle_formatter.for_type_by_name("ipywidgets.widgets.widget_box", "Box", parts)
    formatter.mimebundle_formatter.for_type_by_name("plotly.basewidget", "BaseFigureWidget", _plain_figure)


def _plain_figure(widget: Any) -> dict[str, Any]:
    return {PLOTLY_TYPE: json.loads(widget.to_json())}
