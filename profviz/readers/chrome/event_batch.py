"""What the reader asks of a batch of Chrome records, whichever parser has read them."""

from operator import attrgetter
from typing import Any, Protocol

import numpy as np

from profviz.arrays.indexing import Ints, Mask
from profviz.readers.chrome.records import ChromeEvent, Track
from profviz.readers.chrome.span_args import Args, DecodedArgs
from profviz.readers.chrome.timestamps import json_array, parse_microseconds
from profviz.readers.typed_columns import Coded, coded


class EventBatch(Protocol):
    tracks: Coded[tuple[Any, ...]]
    names: Coded[Any]

    def events(self, rows: Ints) -> list[ChromeEvent]:
        """Whole records, which is slow. It is for the rare kinds."""

    def times(self, field: str, rows: Ints) -> tuple[Ints, Ints]:
        """`ts` or `dur`, as `parse_microseconds` gives them."""

    def plain_ids(self, rows: Ints) -> tuple[Ints, Mask]:
        """Each record's `id`, and whether that is an int64 with no `id2` beside it."""

    def args(self, rows: Ints, struct: Any) -> Args: ...


class DecodedEvents:
    """The `EventBatch` of records that msgspec has decoded."""

    def __init__(self, events: list[ChromeEvent]) -> None:
        self._events = events
        self.tracks: Coded[tuple[Any, ...]] = coded(map(attrgetter(*Track._fields), events))
        self.names: Coded[Any] = coded(map(attrgetter("name"), events))

    def events(self, rows: Ints) -> list[ChromeEvent]:
        return list(map(self._events.__getitem__, rows.tolist()))

    def _values(self, field: str, rows: Ints) -> list[Any]:
        return list(map(attrgetter(field), self.events(rows)))

    def times(self, field: str, rows: Ints) -> tuple[Ints, Ints]:
        return parse_microseconds(self._values(field, rows))

    def plain_ids(self, rows: Ints) -> tuple[Ints, Mask]:
        ids = [
            one.id if type(one.id) is int and 0 <= one.id < 2**63 and one.id2 is None else -1
            for one in self.events(rows)
        ]
        return (found := np.array(ids, dtype=np.int64)), found >= 0

    def args(self, rows: Ints, struct: Any) -> Args:
        return DecodedArgs(json_array(self._values("args", rows)), struct)
