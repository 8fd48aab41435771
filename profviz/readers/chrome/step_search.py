"""Find the `ProfilerStep#` spans of a file, and the time range of each of its chunks."""

import re
from contextlib import closing
from typing import NamedTuple

import numpy as np

from profviz.readers.chrome.event_batch import DecodedEvents, EventBatch
from profviz.readers.chrome.event_stream import EventStream, Scanned
from profviz.readers.chrome.records import Track
from profviz.readers.chrome.roles import TIMED, Role, role_of
from profviz.readers.chrome.scan_pool import ScanPool
from profviz.readers.files.stream import ByteStream
from profviz.readers.time_windows import StepSearch, StepTimes
from profviz.readers.typed_columns import INVALID_NS
from profviz.tables.vocabulary.loop import STEP_PREFIX

_MARK = re.compile(rf"{STEP_PREFIX}(\d{{1,9}})")


class _Outline(NamedTuple):
    marks: list[tuple[int, int, int]] | None
    """Each mark's step, start and end. None if one is no complete span."""
    extent_ns: tuple[int, int] | None
    """The first start and last end. None if the chunk has a record that is needed whatever the time."""


def find_step_marks(stream: ByteStream) -> StepSearch:
    """A step's time runs over its marks on all threads and streams. There are none if one mark is odd."""
    times: StepTimes = {}
    extents = []
    with closing(ScanPool(stream, _outline)) as pool:
        for batch in EventStream(stream, strict=False, pool=pool):
            marks, extent_ns = batch.result if isinstance(batch, Scanned) else _outline(DecodedEvents(batch))
            if marks is None:
                return StepSearch({})
            for step, start_ns, end_ns in marks:
                first_ns, last_ns = times.get(step, (start_ns, end_ns))
                times[step] = (min(first_ns, start_ns), max(last_ns, end_ns))
            if isinstance(batch, Scanned) and extent_ns:
                extents.append((batch.start, batch.stop, *extent_ns))
    return StepSearch(times, np.array(extents, dtype=np.int64).reshape(-1, 4))


def _outline(batch: EventBatch) -> _Outline:
    role = np.array([role_of(Track(*one)) for one in batch.tracks.values], dtype=np.int8)[batch.tracks.codes]
    numbers = [int(found[1]) if (found := _MARK.fullmatch(str(one))) else -1 for one in batch.names.values]
    rows = np.flatnonzero(role != Role.SKIP)
    role, step = role[rows], np.array(numbers, dtype=np.int64)[batch.names.codes][rows]
    start_ns, dur_ns = (batch.times(field, rows)[0] for field in ("ts", "dur"))
    is_mark, has_start, end_ns = step >= 0, start_ns > INVALID_NS, start_ns + dur_ns.clip(0)
    marks = list(zip(*(one[is_mark].tolist() for one in (step, start_ns, end_ns)), strict=True))
    is_whole = (role == Role.SPAN) & has_start & (dur_ns >= 0)
    is_timed = len(rows) and (np.isin(role, TIMED) & has_start).all()
    return _Outline(
        marks if is_whole[is_mark].all() else None, (start_ns.min(), end_ns.max()) if is_timed else None
    )
