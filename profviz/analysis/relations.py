"""From some events to those on the other end: launch and kernel, forward and backward."""

from functools import cached_property

import numpy as np

from profviz.analysis.visible import visible_rows
from profviz.tables.arrays import Ints, Mask, mask_of, take
from profviz.tables.forest import closest, nearest, nearest_above
from profviz.tables.model import Tables
from profviz.tables.schema import Phase


class Relations:
    """Each method takes sorted rows and gives sorted, distinct rows."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    @cached_property
    def _links(self) -> tuple[Ints, Ints, Ints]:
        """The rows of each link's forward op, node and wrapper."""
        links = self._tables.links
        forward, node, wrapper = (
            self._tables.rows_of(links[name].to_numpy())
            for name in ("forward_id", "backward_id", "wrapper_id")
        )
        whole = (forward >= 0) & (node >= 0)
        return forward[whole], node[whole], np.where(wrapper >= 0, wrapper, node)[whole]

    def inside(self, rows: Ints) -> Mask:
        """The rows and all that they hold."""
        tables = self._tables
        found = mask_of(rows, len(tables))
        if len(rows):
            # Events are in time order, so whatever the rows hold is in one stretch of the table.
            first = int(rows[0])
            last = int(np.searchsorted(tables.column("start_ns"), tables.end_ns[rows].max(), "right"))
            found[first:last] = nearest((tables.parent[first:last] - first).clip(-1), found[first:last]) >= 0
            # A call that sticks out of one of the rows, as on ROCm, is held by it too.
            if tables.caller is not tables.parent:
                found |= nearest(tables.caller, mask_of(rows, len(tables))) >= 0
        return found

    def outermost(self, rows: Ints) -> Ints:
        if len(rows) < 2:
            return rows
        outermost: Ints = rows[~take(self.inside(rows), self._tables.parent[rows], False)]
        return outermost

    def on_host(self, rows: Ints) -> Ints:
        """The rows, with device events replaced by their launches."""
        return _distinct(np.where(self._tables.is_host[rows], rows, self._tables.cause[rows]))

    def parents(self, rows: Ints) -> Ints:
        """The callers, past the library frames that the views hide."""
        tables = self._tables
        return _distinct(closest(tables.parent, visible_rows(tables, "user"), tables.parent[rows]))

    def launches(self, rows: Ints) -> Ints:
        return _distinct(self._tables.cause[rows[~self._tables.is_host[rows]]])

    def ops(self, rows: Ints) -> Ints:
        return _distinct(self._tables.rows_of(self._tables.column("op_id")[rows]))

    def kernels(self, rows: Ints) -> Ints:
        effects = self.effects(rows)
        kernels: Ints = effects[self._tables.is_work[effects]]
        return kernels

    def effects(self, rows: Ints) -> Ints:
        """What the rows led to on other lanes: device work, remote work and callbacks."""
        tables = self._tables
        return np.flatnonzero(
            (tables.is_work | tables.is_host) & take(self.inside(rows), tables.cause, False)
        )

    def caused(self, rows: Ints) -> Ints:
        """Remote work and callbacks that the rows led to."""
        effects = self.effects(rows)
        caused: Ints = effects[self._tables.is_host[effects]]
        return caused

    def causes(self, rows: Ints) -> Ints:
        """The calls that led to the remote work or callbacks in which the rows ran."""
        tables = self._tables
        outermost = closest(tables.parent, tables.cause >= 0, rows[tables.is_host[rows]])
        return _distinct(take(tables.cause, outermost))

    def forwards(self, rows: Ints) -> Ints:
        return _distinct(self._links[0][self._linked_backward(rows)])

    def backwards(self, rows: Ints) -> Ints:
        return _distinct(self._links[1][self._linked_forward(rows)])

    def link_ends(self, rows: Ints) -> tuple[Ints, Ints]:
        """The forward and backward rows of the links that these events are part of, or hold."""
        chosen = self._linked_forward(rows) | self._linked_backward(rows)
        return self._links[0][chosen], self._links[1][chosen]

    def module_calls(self, rows: Ints) -> Ints:
        """The module calls that the events ran in, or whose backward they are."""
        tables = self._tables
        origins = np.concatenate([self.on_host(rows), self.forwards(rows)])
        calls = _distinct(closest(tables.parent, tables.column("is_module"), origins))
        module = tables.column("module")
        matching: Ints = calls[np.isin(module[calls], module[rows])]
        return matching

    def of_module(self, in_module: Mask) -> Ints:
        """The outermost spans of some modules' work: their calls, and their backward nodes."""
        tables = self._tables
        work = in_module & tables.is_nested
        work &= tables.column("is_module") | (tables.column("phase") == Phase.BACKWARD)
        return np.flatnonzero(work & (nearest_above(tables.parent, work) < 0))

    def _linked_forward(self, rows: Ints) -> Mask:
        return self._touching(rows, self._links[0])

    def _linked_backward(self, rows: Ints) -> Mask:
        return self._touching(rows, self._links[2])

    def _touching(self, rows: Ints, ends: Ints) -> Mask:
        """Which `ends` are held by the rows, or are the closest one around a row."""
        size, rows = len(self._tables), self.on_host(rows)
        touched = self.inside(rows) | mask_of(closest(self._tables.parent, mask_of(ends, size), rows), size)
        return touched[ends]


def _distinct(rows: Ints) -> Ints:
    return np.unique(rows[rows >= 0])
