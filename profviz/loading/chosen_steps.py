"""Read only some steps of a trace."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from profviz.loading.folders import trace_files
from profviz.loading.sources import LoadedSource, path_of, read_source
from profviz.readers.files.locations import can_be_read_twice
from profviz.readers.files.stream import open_stream
from profviz.readers.registry import format_of
from profviz.readers.time_windows import windows_around
from profviz.tables.model import Tables
from profviz.tables.notes import Notes
from profviz.tables.selecting import selected_rows
from profviz.time.selection import selection


def read_around_steps(source: Any, steps: Sequence[int], needs_whole: bool, **options: Any) -> LoadedSource:
    """Read only the given steps and their neighbours, or the whole trace if a quick scan can't find them.

    Pass `needs_whole` to read all of a `.profviz` file, as `user_code=` and `capture=` can't work on a part.
    """
    if (path := path_of(source)) is None or -1 in steps or not can_be_read_twice(path):
        return read_source(source, **options)
    by_file, extents = {}, {}
    for file in trace_files(path):
        with open_stream(file, progress=options["progress"]) as stream:
            if (find_steps := format_of(stream).find_steps) is None:
                return read_source(path, steps=None if needs_whole else steps, **options)
            by_file[file], extents[stream.name] = find_steps(stream)
    marks = {step: times for own in by_file.values() for step, times in own.items()}
    # Read everything if step numbers are only known after loading: they are inferred in a file without
    # `ProfilerStep#` spans, and renumbered if two files repeat a number.
    if not all(by_file.values()) or len(marks) < sum(map(len, by_file.values())):
        return read_source(path, **options)
    if missing := [step for step in steps if step not in marks]:
        raise ValueError(f"{path} has no step {missing[0]}. Its steps run from {min(marks)} to {max(marks)}.")
    files, margin = [file for file, own in by_file.items() if not own.keys().isdisjoint(steps)], 1
    while True:
        windows = windows_around(marks, steps, margin)._replace(extents=extents)
        loaded = read_source(path, files=files, windows=windows, **options)
        if not set(steps) <= set(loaded.tables.steps["step"]):
            # The labels that the search found did not become the steps.
            return read_source(path, **options)
        if _has_all_work(loaded.tables, steps, last=max(step for file in files for step in by_file[file])):
            return loaded
        margin *= 4


def _has_all_work(tables: Tables, steps: Sequence[int], last: int) -> bool:
    """Whether all kernels of the steps were read. A GPU can run many steps behind the CPU, and has only
    finished a step for sure once it runs a kernel of a later one.
    """
    step, is_launched = tables.column("step"), tables.is_work & (tables.cause >= 0)
    if not (tables.is_work.any() or tables.column("lost_work").any()) or tables.steps["step"].max() >= last:
        return True
    ran, read = set(step[is_launched].tolist()), set(tables.steps["step"])
    # For steps [3, 4, 9], we must have read a kernel of a step soon after 4, and of a step soon after 9.
    ends = [one for one in steps if one + 1 not in steps]
    return all(not ran.isdisjoint(takewhile(read.__contains__, count(one + 1))) for one in ends)


def notes_of_steps(tables: Tables, steps: Sequence[int]) -> Notes:
    """Return the trace's warning counts, ignoring launches and kernels unpaired only by skipping steps."""
    keep, notes = np.isin(tables.column("step"), steps), tables.notes.copy()
    unpaired = {
        "lost_kernel": tables.column("lost_work"),
        "unlaunched_work": tables.is_work & (tables.cause < 0),
    }
    for kind, found in unpaired.items():
        notes[kind] = min(notes[kind], int(np.count_nonzero(found[keep])))
    return +notes


def only_steps(tables: Tables, steps: Sequence[int]) -> Tables:
    part = selection(tables, selected_rows(tables, steps=steps))
    return replace(part, notes=notes_of_steps(tables, steps)).without_unused_args()
