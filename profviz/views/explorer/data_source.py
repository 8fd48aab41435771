"""The interface through which the explorer gets its data, as named tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from profviz.views.explorer.serialization import Table, pack

Name: TypeAlias = tuple[Any, ...]
"""A kind of table and its parameters, such as `("flame", "top-down", "user")`."""
State: TypeAlias = dict[str, Any]
"""The UI state, as web/explorer.js saves it: `tab`, `search`, `shared`, and a section for each tab."""

MAX_HELD_EVENTS = 1_000_000
"""Up to this many events, the browser loads the whole trace. Above it, it fetches only the part in view."""


class Source(ABC):
    kind: str
    """The name of the folder in web/ that draws this source's tabs, such as "job"."""
    titles: dict[str, str]
    """The title of each tab by its name, in display order."""
    fetches = False
    """Whether the browser keeps asking for tables after the first load, because it can't hold them all."""
    makers: Mapping[str, Callable[..., Table]]
    """Maps each kind of table to the function that builds it. Every source must have an `info` table."""

    @abstractmethod
    def contents(self, tabs: list[str]) -> list[Name]:
        """The tables that these tabs need when no Python is running, as in a report. Most urgent first."""

    @abstractmethod
    def still(self, state: State) -> tuple[str, str]:
        """A summary and a static SVG, for viewers that don't run widgets, such as GitHub."""

    @abstractmethod
    def for_page(self, state: State) -> "Source":
        """A copy that is cut down to fit in an HTML page, and still has what `state` shows."""

    def table(self, kind: str, *parameters: Any) -> Table:
        return self.makers[kind](*parameters)

    def tables_of(self, names: list[Name]) -> list[Table]:
        return [self.table(*name) for name in names]

    def packed(self, name: Name) -> bytes:
        return pack(self.table(*name))

    def forget(self) -> None:  # noqa: B027
        """Free the caches that tables are built from."""
