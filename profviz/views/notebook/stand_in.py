"""A picture that takes a view's place in a notebook that is opened again after its kernel has gone.

JupyterLab always prefers an output's widget to its picture, and then says only "model not found". So the
picture is also put out after the widget, where a style shows it only below that error.
"""

import base64
import os
from collections.abc import Callable
from typing import Any

from profviz.views.report.embedding import EMBED_VARIABLE

# With ipywidgets 8, the output itself has the class `jupyter-widgets` only if its widget is missing. With 7,
# it always has.
_FAILED = ".jp-OutputArea-child:has(> .jp-OutputArea-output.jupyter-widgets):not(:has(.pv))"
_STYLE = (
    f"{_FAILED} + * .pv-stand-in {{ display: block !important }}"
    f"{_FAILED}:has(+ * .pv-stand-in) {{ display: none }}"
)
_HOW = "This is a picture, since the kernel of the view has gone. Run the cell again to bring the view back."


def picture_html(picture: str, caption: str) -> str:
    address = f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"
    return f'<img alt="A picture of the view" src="{address}"><p>{caption}</p>'


class WithStandIn:
    """For a class whose `_repr_mimebundle_` may give a widget."""

    _repr_mimebundle_: Callable[..., Any]

    @property
    def _ipython_display_(self) -> Callable[[], None] | None:
        """Without this method, IPython displays the one output of `_repr_mimebundle_`, as an export needs."""
        return None if os.environ.get(EMBED_VARIABLE) else self._display

    @_ipython_display_.setter
    def _ipython_display_(self, _: None) -> None:
        """ipywidgets 7 assigns None to it when a widget is closed."""

    def _display(self) -> None:
        from IPython.display import display

        bundle = self._repr_mimebundle_()
        data, metadata = bundle if isinstance(bundle, tuple) else (bundle, {})
        display(data, metadata=metadata, raw=True)
        if picture := data.get("image/svg+xml"):
            stand_in = f'<div class="pv-stand-in" style="display: none">{picture_html(picture, _HOW)}</div>'
            display({"text/html": f"<style>{_STYLE}</style>{stand_in}"}, raw=True)
