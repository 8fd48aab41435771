"""Stream the events of a Chrome-format file in chunks, and collect the metadata around them.

A chunk ends at a guessed gap between two events. The guess is right exactly when the chunk
parses, so no byte is scanned in Python. Where it doesn't parse, the decoder's error says where, and
only the event at that place goes through the slow, tolerant parser.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from profviz.readers.repair import NEXT_EVENT, Hopeless, Incomplete, Mender, mend_members
from profviz.readers.stream import ByteStream
from profviz.tables.errors import TraceError
from profviz.tables.notes import FAULTS, Notes

CHUNK_BYTES = 1 << 20
MAX_EVENT_BYTES = 64 << 20
MAX_METADATA_BYTES = 256 << 20

_EXPORT_ADVICE = "Pass a file written by torch.profiler's export_chrome_trace, or the profiler itself."
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_GAP = re.compile(rb"[\s,]*")
_BETWEEN = re.compile(rb"\}\s*,\s*(?=\{)")
_ERROR_BYTE = re.compile(r"\(byte (\d+)\)")

_Scalar = str | int | float | None
ABSENT = msgspec.Raw(b"null")


class Event(msgspec.Struct, gc=False):
    """One record. Times keep their digits and arguments stay unparsed."""

    ph: _Scalar = None
    cat: _Scalar = None
    name: _Scalar = None
    pid: _Scalar = None
    tid: _Scalar = None
    ts: msgspec.Raw = ABSENT
    dur: msgspec.Raw = ABSENT
    args: msgspec.Raw = ABSENT
    id: Any = None
    id2: Any = None


_decode = msgspec.json.Decoder(list[Event]).decode


class EventStream:
    """Iterate for lists of events. Afterwards `meta` and `notes` are complete."""

    def __init__(self, stream: ByteStream, *, strict: bool, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.meta: dict[str, Any] = {}
        self.notes: Notes = Counter()
        self._stream, self._strict, self._chunk_bytes = stream, strict, chunk_bytes
        self._text = b""
        self._at = 0  # In `_text`.
        self._dropped = 0  # The bytes of the file before `_text`.
        self._ended = False

    def __iter__(self) -> Iterator[list[Event]]:
        in_object = self._read_head()
        batch: list[Event] = []
        flushed_at = 0
        for events in self._read_events():
            batch += events
            # Repairs come one event at a time, and columns are cheaper to build in bulk.
            if self._dropped + self._at - flushed_at >= self._chunk_bytes // 2:
                yield batch
                batch, flushed_at = [], self._dropped + self._at
        yield batch
        self._read_tail(in_object)

    def _read_head(self) -> bool:
        """Move to the first event. True if the events are in an object, not a bare array."""
        self._fill(4096)
        self._skip_gap()
        start = self._text[self._at : self._at + 4096]
        if not start:
            cause = "is cut off before its first byte" if self._stream.cut_short else "is empty"
            raise self._error(f"{cause}. The export may have failed or still be running. Export it again.")
        if re.match(rb"\[\s*\[", start):
            raise self._error(
                "is a memory timeline (from export_memory_timeline), which holds no ops. " + _EXPORT_ADVICE
            )
        if re.match(rb"\[[\s,]*(?:[{\]]|\Z)", start):
            self._at += 1
            return False
        if not start.startswith(b"{"):
            raise self._error(f"is not a trace: {_describe(start)}. {_EXPORT_ADVICE}")
        self._at += 1
        searched = 0
        while True:
            for match in _EVENTS_KEY.finditer(self._text, self._at + searched):
                head = self._text[self._at : match.start()]
                bare = re.sub(rb'"(?:[^"\\\n]|\\.)*+"', b"", head)
                if bare.count(b"{") <= bare.count(b"}"):  # Else the key is one inside the metadata.
                    self._read_members(head.rstrip().removesuffix(b",") + b"}")
                    self._at = match.end()
                    return True
            held = len(self._text) - self._at
            if re.search(
                rb'"schema"\s*:.*"nodes"\s*:\s*\[|"nodes"\s*:\s*\[.*"rf_id"', self._text[:8192], re.S
            ):
                raise self._error(
                    "is an execution trace (from ExecutionTraceObserver): a graph of ops without times. "
                    + _EXPORT_ADVICE
                )
            if self._ended or held > MAX_METADATA_BYTES:
                raise self._error(f'is not a trace: it has no "traceEvents" list. {_EXPORT_ADVICE}')
            searched = max(0, held - 256)
            self._fill(2 * held + 1)

    def _read_events(self) -> Iterator[list[Event]]:
        window = self._chunk_bytes
        while True:
            commas = self._skip_gap()
            self._fill(window)
            following = self._text[self._at : self._at + 1]
            if commas > 1 or (commas and following == b"]"):
                self._fault(Counter(stray_comma=1))
            if following in (b"]", b""):
                return
            events = self._parse_prefix(min(self._at + window, len(self._text)))
            if events is not None:
                window = min(2 * window, self._chunk_bytes)
                yield events
            else:
                # Damage comes in runs. A small window keeps each retry cheap.
                window = min(4096, self._chunk_bytes)
                yield self._mend_one()

    def _parse_prefix(self, limit: int) -> list[Event] | None:
        """Decode whole events from before `limit`; None if not even the first is sound."""
        while (cut := self._last_gap(limit)) is not None:
            chunk = b"".join((b"[", memoryview(self._text)[self._at : cut], b"]"))
            try:
                events = _decode(chunk)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                located = _ERROR_BYTE.search(str(error))
                limit = min(self._at + int(located[1]), cut - 1) if located else (self._at + cut) // 2
            else:
                self._at = cut
                return events
        return None

    def _last_gap(self, limit: int) -> int | None:
        reach = 2048
        while True:
            begin = max(self._at, limit - reach)
            gaps = [match.start() + 1 for match in _BETWEEN.finditer(self._text, begin, limit)]
            if gaps or begin == self._at:
                return gaps[-1] if gaps else None
            reach *= 8

    def _mend_one(self) -> list[Event]:
        wanted = 1 << 16
        while True:
            self._fill(wanted)
            mender = Mender(self._text, self._at)
            try:
                text = mender.value()
                if mender.at + 256 > len(self._text) and not self._ended:
                    raise Incomplete  # The end of the buffer can pass for the end of a string.
                events = _decode(b"[" + text + b"]")
            except Incomplete:
                if self._ended:
                    self._fault(Counter(truncated=1))
                    self._at = len(self._text)
                    return []
                wanted = 4 * (len(self._text) - self._at)
                if wanted > 4 * MAX_EVENT_BYTES:
                    raise self._error(
                        f"has an event of over {MAX_EVENT_BYTES >> 20} MiB at byte "
                        f"{self._dropped + self._at:,}, so it is damaged or not a trace. Export it again."
                    ) from None
            except (Hopeless, msgspec.DecodeError) as error:
                self._fault(Counter(unreadable_event=1))
                if isinstance(error, Hopeless) or mender.at == self._at:
                    self._skip_to_next_event()
                else:
                    self._at = mender.at
                return []
            else:
                self._fault(+mender.faults)
                self._at = mender.at
                return events

    def _skip_to_next_event(self) -> None:
        while (match := NEXT_EVENT.search(self._text, self._at)) is None and not self._ended:
            self._at = max(self._at, len(self._text) - 256)
            self._fill(1 << 20)
        self._at = match.start() + 1 if match else len(self._text)

    def _read_tail(self, in_object: bool) -> None:
        closed = self._text[self._at : self._at + 1] == b"]"
        self._at += closed
        self._fill(MAX_METADATA_BYTES)
        tail = self._text[self._at :].strip()
        if closed and in_object and tail:
            self._read_members(tail.removeprefix(b","))
        elif tail:
            self._fault(Counter(unreadable_metadata=1))
        # The format allows a bare array to stay open.
        if (self._stream.cut_short or (in_object and not tail)) and not self.notes["truncated"]:
            self._fault(Counter(truncated=1))

    def _read_members(self, text: bytes) -> None:
        try:
            members = json.loads(b"{" + text)
        except (ValueError, RecursionError):
            mended, faults = mend_members(text)
            self._fault(faults or Counter(stray_comma=1))
            members = json.loads(mended, parse_int=lambda digits: int(digits) if len(digits) < 99 else digits)
        self.meta.update(members)

    def _skip_gap(self) -> int:
        """Move past white space and commas, and count the commas."""
        commas = 0
        while True:
            gap = _GAP.match(self._text, self._at)
            assert gap is not None
            commas += gap[0].count(b",")
            self._at = gap.end()
            if self._at < len(self._text) or self._ended:
                return commas
            self._fill(4096)

    def _fill(self, size: int) -> None:
        """Hold at least `size` unread bytes, unless the file ends first."""
        missing = size - (len(self._text) - self._at)
        if missing <= 0 or self._ended:
            return
        pieces = [self._text[self._at :]]
        while missing > 0 and not self._ended:
            pieces.append(self._stream.read(max(missing, min(self._chunk_bytes, 1 << 16))))
            missing -= len(pieces[-1])
            self._ended = not pieces[-1]
        self._dropped += self._at
        self._text, self._at = b"".join(pieces), 0

    def _fault(self, faults: Notes) -> None:
        if faults and self._strict:
            kind = next(kind for kind in FAULTS if kind in faults).replace("_", " ")
            raise self._error(
                f"is damaged at byte {self._dropped + self._at:,}: {kind}. "
                "Load it without strict=True to repair it."
            )
        self.notes.update(faults)

    def _error(self, problem: str) -> TraceError:
        return TraceError(f"{self._stream.name} {problem}")


def _describe(start: bytes) -> str:
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, which `git lfs pull` replaces by the file"
    if start.startswith(b"PK\x03\x04"):
        return "it is a zip archive, such as torch.save writes"
    if start.startswith(b"\x80"):
        return "it is a pickle, such as a CUDA memory snapshot"
    if start[257:262] == b"ustar":
        return "it is a tar archive, which must be unpacked first"
    if re.match(rb"<(?:!doctype|html)", start, re.IGNORECASE):
        return "it is a web page, where a download link was probably meant"
    return f"it starts with {start[:24].decode(errors='replace')!r}, not with a list of JSON events"
