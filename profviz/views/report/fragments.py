"""The pieces of an offline page. Data is base64 in an inert script, so no name can become markup."""

import json
from functools import cache
from typing import Any

from profviz.views.bundle import linked_module, style_sheet
from profviz.views.report.packing import compressed_text

CONTENT_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data: blob:; "
    "base-uri 'none'; form-action 'none'"
)


def data_html(role: str, text: str) -> str:
    """`role` tells web/hosts/page.js what to make of it."""
    return f'<script type="application/octet-stream" data-profviz="{role}">{text}</script>'


def figure_html(figure: dict[str, Any]) -> str:
    """`figure` is a plotly figure as JSON has it."""
    return data_html("figure", compressed_text(json.dumps(figure).encode()))


def page_scripts(plotly: bool) -> str:
    """For the end of the body. They bring every fragment of the page to life."""
    module = linked_module("hosts/page.js")
    library = _plotly_html() if plotly else ""
    return f'<style>{style_sheet()}</style>{library}<script type="module">{module}</script>'


@cache
def _plotly_html() -> str:
    from plotly.offline import get_plotlyjs

    return data_html("plotly", compressed_text(get_plotlyjs().encode()))
