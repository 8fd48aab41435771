"""What a widget or a page shows: a trace, a diff, a job or instruction counts, as named tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from profviz.views.explorer.wire import Table, pack

Name: TypeAlias = tuple[Any, ...]
"""A kind of table and its parameters, such as `("flame", "top-down", "user")`."""
State: TypeAlias = dict[str, Any]
"""How a view looks: `tab`, `search`, `shared`, and a section for each tab. web/explorer.js writes it."""

MAX_HELD_EVENTS = 1_000_000
"""Up to this many, the browser holds everything. Above, it fetches the events that are looked at."""


class Source(ABC):
    kind: str
    """The folder of web/ that has its tabs."""
    titles: dict[str, str]
    """Of its tabs, in their order."""
    fetches = False
    """Whether it is too large to hold, so that the browser asks for more as the user looks around."""
    makers: Mapping[str, Callable[..., Table]]
    """For each kind of table, the function that takes its parameters. Every source has `info`."""

    @abstractmethod
    def contents(self, tabs: list[str]) -> list[Name]:
        """The tables that these tabs need to work without a kernel, the most urgent first."""

    @abstractmethod
    def still(self, state: State) -> tuple[str, str]:
        """A summary and an SVG, for wherever no front end runs."""

    @abstractmethod
    def for_page(self, state: State) -> "Source":
        """This source with as much as a page can hold, and with what `state` shows."""

    def table(self, kind: str, *parameters: Any) -> Table:
        return self.makers[kind](*parameters)

    def packed(self, name: Name) -> bytes:
        return pack(self.table(*name))

    def forget(self) -> None:  # noqa: B027
        """Let go of what was kept to make further tables from."""
