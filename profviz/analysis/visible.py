"""Which Python frames a view shows, and what it calls a lane."""

from typing import Literal, TypeAlias

import numpy as np

from profviz.tables.arrays import Ints, Mask
from profviz.tables.model import Tables
from profviz.tables.schema import Kind
from profviz.tables.vocabulary.python_frames import is_module_frame

PythonFrames: TypeAlias = Literal["all", "user", "modules", "none"]


def visible_rows(tables: Tables, python: PythonFrames) -> Mask:
    """Every event but the hidden frames. "user" keeps the user's own code and the module calls."""
    is_python = tables.of_kind(Kind.PYTHON)
    if python == "all" or not is_python.any():
        return np.ones(len(tables), dtype=bool)
    if python == "none":
        return ~is_python
    shown = tables.where(
        "name", lambda name: is_module_frame(name) or (python == "user" and tables.is_user_frame(name))
    )
    return ~is_python | shown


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
        names.append((f"worker {worker} · {group}" if several_workers else group, own))
    return names


def lane_of_thread(tables: Tables, thread: str) -> int:
    """The first host lane with this thread id or name."""
    rows = tables.is_host & (
        tables.where("thread", thread.__eq__) | tables.where("thread_name", thread.__eq__)
    )
    if not rows.any():
        threads = tables.events["thread"][tables.is_host].unique().tolist()
        raise ValueError(f"The trace has no thread {thread!r}. Its threads: {', '.join(threads[:12])}.")
    return int(tables.lane[rows.argmax()])
