"""Read a Chrome-format trace: every Kineto and legacy torch export, and those of other tools."""

import hashlib
from contextlib import closing
from functools import partial

import numpy as np

from profviz.arrays.indexing import Ints, group_numbers
from profviz.readers.chrome.conversion import assemble_records
from profviz.readers.chrome.dialects import id_text
from profviz.readers.chrome.event_batch import DecodedEvents, EventBatch
from profviz.readers.chrome.event_stream import CHUNK_BYTES, EventStream
from profviz.readers.chrome.records import ChromeEvent, Records, Track
from profviz.readers.chrome.roles import TIMED, Role, role_of
from profviz.readers.chrome.scan_pool import ScanPool
from profviz.readers.chrome.span_args import MemoryFields, SpanFields
from profviz.readers.files.limits import MAX_JSON_DEPTH
from profviz.readers.files.memory_check import MemoryCheck
from profviz.readers.files.stream import ByteStream
from profviz.readers.time_windows import TimeWindows
from profviz.tables.args import parse_json
from profviz.tables.chrome_format import TABLE_RECORD
from profviz.tables.errors import TraceError
from profviz.tables.reader_output import Assembled

_LABELS = ("process_name", "process_labels", "thread_name")


def read_chrome(
    stream: ByteStream,
    *,
    strict: bool = False,
    chunk_bytes: int = CHUNK_BYTES,
    windows: TimeWindows | None = None,
) -> Assembled:
    """Parse a Chrome trace. With `windows`, keep only the events that overlap those time ranges."""
    if windows and stream.name in windows.extents:
        stream.leave_out(windows.needless(stream.name))
    collector, memory_check = _Collector(windows), MemoryCheck(stream)
    records = collector.records
    pool = ScanPool(stream, partial(_read_chunk, windows))
    events = EventStream(stream, strict=strict, chunk_bytes=chunk_bytes, pool=pool)
    try:
        with closing(pool):
            for batch in events:
                if isinstance(batch, list):
                    collector.add(DecodedEvents(batch))
                else:
                    records.extend(batch.result)
                if windows is None:
                    memory_check.check(lambda: sum(block.rows for block in records.blocks))
        if set(collector.roles()) == {Role.UNKNOWN}:
            raise TraceError(
                f'{stream.name} is not a trace: it is JSON, but its records have no "ph" field. '
                "Pass a file written by torch.profiler's export_chrome_trace."
            )
        records.notes.update(events.notes)
        return assemble_records(records, events.meta, stream.name)
    except RecursionError:
        # Events' arguments are parsed twice, and deep nesting may overflow the stack only the second time.
        raise TraceError(
            f"{stream.name} nests its JSON deeper than the limit of {MAX_JSON_DEPTH} levels, "
            "so it is damaged or not a trace. Export it again."
        ) from None


def _read_chunk(windows: TimeWindows | None, batch: EventBatch) -> Records:
    """Runs in a thread of the pool."""
    collector = _Collector(windows)
    collector.add(batch)
    return collector.records


class _Collector:
    def __init__(self, windows: TimeWindows | None) -> None:
        self.records, self._windows = Records(), windows
        self._roles: list[Role] = []

    def roles(self) -> list[Role]:
        """The `Role` of each distinct (ph, cat, pid, tid) that has been seen so far."""
        if len(self._roles) < len(tracks := self.records.tracks):
            self._roles += [role_of(Track(*new)) for new in tracks.values()[len(self._roles) :]]
        return self._roles

    def add(self, batch: EventBatch) -> None:
        track = self.records.tracks.number(batch.tracks.values)[batch.tracks.codes]
        role = np.array(self.roles(), dtype=np.int8)[track]
        if self._windows and len(role):
            times = (batch.times(field, np.arange(len(role)))[0] for field in ("ts", "dur"))
            role[np.isin(role, TIMED) & ~self._windows.overlap(*times)] = Role.SKIP
            if not role.any():
                return
        _add_batch(self.records, batch, track, role)


def _add_batch(records: Records, batch: EventBatch, track: Ints, role: Ints) -> None:
    name, names = np.asarray(batch.names.codes), batch.names.values
    spans = np.flatnonzero((role == Role.SPAN) | (role == Role.BEGIN_OR_END))
    is_half = role[spans] == Role.BEGIN_OR_END
    start_ns, start_decimals = batch.times("ts", spans)
    dur_ns, dur_decimals = np.zeros_like(start_ns), np.zeros_like(start_decimals)
    dur_ns[~is_half], dur_decimals[~is_half] = batch.times("dur", spans[~is_half])
    code, first = group_numbers(name[spans])
    records.add_span_columns(
        records.names.number(map(names.__getitem__, name[spans[first]].tolist()))[code],
        batch.args(spans, SpanFields),
        track=track[spans],
        start_ns=start_ns,
        dur_ns=dur_ns,
        start_decimals=start_decimals,
        dur_decimals=dur_decimals,
        pair=_pair_ids(batch, spans[is_half]),
    )

    arrows = np.flatnonzero(role == Role.ARROW)
    start_ns, start_decimals = batch.times("ts", arrows)
    records.arrows.append(
        track=track[arrows], start_ns=start_ns, start_decimals=start_decimals, pair=_pair_ids(batch, arrows)
    )

    instants = np.flatnonzero(role == Role.INSTANT)
    memory = instants[np.array([one == "[memory]" for one in names], dtype=bool)[name[instants]]]
    records.add_memory(batch.args(memory, MemoryFields), track[memory], batch.times("ts", memory)[0])
    records.notes["not_spans"] += len(instants) - len(memory)
    records.notes["unreadable_event"] += int(np.count_nonzero(role == Role.UNKNOWN))

    for event in batch.events(np.flatnonzero(role == Role.LABEL)):
        if event.name in _LABELS:
            _add_label(records, event)
        elif event.name == TABLE_RECORD:
            records.own_tables.append(bytes(event.args))


def _add_label(records: Records, event: ChromeEvent) -> None:
    args = parse_json(bytes(event.args))
    if isinstance(args, dict) and isinstance(label := args.get("name", args.get("labels")), str):
        thread = id_text(event.tid) if event.name == "thread_name" else ""
        records.labels[str(event.name), id_text(event.pid), thread].add(label.strip())


def _pair_ids(batch: EventBatch, rows: Ints) -> Ints:
    ids, is_plain = batch.plain_ids(rows)
    ids[~is_plain] = list(map(_pair_id, batch.events(rows[~is_plain])))
    return ids


def _pair_id(event: ChromeEvent) -> int:
    """The id that pairs a begin with its end, as an int64. A file's ids may be text, huge or per process."""
    identity = event.id
    if isinstance(event.id2, dict):
        identity = event.id2.get("global", f"{id_text(event.pid)}/{event.id2.get('local')}")
    if isinstance(identity, str) and identity.isascii() and identity.isdigit() and len(identity) < 30:
        identity = int(identity)
    if isinstance(identity, int) and abs(identity) < 2**63:
        return identity
    return int.from_bytes(hashlib.blake2b(repr(identity).encode(), digest_size=8).digest(), signed=True)
