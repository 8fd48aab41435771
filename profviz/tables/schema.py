"""The enums of the event columns, and the schemas of all other tables. See `columns` for the events."""

from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from typing import Any

import pandas as pd

from profviz.arrays.pandas_versions import STR


class Kind(IntEnum):
    """The codes of `events.kind`."""

    OP = 0
    ANNOTATION = 1
    PYTHON = 2
    RUNTIME = 3
    KERNEL = 4
    MEMCPY = 5
    MEMSET = 6
    DEVICE_WAIT = 7
    DEVICE_ANNOTATION = 8
    OTHER = 9


class Phase(IntEnum):
    """The codes of `events.phase`."""

    DATA = 0
    FORWARD = 1
    BACKWARD = 2
    OPTIMIZER = 3
    COMPILE = 4
    OTHER = 5


class Category(IntEnum):
    """The codes of `events.category`."""

    MATMUL = 0
    CONVOLUTION = 1
    ATTENTION = 2
    NORMALIZATION = 3
    ELEMENTWISE = 4
    REDUCTION = 5
    INDEXING = 6
    OPTIMIZER = 7
    COMMUNICATION = 8
    COPY = 9
    OTHER = 10


class Stage(IntEnum):
    """The codes of `events.stage`."""

    TRAIN = 0
    EVAL = 1
    CHECKPOINT = 2
    PREFILL = 3
    DECODE = 4
    INFERENCE = 5


class Chore(IntEnum):
    """Kinds of non-model work in a loop. Their events get the phase `other`, not `forward`."""

    SAMPLING = 0
    TOKENIZING = 1
    LOGGING = 2
    SAVING = 3
    BOOKKEEPING = 4
    SETUP = 5
    """Building the model, and whatever else runs before the loop's first batch."""
    TEARDOWN = 6
    """Whatever runs after the loop's last batch."""


class GraphPart(IntEnum):
    """An event's role inside a compiled graph or a CUDA graph."""

    NONE = 0
    CALL = 1
    """A kernel or an op that the graph calls."""
    MODULE = 2
    """A span that profviz adds for a module call, which the graph itself does not record."""
    MODULE_AGAIN = 3
    """A continuation of the same module call, after kernels of other modules."""


class Resource(IntEnum):
    """What an instant of wall time is spent on. If several apply, the first in this list wins."""

    DEVICE = 0
    COMMUNICATION = 1
    DATA = 2
    HOST = 3


class Role(IntEnum):
    """What a block of memory is for. The order is that of the layers in a plot, from the bottom."""

    PARAMETER = 0
    OPTIMIZER = 1
    GRADIENT = 2
    UNKNOWN = 3
    ACTIVATION = 4
    """Made in a forward pass, and kept for its backward."""
    TEMPORARY = 5


ROLES = [role.name.lower() for role in Role]
KINDS = [kind.name.lower() for kind in Kind]
PHASES = [phase.name.lower() for phase in Phase]
CATEGORIES = [category.name.lower() for category in Category]
RESOURCES = [resource.name.lower() for resource in Resource]
STAGES = [stage.name.lower() for stage in Stage]
STAGE_DTYPE = pd.CategoricalDtype(pd.Index(STAGES, dtype=STR))
CATEGORY_DTYPE = pd.CategoricalDtype(pd.Index(CATEGORIES, dtype=STR))
ROLE_DTYPE = pd.CategoricalDtype(pd.Index(ROLES, dtype=STR))
KIND_DTYPE = pd.CategoricalDtype(pd.Index(KINDS, dtype=STR))
PHASE_DTYPE = pd.CategoricalDtype(pd.Index(PHASES, dtype=STR))

DEVICE_WORK = (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET)
DEVICE_KINDS = (*DEVICE_WORK, Kind.DEVICE_WAIT, Kind.DEVICE_ANNOTATION)

LANE_COLUMNS = ["worker", "device", "process", "thread"]

HOW_DTYPE = pd.CategoricalDtype(pd.Index(["arrow", "sequence_nr", "inferred", "none", "compiled"], dtype=STR))

# One row per process (`worker`) and step, sorted by start. `start_ns` and `dur_ns` are the step's host times.
# `mark_id` is the span that identified the step, or -1 if the step was copied from another process.
MARK_COLUMNS = {"worker": STR, "step": "int64", "start_ns": "int64", "dur_ns": "int64", "mark_id": "int64"}
# The step's `Stage` code and its number of samples or tokens. Either is -1 if unknown.
STAGE_COLUMNS = {"stage": "int8", "items": "int64"}
# The step's wall time, which includes its GPU work. One worker's steps never overlap in wall time.
STEP_COLUMNS = MARK_COLUMNS | STAGE_COLUMNS | {"wall_start_ns": "int64", "wall_ns": "int64"}

# One row per worker and profiler cycle, sorted by start. Nothing was recorded between cycles.
CYCLE_COLUMNS = {"worker": STR, "start_ns": "int64", "dur_ns": "int64"}

# This table exists only after `trace.select`. It stores the event that each interval of wall time was
# attributed to in the full trace, because recomputing that would need the events that were filtered out.
CHARGE_COLUMNS = {
    "worker": STR,
    **dict.fromkeys(("start_ns", "dur_ns", "event_id"), "int64"),
    **dict.fromkeys(("resource", "phase"), "int8"),
    "is_left_out": "bool",
    # The kind of start-up work that the interval is, as a code of `time.startup.Cause`, or -1.
    "startup": "int8",
}

# Only in a result of `trace.select`: what the full trace showed about each step, which the remaining events
# may no longer show. See `time.steady` for the columns. `bound` is a `Resource` code, or -1.
STEP_FACT_COLUMNS = {
    "step": "int64",
    **dict.fromkeys(("is_steady", "is_typical"), "bool"),
    "startup_ns": "int64",
    "bound": "int8",
}

# One row for each step that `run.step()` saw, recorded or not. `number` counts them from 0, and `step` is the
# number in the trace of one that was recorded. `is_plain` means that no profiler ran or had just stopped.
# `opening_wait_ns` is the part of `descheduled_ns` that fell into the `run.step()` before the step. A value
# that is unknown is -1.
HISTORY_COLUMNS = dict.fromkeys(
    (
        "number",
        "step",
        "wall_ns",
        "cpu_ns",
        "descheduled_ns",
        "page_faults",
        "system_ns",
        "gc_ns",
        "memory_bytes",
        "items",
        "stage",
        "is_plain",
        "opening_wait_ns",
    ),
    "int64",
)
# The columns that a saved file may lack.
OPTIONAL_HISTORY_COLUMNS = {"system_ns", "opening_wait_ns"}

# One row per allocation (positive bytes) or free (negative), in time order. A row of 0 bytes only gives the
# totals. A memory snapshot has no events, so its rows have a `call_stack`: `;`-joined, innermost first.
MEMORY_COLUMNS = {
    **dict.fromkeys(("worker", "device", "process", "thread", "call_stack"), STR),
    **dict.fromkeys(("start_ns", "bytes", "address", "allocated_bytes", "reserved_bytes"), "int64"),
}

# One row per block that is known to be alive at `start_ns`, whether or not `memory` has its allocation. It is
# freed `dur_ns` later, or that is -1. `role` is a `Role` code, or -1.
HELD_COLUMNS = {
    **dict.fromkeys(("worker", "device", "module", "shapes", "call_stack"), STR),
    **dict.fromkeys(("start_ns", "dur_ns", "bytes", "address", "role"), "int64"),
}

# One row per allocation that failed. A figure that the allocator did not give is -1. `is_recorded` is false
# if the recording had ended before, so that `memory` does not say what was alive.
OUT_OF_MEMORY_COLUMNS = {
    **dict.fromkeys(("worker", "device", "call_stack"), STR),
    **dict.fromkeys(("start_ns", "bytes", "free_bytes", "allocated_bytes", "reserved_bytes"), "int64"),
    "is_recorded": "bool",
}

# One row per sample of a quantity in bytes, such as a device's allocated memory, in time order.
SAMPLE_COLUMNS = {"worker": STR, "device": STR, "name": STR, "start_ns": "int64", "bytes": "int64"}

# One row per source file that is known, and not just guessed, to be user code or library code.
FILE_COLUMNS = {"path": STR, "is_users": "bool"}

# One row per stored line of the user's source code. `block` is the first line of the function or statement
# that the line is part of, and 0 at the top level of a notebook cell.
CODE_COLUMNS = {"path": STR, "line": "int64", "block": "int64", "text": STR}


def empty_frame(columns: dict[str, str]) -> pd.DataFrame:
    """A table with these columns and no rows."""
    return _empty_frame(tuple(columns.items())).copy(deep=False)


@cache
def _empty_frame(columns: tuple[tuple[str, Any], ...]) -> pd.DataFrame:
    """Build an empty frame. It is cached: each trace needs several, and pandas takes milliseconds each."""
    return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in columns})


def frame_of(columns: dict[str, Any], rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """A table with these columns. A value that a row lacks is missing, or -1 if it is a number."""
    frame = pd.DataFrame(list(rows), columns=list(columns), dtype=object)
    numbers = [name for name, dtype in columns.items() if dtype == "int64"]
    return frame.assign(**{name: frame[name].where(frame[name].notna(), -1) for name in numbers}).astype(
        columns
    )
