"""Lift the spans that are laid out as Kineto writes them out of a chunk, without an object for each.

    {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 12.5, "dur": 3, "args": {}},
     '------------------------------- head -------------------------------'  ts          dur        args

Few heads are distinct, so each is decoded once, and times are read from the bytes in bulk. The places are
guessed from the colons, and then every byte is checked, by a decoder or against the chunk's first span.
Other records are decoded one by one. If anything is amiss, so is the whole chunk: this is only a short cut.
"""

import re
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from profviz.readers.chrome.clock import parse_plain
from profviz.readers.chrome.event import Event, decode_events, is_whole_span
from profviz.readers.chrome.span_args import SpanArgs
from profviz.tables.arrays import Array, Ints, Mask

_LAYOUT = re.compile(
    rb'"ts"(: ?)[\d.]++(\s{0,32},\s{0,32}"dur"\1)[\d.]++(\s{0,32},\s{0,32}"args"\1)'
    rb'\{.{0,4096}?\}(\s{0,32}\}\s{0,32},\s{0,32}\{\s{0,32})"ph":',
    re.S,
)
_PH = b'"ph"'
# The colons of "ph", "id", "pid", "tid" and "ts" come before that of an arrow's "cat".
_ARROW_CAT_COLON = 5


class RegularSpans(NamedTuple):
    heads: list[Event]
    head: Ints
    """Each span's place in `heads`."""
    args: SpanArgs
    times: dict[str, Array]
    """`start_ns`, `dur_ns` and their counts of decimals."""


class _Layout(NamedTuple):
    colon: bytes
    before_dur: bytes
    before_args: bytes
    between: bytes
    """From the end of the arguments to the next record's first key."""


class _LaunchArrow(msgspec.Struct, gc=False):
    """An arrow from a launch to its kernel.

    These are a third of a GPU trace's records. They repeat what `correlation` says, so they are checked but
    not kept.
    """

    ph: Literal["s", "f"]
    cat: Literal["ac2g"]


class _Irregular(Exception):
    pass


_decode_arrows = msgspec.json.Decoder(list[_LaunchArrow]).decode


def lift_spans(chunk: bytes) -> tuple[RegularSpans, list[Event]] | None:
    """A JSON list's regular spans, and its other records, which include the first and the last."""
    if not (found := _LAYOUT.search(chunk, 0, 1 << 14)):
        return None
    try:
        records = _Records(chunk, _Layout(*found.groups()))
        return records.take_spans(), records.take_others()
    except (_Irregular, msgspec.DecodeError, RecursionError):
        return None


class _Records:
    """A chunk, cut before each record's "ph". Those between two cuts are numbered, and can be taken out."""

    def __init__(self, chunk: bytes, layout: _Layout) -> None:
        self._chunk, self._layout = chunk, layout
        self._text = np.frombuffer(chunk, dtype=np.uint8)
        self._colons = np.flatnonzero(self._text == ord(":"))
        self._key_ends_in = self._text.take(self._colons - 2, mode="clip")
        likely = np.flatnonzero(self._key_ends_in == ord("h"))[1:]
        is_cut = self._follows(self._colons[likely], layout.between + _PH)
        _require(not self._follows(self._colons[likely[~is_cut]], _PH).any())
        self._first_colon = likely[is_cut][:-1]
        self._cuts = self._colons[likely[is_cut]] - len(_PH)
        self._is_taken = np.zeros(len(self._first_colon), dtype=bool)

    def take_spans(self) -> RegularSpans:
        layout, letter = self._layout, self._key_ends_in
        # To find "ts" quickly, look for a record's first key that ends in s and is followed by one that ends
        # in r, as "dur" does. The guess is checked below.
        stamps = np.flatnonzero((letter[:-2] == ord("s")) & (letter[1:-1] == ord("r")))
        _require(len(stamps) > 0)
        stamp = stamps.take(np.searchsorted(stamps, self._first_colon), mode="clip")
        ts, dur, args = (self._colons[stamp + nth] + len(layout.colon) for nth in range(3))
        args_end = self._cuts[1:] - len(layout.between)
        rows = np.flatnonzero((stamp > self._first_colon) & (args < args_end))
        rows = rows[
            self._follows(dur[rows], layout.before_dur) & self._follows(args[rows], layout.before_args)
        ]
        _require(len(rows) > 0)
        ts, dur, args, args_end = ts[rows], dur[rows], args[rows], args_end[rows]

        encoded = self._slices(self._cuts[rows], ts).dictionary_encode()
        heads = decode_events(b"[{" + b"0},{".join(encoded.dictionary.to_pylist()) + b"0}]")
        _require(len(heads) == len(encoded.dictionary))
        head = encoded.indices.to_numpy()
        is_sound = np.array([is_whole_span(e.ph, e.cat) and bytes(e.ts) == b"0" for e in heads])[head]
        times = {}
        for name, starts, ends in (
            ("start", ts, dur - len(layout.before_dur)),
            ("dur", dur, args - len(layout.before_args)),
        ):
            times[f"{name}_ns"], times[f"{name}_decimals"], is_plain = parse_plain(self._text, starts, ends)
            is_sound &= is_plain
        _require(is_sound.any())

        parsed = SpanArgs(self._json_array(args[is_sound], args_end[is_sound]))
        _require(len(parsed) == np.count_nonzero(is_sound))
        self._is_taken[rows[is_sound]] = True
        return RegularSpans(
            heads, head[is_sound], parsed, {k: values[is_sound] for k, values in times.items()}
        )

    def take_others(self) -> list[Event]:
        self._drop_launch_arrows()
        is_left = np.concatenate([[True], ~self._is_taken, [True]])
        edges = np.concatenate([[0], self._cuts, [len(self._chunk)]])
        others = decode_events(_joined(self._slices(edges[:-1][is_left], edges[1:][is_left])))
        # The count is short if a cut fell inside a record, whose arguments held a list of events.
        _require(len(others) == np.count_nonzero(is_left))
        return others

    def _drop_launch_arrows(self) -> None:
        rows, cat = np.flatnonzero(~self._is_taken), self._layout.colon + b'"ac2g"'
        cat_end = self._colons.take(self._first_colon[rows] + _ARROW_CAT_COLON, mode="clip") + len(cat)
        is_inside = cat_end < self._cuts[rows + 1]
        rows = rows[is_inside][self._follows(cat_end[is_inside], cat)]
        if len(rows):
            text = _joined(self._slices(self._cuts[rows], self._cuts[rows + 1]))
            _require(
                len(_decode_arrows(b"".join((b"[{", text, b'"ph":"f","cat":"ac2g"}]')))) == len(rows) + 1
            )
            self._is_taken[rows] = True

    def _follows(self, places: Ints, literal: bytes) -> Mask:
        """Whether the literal ends just before each place."""
        width = len(literal)
        windows: Array = np.ndarray((len(self._text) - width + 1,), f"S{width}", self._text, strides=(1,))
        before = windows[np.maximum(places - width, 0)]
        # Usually it does at every place, and one comparison of all the bytes shows that.
        found: Mask = (
            np.ones(len(places), bool) if before.tobytes() == literal * len(places) else before == literal
        )
        return found

    def _slices(self, starts: Ints, ends: Ints) -> pa.Array:
        """Copies of parts of the chunk, which must be in order and apart, in one buffer."""
        offsets = np.stack([starts, ends], axis=1).ravel().astype(np.int64, copy=False)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._chunk)]
        with_gaps = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        return with_gaps.take(np.arange(0, len(offsets), 2))

    def _json_array(self, starts: Ints, ends: Ints) -> bytes:
        """Each value is copied with the byte after it, which then becomes the comma."""
        text = bytearray(b"[") + _joined(self._slices(starts, ends + 1))
        np.frombuffer(text, dtype=np.uint8)[np.cumsum(ends + 1 - starts)] = ord(",")
        text[-1] = ord("]")
        return bytes(text)


def _joined(slices: pa.Array) -> memoryview:
    return memoryview(slices.buffers()[2])[: slices.total_values_length]


def _require(holds: object) -> None:
    if not holds:
        raise _Irregular
