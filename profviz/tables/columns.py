"""The columns of the events: their types, their values in older files, and their place in the details pane.

Events are sorted by start, longer first, and `id` rises in that order, so a parent precedes its
children. Times are integer nanoseconds from `meta["origin_ns"]`. A missing id or number is -1;
missing text or a missing measurement is NA. docs/columns.md gives the public columns to users.
"""

from typing import Any, Literal, NamedTuple

import pandas as pd

from profviz.tables.schema import CATEGORY_DTYPE, KIND_DTYPE, PHASE_DTYPE

TEXT = "category"
REQUIRED = object()


class Fact(NamedTuple):
    """A column in the details pane."""

    title: str
    of_several: Literal["commonest", "all", "range"] = "commonest"
    """What stands there when the selected events differ."""
    is_long: bool = False
    """Whether it gets a line of its own."""


class Column(NamedTuple):
    dtype: Any
    default: Any = REQUIRED
    """Its value in a saved file from before the column, or in a trace whose reader doesn't know it."""
    fact: Fact | None = None


_PUBLIC = {
    "name": Column(TEXT),
    "key": Column(TEXT),
    "kind": Column(KIND_DTYPE, fact=Fact("Kind", "all")),
    "worker": Column(TEXT),
    "device": Column(TEXT),
    "process": Column(TEXT),
    "thread": Column(TEXT, fact=Fact("Thread")),
    "start_ns": Column("int64"),
    "dur_ns": Column("int64"),
    "self_ns": Column("int64"),
    "device_ns": Column("Int64"),
    "self_device_ns": Column("Int64"),
    "parent_id": Column("int64"),
    "depth": Column("int32"),
    "cause_id": Column("int64"),
    "is_async": Column("bool"),
    "sequence_nr": Column("int64"),
    "step": Column("int32", fact=Fact("Step", "range")),
    "phase": Column(PHASE_DTYPE, fact=Fact("Phase", "all")),
    "module": Column(TEXT, fact=Fact("Module", is_long=True)),
    "module_class": Column(TEXT),
    "source": Column(TEXT, fact=Fact("Source", is_long=True)),
    "line": Column("int32", default=-1),
    "shapes": Column(TEXT, fact=Fact("Shapes", is_long=True)),
    "process_name": Column(TEXT),
    "thread_name": Column(TEXT),
    "category": Column(CATEGORY_DTYPE, default=None, fact=Fact("Category", "all")),
}

_PRIVATE = {
    # Where `Tables.args` holds the event's arguments.
    "args_row": Column("int32"),
    # On device work, the innermost op or annotation around its launch.
    "op_id": Column("int32"),
    # On a span that sticks out of its true caller, that caller. `derive.crossing` finds it.
    "adopter_id": Column("int32", default=-1),
    # Device work from before the first step of its recording, which counts in no step.
    "is_earlier": Column("bool", default=False),
    # The event is one call of a module.
    "is_module": Column("bool"),
    # The event is one call in `ops()`, with these self times there. Others are left out or merged.
    "is_call": Column("bool"),
    "call_self_ns": Column("int64"),
    "call_self_device_ns": Column("int64"),
}

EVENT_COLUMNS = _PUBLIC | _PRIVATE
PUBLIC_COLUMNS = list(_PUBLIC)


def is_text(name: str) -> bool:
    return isinstance(pd.api.types.pandas_dtype(EVENT_COLUMNS[name].dtype), pd.CategoricalDtype)
