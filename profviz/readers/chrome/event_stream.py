"""Stream the events of a Chrome-format file in chunks, and collect the metadata around them.

A chunk is cut at a `},{`, which is probably the gap between two events. If the chunk parses, the guess was
right, so Python never scans the bytes itself. If it doesn't, the decoder's error gives the byte offset, and
only the event at that offset goes through the slow parser in `repair`.
"""

import re
from collections import Counter, deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from profviz.readers.chrome.json_values import error_byte, read_members, repair_at, valid_end
from profviz.readers.chrome.records import ChromeEvent
from profviz.readers.chrome.repair import (
    EVENT,
    EVENT_END,
    GAP,
    Incomplete,
    JsonRepairer,
    TooDeep,
    Unrepairable,
)
from profviz.readers.chrome.scan_pool import ScanPool
from profviz.readers.files import limits, not_a_trace
from profviz.readers.files.stream import ByteStream
from profviz.tables.errors import TraceError, strict_error
from profviz.tables.notes import Notes

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
CHUNK_BYTES = 1 << 21
_BATCH_EVENTS = 4096
_LOOK_AHEAD_BYTES = 1 << 16
# Metadata may hold nested "traceEvents" keys. Checking whether a key is the top-level one means parsing all
# the text before it, so only this many are checked.
_MAX_INNER_LISTS = 16

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*+:\s*+\[')
_BETWEEN = re.compile(rb"\}\s*+,\s*+(?=\{)")
_AFTER_EVENT = re.compile(rb"[\s,]*+(?:[{\]]|\Z)")
_LIST_END = rb'\}\s*+(?=\]\s*+(?:,\s*+"\w++"\s*+:|\}?\s*+\Z))'
_RESUME = re.compile(rb"%b|%b|%b" % (EVENT.pattern, EVENT_END.pattern, _LIST_END))
decode_events = msgspec.json.Decoder(list[ChromeEvent]).decode


class Scanned(NamedTuple):
    """What the pool made of a chunk, and the chunk's bytes in the stream, up to the next event."""

    result: Any
    start: int
    stop: int


class EventStream:
    """Yields lists of events, or `Scanned` chunks. `meta` and `notes` are complete at the end."""

    def __init__(
        self,
        stream: ByteStream,
        *,
        strict: bool,
        chunk_bytes: int = CHUNK_BYTES,
        pool: ScanPool[Any] | None = None,
    ) -> None:
        self._pool = pool
        self.meta: dict[str, Any] = {}
        self.notes: Notes = Counter()
        self._stream, self._strict = stream, strict
        self._chunk_bytes = chunk_bytes
        self._text = b""
        self._at = 0  # The read position in `_text`.
        self._offset = stream.bom_bytes  # The offset of `_text` in the file.
        self._ended = False

    def __iter__(self) -> Iterator[list[ChromeEvent] | Scanned]:
        try:
            yield from self._read_file()
        except TooDeep:
            problem = f"nests its JSON deeper than the limit of {limits.MAX_JSON_DEPTH} levels"
            raise self._past_limit(f"{problem} after byte {self._offset + self._at:,}") from None

    def _read_file(self) -> Iterator[list[ChromeEvent] | Scanned]:
        in_object = self._read_head()
        waiting: list[ChromeEvent] = []
        waited_from = 0
        for batch in self._read_events():
            if isinstance(batch, Scanned):
                # Yield the waiting events first, since begin and end records are paired in file order.
                yield from ([waiting] if waiting else [])
                yield batch
                waiting = []
                continue
            waiting += batch
            # Damaged events are repaired one by one, so collect a batch: columns are cheaper in bulk.
            if (
                len(waiting) >= _BATCH_EVENTS
                or self._offset + self._at - waited_from >= 8 * self._chunk_bytes
            ):
                yield waiting
                waiting, waited_from = [], self._offset + self._at
        yield waiting
        self._read_tail(in_object)

    def _read_head(self) -> bool:
        """Move to the first event. True if the events are in an object, not a bare array."""
        self._skip_gap()
        self._fill(4096)
        start = self._text[self._at : self._at + 4096]
        if not start:
            cause = "is cut off before its first byte" if self._stream.cut_short else "is empty"
            raise self._error(f"{cause}. The export may have failed or still be running. Export it again.")
        if re.match(rb"\[[\s,]*(?:[{\]]|\Z)", start):
            self._at += 1
            return False
        if not start.startswith(b"{"):
            raise self._error(not_a_trace.what_it_is(start))
        self._at += 1
        key = self._find_events()
        self._read_members(self._text[self._at : key.start()].rstrip().removesuffix(b",") + b"}")
        self._at = key.end()
        return True

    def _find_events(self) -> re.Match[bytes]:
        """Find the top-level "traceEvents" key, or else the first nested one."""
        while True:
            keys = list(islice(_EVENTS_KEY.finditer(self._text, self._at), _MAX_INNER_LISTS))
            for key in keys:
                try:
                    valid_end(b"{" + self._text[self._at : key.start()] + b'"":0}')
                except Incomplete:
                    continue
                return key
            if not_a_trace.GRAPH_OF_OPS.match(self._text, self._at, self._at + 8192):
                raise self._error(not_a_trace.EXECUTION_TRACE)
            if not keys and not_a_trace.ONE_PER_LINE.match(
                self._text, self._at, self._at + _LOOK_AHEAD_BYTES
            ):
                raise self._error(not_a_trace.JSON_LINES)
            held = len(self._text) - self._at
            if self._ended or held > limits.MAX_METADATA_BYTES:
                break
            self._fill(min(4 * held, limits.MAX_METADATA_BYTES) + 1)
        if keys:
            return keys[0]
        if not self._ended:
            where = f" within the limit of {limits.MAX_METADATA_BYTES >> 20} MiB of metadata"
        else:
            where = "" if self._text.rstrip().endswith(b"}") else ", or is cut off before it"
        raise self._error(f'is not a trace: it has no "traceEvents" list{where}. {not_a_trace.ADVICE}')

    def _read_events(self) -> Iterator[list[ChromeEvent] | Scanned]:
        window, alone_until = self._chunk_bytes, 0
        commas_due: int | None = 0  # How many commas must precede the next event. None after skipped text.
        while True:
            gap_at = self._offset + self._at
            commas = self._skip_gap()
            self._fill(window)
            following = self._text[self._at : self._at + 1]
            if following not in (b"{", b"") and not (
                following == b"]" and self._ends_list(after_skip=commas_due is None)
            ):
                if commas_due is not None:
                    self._fault(Counter(unreadable_event=1))
                self._resume(self._at)
                commas_due = None
                continue
            if following and commas_due is not None and commas != (commas_due if following == b"{" else 0):
                self._fault(Counter(stray_comma=1), gap_at - self._offset)
            if following != b"{":
                return
            if self._pool and self._offset + self._at >= alone_until and self._pool.is_ready():
                alone_until, commas_due = (yield from self._read_in_pool(self._pool)), 0
                continue
            batch = self._parse_prefix(min(self._at + window, len(self._text)))
            if batch is not None:
                window = min(2 * window, self._chunk_bytes)
            else:
                # Damaged events come in runs, so shrink the window to keep each failed parse cheap.
                window = min(2048, self._chunk_bytes)
                batch = self._read_one()
            commas_due = 1 if batch and batch[-1].ph is not None else None
            yield batch

    def _read_in_pool(self, pool: ScanPool[Any]) -> Generator[Scanned, None, int]:
        """Send chunks to the pool until the scanner refuses one, and then rewind to the start of that chunk.

        Returns the file offset up to which msgspec must parse.
        """
        sent: deque[tuple[memoryview, Future[Any]]] = deque()
        start = self._offset + self._at
        while True:
            while len(sent) < pool.max_pending:
                self._fill(self._chunk_bytes)
                cut = self._last_gap(min(self._at + self._chunk_bytes, len(self._text)))
                if cut is None or not (gap := _BETWEEN.match(self._text, cut - 1)):
                    break
                text = memoryview(self._text)
                sent.append((text[self._at : gap.end()], pool.submit(text[self._at : cut])))
                self._at = gap.end()
            if not sent or (part := sent[0][1].result()) is None:
                break
            size = len(sent.popleft()[0])
            yield Scanned(part, start, start + size)
            start += size
        unread = b"".join(chunk for chunk, _ in sent)
        self._offset += self._at - len(unread)
        self._text, self._at = unread + self._text[self._at :], 0
        # msgspec parses all the rewound chunks. If they went back to the pool, a file with damage in each
        # chunk would be scanned many times over.
        return self._offset + max(len(unread), 1)

    def _ends_list(self, *, after_skip: bool) -> bool:
        """Whether the `]` at the read position closes the event list, or is a stray one between events."""
        self._fill(_LOOK_AHEAD_BYTES)
        rest = b'{"":[' + self._text[self._at : self._at + _LOOK_AHEAD_BYTES]
        if not EVENT.search(rest, 1):
            return True
        try:
            return not after_skip and valid_end(rest) == len(rest)
        except Incomplete:
            return True

    def _parse_prefix(self, limit: int) -> list[ChromeEvent] | None:
        """Decode as many whole events as end before `limit`. None if even the first is damaged."""
        retreat = 1
        while (cut := self._last_gap(limit)) is not None:
            chunk = b"".join((b"[", memoryview(self._text)[self._at : cut], b"]"))
            try:
                batch = decode_chunk(chunk)
            except DECODE_ERRORS as error:
                stop = error_byte(error)
                limit = min(self._at + stop, cut - retreat) if stop else (self._at + cut) // 2
                # The cut may have been at a `},{` inside an event, so step back further on each try.
                retreat *= 8
            else:
                self._at = cut
                return batch
        return None

    def _last_gap(self, limit: int) -> int | None:
        reach = 2048
        while True:
            begin = max(self._at, limit - reach)
            gaps = [match.start() + 1 for match in _BETWEEN.finditer(self._text, begin, limit)]
            if gaps or begin == self._at:
                return gaps[-1] if gaps else None
            reach *= 8

    def _read_one(self) -> list[ChromeEvent]:
        """Read the next event, which may be huge, damaged, cut off or the last. Empty if it is skipped."""
        wanted = _LOOK_AHEAD_BYTES
        while True:
            self._fill(wanted)
            try:
                return self._read_valid() or self._read_damaged()
            except Incomplete:
                if EVENT.search(self._text, self._at + 1):
                    return self._skip_event(0)
            except Unrepairable as error:
                return self._skip_event(error.args[0])
            held = len(self._text) - self._at
            if self._ended:
                self._at = len(self._text)
                self._fault(Counter(truncated=1))
                return []
            if held > limits.MAX_EVENT_BYTES:
                problem = f"has an event larger than the limit of {limits.MAX_EVENT_BYTES >> 20} MiB"
                raise self._past_limit(f"{problem} at byte {self._offset + self._at:,}")
            wanted = min(4 * held, limits.MAX_EVENT_BYTES) + 1

    def _read_valid(self) -> list[ChromeEvent]:
        try:
            end = valid_end(self._text, self._at)
        except TooDeep:
            return []  # A run of unclosed events also looks like deep nesting. The repairer can tell.
        # An unescaped `"}` in a name looks like the end of the event, so check what follows.
        if end is None or not _AFTER_EVENT.match(self._text, end):
            return []
        try:
            events = decode_chunk(b"".join((b"[", memoryview(self._text)[self._at : end], b"]")))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return []
        self._at = end
        return events

    def _read_damaged(self) -> list[ChromeEvent]:
        text, repairer = repair_at(self._text, self._at, JsonRepairer.value, is_event=True)
        end = self._at + repairer.at
        if end + 1024 > len(self._text) and not self._ended:
            raise Incomplete  # A string that the buffer cuts off may have been taken for a whole one.
        if (inner := EVENT.search(self._text, self._at + 1, end + 1024)) and inner.start() < end:
            raise Unrepairable(0)  # The event broke off, and the repair has swallowed the next one.
        try:
            events = decode_events(b"[" + text + b"]")
        except msgspec.DecodeError:
            raise Unrepairable(repairer.at - 1) from None
        self._fault(repairer.faults, self._at + repairer.first_fault_at)
        self._at = end
        return events

    def _skip_event(self, understood: int) -> list[ChromeEvent]:
        """Skip the current event, whose first `understood` bytes could be parsed."""
        self._fault(Counter(unreadable_event=1))
        reached = self._at + understood
        inner = EVENT.search(self._text, self._at + 1, reached + 1024)
        self._resume(inner.start() - 1 if inner and inner.start() <= reached else reached)
        return []

    def _resume(self, after: int) -> None:
        """Move to the first event, or the end of the list, that is past `after`."""
        self._at, after_at = after, self._offset + after
        while True:
            self._fill(_LOOK_AHEAD_BYTES)
            # A match near the end of the buffer may be cut off, so ignore it until more text is read.
            safe_end = len(self._text) - (0 if self._ended else _LOOK_AHEAD_BYTES // 2)
            for match in _RESUME.finditer(self._text, self._at):
                found = match.start() if match[0].startswith(b"{") else match.end()
                if self._offset + found > after_at and match.start() <= safe_end:
                    self._at = found
                    return
            self._at = safe_end
            if self._ended:
                return
            self._fill(16 * _LOOK_AHEAD_BYTES)

    def _read_tail(self, in_object: bool) -> None:
        closed = self._text[self._at : self._at + 1] == b"]"
        self._at += closed
        commas = self._skip_gap()
        self._fill(limits.MAX_METADATA_BYTES + 1)
        tail = self._text[self._at :]
        if len(tail) > limits.MAX_METADATA_BYTES:
            limit_mib = limits.MAX_METADATA_BYTES >> 20
            raise self._past_limit(f"has more than the limit of {limit_mib} MiB of metadata after its events")
        if closed and in_object and tail:
            if commas != (not tail.startswith(b"}")):
                self._fault(Counter(stray_comma=1))
            self._read_members(tail)
        elif tail:
            self._fault(Counter(unreadable_metadata=1))
        # Chrome's format lets a file that is just an array omit its `]`, so that is not a truncation.
        if (self._stream.cut_short or (in_object and not tail)) and not self.notes["truncated"]:
            self._fault(Counter(truncated=1), len(self._text))

    def _read_members(self, text: bytes) -> None:
        self.meta |= read_members(text, lambda faults, at: self._fault(faults, self._at + at))

    def _skip_gap(self) -> int:
        """Move past white space and commas, and count the commas."""
        commas, start = 0, self._offset + self._at
        while True:
            gap = GAP.match(self._text, self._at)
            assert gap is not None
            commas += gap[0].count(b",")
            self._at = gap.end()
            if self._at < len(self._text) or self._ended:
                return commas
            if self._offset + self._at - start > limits.MAX_EVENT_BYTES:
                problem = f"has a blank longer than the limit of {limits.MAX_EVENT_BYTES >> 20} MiB"
                raise self._past_limit(f"{problem} at byte {start:,}")
            self._fill(4096)

    def _fill(self, size: int) -> None:
        """Read until the buffer has `size` unread bytes, or the file ends."""
        missing = size - (len(self._text) - self._at)
        if missing <= 0 or self._ended:
            return
        pieces = [self._text[self._at :]]
        while missing > 0 and not self._ended:
            pieces.append(self._stream.read(max(missing, min(self._chunk_bytes, 1 << 16))))
            missing -= len(pieces[-1])
            self._ended = not pieces[-1]
        self._offset += self._at
        self._text, self._at = b"".join(pieces), 0

    def _fault(self, faults: Notes, at: int | None = None) -> None:
        """Add `faults` to the notes, or raise if strict. `at` is their buffer offset (default: `_at`)."""
        if faults and self._strict:
            kind = next(iter(faults)).replace("_", " ")
            byte = self._stream.in_file(self._offset + (self._at if at is None else at))
            raise strict_error(f"{self._stream.name} is damaged at byte {byte:,}: {kind}.", "repair it")
        self.notes.update(faults)

    def _past_limit(self, problem: str) -> TraceError:
        return self._error(f"{problem}, so it is damaged or not a trace. Export it again.")

    def _error(self, problem: str) -> TraceError:
        return TraceError(f"{self._stream.name} {problem}")


def decode_chunk(chunk: bytes) -> list[ChromeEvent]:
    if not chunk.isascii():
        chunk.decode()  # Raise for invalid UTF-8 now, since msgspec does not check it in raw arguments.
    return decode_events(chunk)
