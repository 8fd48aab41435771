"""Which Python frames a view shows, and what it calls a lane."""

from itertools import compress
from typing import Literal, TypeAlias

import numpy as np

from profviz.tables.arrays import Ints, Mask, sum_by, take
from profviz.tables.forest import holding, nearest
from profviz.tables.model import Tables, remembered
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.loop import LOADER_PROCESS
from profviz.tables.vocabulary.python_frames import is_module_frame
from profviz.tables.vocabulary.runtime import OVERHEAD_PROCESS

PythonFrames: TypeAlias = Literal["all", "user", "modules", "none"]


# A library's function is shown among the user's if it runs no op and takes this share of the trace.
_LEAST_HIDDEN_SHARE = 0.03


@remembered
def visible_rows(tables: Tables, python: PythonFrames) -> Mask:
    """Every event but the hidden frames. "user" keeps the user's own code and the module calls."""
    is_python = tables.of_kind(Kind.PYTHON)
    if python == "all" or not is_python.any():
        return np.ones(len(tables), dtype=bool)
    if python == "none":
        return ~is_python
    shown: Mask = ~is_python | tables.where("name", is_module_frame)
    if python == "user":
        shown |= tables.where("name", tables.is_user_frame)
        shown |= _costly_library_calls(tables, shown)
    return shown


def _costly_library_calls(tables: Tables, shown: Mask) -> Mask:
    """Where a tokenizer or `sleep` runs, no op does, and the picture would have a hole.

    These are the outermost frames with nothing shown inside. A library's own threads stay hidden.
    """
    parent = tables.parent
    is_bare = ~holding(parent, shown) & (nearest(parent, shown) >= 0)
    key = np.where(is_bare & ~take(is_bare, parent, False), tables.column("key"), -1)
    ns = sum_by(key, tables.column("dur_ns"), len(tables.texts("key")))
    return take(
        ns >= _LEAST_HIDDEN_SHARE * (tables.end_ns.max() - tables.column("start_ns").min()), key, False
    )


def first_rows(tables: Tables) -> Ints:
    """The first row of each lane."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(tables.lane), prepend=-1))


def lane_names(tables: Tables) -> list[tuple[str, str]]:
    """For each lane, the name of its process or device, and its own."""
    several_workers = len(tables.texts("worker")) > 1
    columns = ["worker", "device", "process", "process_name", "thread", "thread_name"]
    lanes = tables.events[columns].take(first_rows(tables)).astype(object).fillna("")
    names = []
    for worker, device, process, process_name, thread, thread_name in lanes.itertuples(index=False):
        group = (
            device
            if device != "cpu"
            else f"{process_name or 'process'} {process}"
            if process.lstrip("-").isdigit()
            else process or "host"
        )
        own = f"thread {thread}" if device == "cpu" and thread.lstrip("-").isdigit() else thread or "thread"
        if thread_name and thread_name != process_name:
            own = f"{own} ({thread_name})"
        if process_name.startswith(LOADER_PROCESS):
            group, own = f"process {process}", process_name
        if device == "cpu" and process == OVERHEAD_PROCESS:
            group, own = "profiler", "overhead"
        names.append((f"worker {worker} · {group}" if several_workers else group, own))
    return names


def is_one_process(tables: Tables) -> bool:
    """Whether a host thread needs no process to name it."""
    first = first_rows(tables)
    is_real = tables.is_host[first] & (tables.events["process"].take(first) != OVERHEAD_PROCESS).to_numpy()
    return len({group for group, _ in compress(lane_names(tables), is_real)}) <= 1


def lane_of_thread(tables: Tables, thread: str) -> int:
    """The first host lane with this thread id or name."""
    rows = tables.is_host & (
        tables.where("thread", thread.__eq__) | tables.where("thread_name", thread.__eq__)
    )
    if not rows.any():
        threads = tables.events["thread"][tables.is_host].unique().tolist()
        raise ValueError(f"The trace has no thread {thread!r}. Its threads: {', '.join(threads[:12])}.")
    return int(tables.lane[rows.argmax()])
