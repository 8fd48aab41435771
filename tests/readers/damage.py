"""A sound trace as Python values, and ways to write it with known damage. The values are the oracle."""

import io
import json
import random
import warnings

import profviz as pv
from profviz.readers.json_events import EventStream
from profviz.readers.stream import open_stream
from tests.builders import load_bytes, span

MARK = "@@"
"""Text to be swapped for damage once the trace is written."""


def _shuffled(document):
    chance = random.Random(0)
    events = [dict(chance.sample(list(event.items()), len(event))) for event in document["traceEvents"]]
    return json.dumps(document | {"traceEvents": events})


def _as_kineto(document):
    def member(key, value):
        if key != "traceEvents":
            return f'  "{key}": {json.dumps(value)}'
        events = (json.dumps(event)[1:-1].replace(', "ts"', ',\n    "ts"') for event in value)
        return '  "traceEvents": [\n' + ",\n".join(f"  {{\n    {event}\n  }}" for event in events) + "\n  ]"

    return "{\n" + ",\n".join(member(*item) for item in document.items()) + "\n}\n"


LAYOUTS = {
    "minified": lambda document: json.dumps(document, separators=(",", ":")),
    "kineto": _as_kineto,
    "pretty": lambda document: json.dumps(document, indent=2),
    "crlf": lambda document: json.dumps(document, indent="\t").replace("\n", "\r\n"),
    "sorted": lambda document: json.dumps(document, sort_keys=True),
    "shuffled": _shuffled,
}


def document(count=5):
    events = [
        span(f"op_{n}", 1000 + 20 * n, 10 + n % 7, note="x", dims=[[n, 2], []], types=["int", ""], last=n)
        for n in range(count)
    ]
    head = {"schemaVersion": 1, "before": "x", "devices": [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}]}
    return head | {"traceEvents": events, "zafter": "x", "baseTimeNanoseconds": 10**18}


def written(document, layout):
    return LAYOUTS[layout](document).encode()


def read(content, chunk_bytes=1 << 20):
    """The document that the reader sees, and its notes."""
    with open_stream(io.BytesIO(content), progress=False) as stream:
        reader = EventStream(stream, strict=False, chunk_bytes=chunk_bytes)
        events = [
            {key: getattr(event, key) for key in ("ph", "cat", "name", "pid", "tid")}
            | {key: json.loads(bytes(getattr(event, key))) for key in ("ts", "dur", "args")}
            for batch in reader
            for event in batch
        ]
    return reader.meta | {"traceEvents": events}, dict(+reader.notes)


def load_quietly(content):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pv.TraceWarning)
        return load_bytes(content, progress=False)
