'''Small Chrome traces for tests, from calls or from text. Times are microseconds, as in the files.

build([span("aten::mm", 0, 10), *launched("gemm", at=2, runs=(20, 5), correlation=1)])

build("""
    ProfilerStep#1    0 100  user_annotation
      aten::mm       10  20  seq=4
      MmBackward0    50  30  seq=4 fwd=1 tid=2
""")
'''

import io
import re
from decimal import Decimal

import msgspec

import profviz as pv

_encode = msgspec.json.Encoder(decimal_format="number").encode
_ARG_NAMES = {"seq": "Sequence number", "fwd": "Fwd thread id", "ext": "External id", "dims": "Input Dims"}
_LINE = re.compile(r"(?P<name>.+?)\s+(?P<ts>[\d.]+)\s+(?P<dur>[\d.]+)(?P<rest>(?:\s+\S+)*)")


def span(name, ts, dur, cat="cpu_op", *, pid=1, tid=1, args=None, **short_args):
    """A complete event. `seq`, `fwd`, `ext` and `dims` stand for torch's long argument names."""
    if "seq" in short_args:
        short_args.setdefault("fwd", 0)
    args = {_ARG_NAMES.get(key, key): value for key, value in short_args.items()} | (args or {})
    event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}
    return {key: value for key, value in event.items() if value is not None}


def kernel(name, ts, dur, cat="kernel", *, device=0, stream=7, **args):
    """A span on a device's stream."""
    return span(name, ts, dur, cat, pid=device, tid=stream, **args)


def launch(ts, correlation, name="cudaLaunchKernel", *, dur=1, cat="cuda_runtime", **lane):
    return span(name, ts, dur, cat, correlation=correlation, **lane)


def launched(name, *, at, runs, correlation, tid=1, **where):
    """A launch call of 1 µs `at` a time, and its kernel, which `runs` (start, duration)."""
    return [launch(at, correlation, tid=tid), kernel(name, *runs, correlation=correlation, **where)]


def record(ph, name, ts, *, pid=1, tid=1, **fields):
    """Any other record: B, E, b, e, i, s, f, C."""
    return {"ph": ph, "name": name, "pid": pid, "tid": tid, "ts": ts, **fields}


def label(what, text, *, pid=1, tid=1):
    """A `process_name`, `process_labels` or `thread_name` record."""
    return record("M", what, 0, pid=pid, tid=tid, args={"labels" if "labels" in what else "name": text})


def spans(text):
    """A span for each line: name, start, duration, then a category and `key=integer` pairs if any."""
    events = []
    for line in text.strip().splitlines():
        match = _LINE.fullmatch(line.strip())
        words = [word.partition("=") for word in match["rest"].split()]
        cat = [word for word, _, value in words if not value]
        options = {word: int(value) for word, _, value in words if value}
        events.append(span(match["name"], Decimal(match["ts"]), Decimal(match["dur"]), *cat, **options))
    return events


def chrome(events, **meta):
    """The bytes of a trace file. A `Decimal` is written digit for digit."""
    return _encode({**meta, "traceEvents": spans(events) if isinstance(events, str) else events})


def load_bytes(content, **options):
    return pv.load(io.BytesIO(content), **options)


def build(events, **meta):
    """The trace of a list of events, or of text that `spans` reads."""
    return load_bytes(chrome(events, **meta))


def column(trace, name):
    """One column of the events by event name, for traces whose names don't repeat."""
    events = trace.events
    assert events["name"].is_unique
    return dict(zip(events["name"], events[name].tolist(), strict=True))


def named_ids(trace, name="parent_id"):
    """As `column`, with the name of the event that each id points to, or None."""
    names = trace.events["name"]
    return {event: names[id] if id >= 0 else None for event, id in column(trace, name).items()}


def notes(trace):
    return dict(zip(trace.notes["kind"], trace.notes["count"].tolist(), strict=True))
