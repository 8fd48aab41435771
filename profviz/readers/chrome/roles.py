"""What each kind of Chrome record is to the reader."""

from enum import IntEnum

from profviz.readers.chrome.dialects import ARROW_CATS
from profviz.readers.chrome.records import Track

# Kineto marks the start and end of the recording with instants under these pids.
_BOOKKEEPING_PIDS = ("", "Traces", "Spans")


class Role(IntEnum):
    """How to read an event. It depends only on the event's `Track`: its ph, cat, pid and tid."""

    SKIP = 0
    SPAN = 1
    BEGIN_OR_END = 2
    ARROW = 3
    INSTANT = 4
    LABEL = 5
    UNKNOWN = 6


TIMED = (Role.SPAN, Role.ARROW, Role.INSTANT)
"""The records that can be tested against a time range. A begin or an end has no duration for that."""


def role_of(track: Track) -> Role:
    if track.ph == "M":
        return Role.LABEL
    if track.cat == "Trace" or (track.ph in ("i", "I") and track.pid in _BOOKKEEPING_PIDS):
        return Role.SKIP
    if track.ph in ("s", "t", "f"):
        return Role.ARROW if track.cat in ARROW_CATS and track.ph != "t" else Role.SKIP
    # "X" is a complete span, but torch's Python exporter also writes allocations as "X", in this category.
    if track.ph == "X" and track.cat != "cpu_instant_event":
        return Role.SPAN
    if track.ph in ("B", "E", "b", "e", "S", "F"):
        return Role.BEGIN_OR_END
    return Role.UNKNOWN if track.ph is None else Role.INSTANT
