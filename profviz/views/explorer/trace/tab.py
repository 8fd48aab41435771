"""How a tab of the trace's explorer is declared."""

from collections.abc import Callable
from typing import NamedTuple

from profviz.tables.model import Tables
from profviz.views.explorer.source import Name
from profviz.views.explorer.trace.parts import HeldTrace
from profviz.views.explorer.wire import Table


class Tab(NamedTuple):
    """The `TAB` of a module `NAME_tab.py` here. A `*-tab.js` in web/trace/ draws it."""

    title: str
    place: int
    """Tabs stand in the order of this number."""
    makers: dict[str, Callable[..., Table]]
    """Its kinds of table. Each function takes the `HeldTrace`, and then the table's parameters."""
    contents: Callable[[HeldTrace, int], list[Name]]
    """The tables that it needs to work without a kernel. The number is that of the part that is held."""
    has_data: Callable[[Tables], bool] = lambda _tables: True
    """Whether a trace gets the tab."""
