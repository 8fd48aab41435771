"""Fuzz the readers with atheris. Bad content may raise `TraceError` and nothing else.

    python -m scripts.fuzz READER [libFuzzer options, such as -max_total_time=300]

READER is `events` (the JSON layer alone, which is far faster), `scanner` (held against msgspec), `json`,
`values` (valid JSON with odd values), `xml`, `callgrind`, `snapshot`, `nsight` or `stored`.
The corpus and any failing input stay in profviz-fuzz/READER of the temporary folder.
Needs `pip install atheris`.
"""

import contextlib
import gzip
import io
import json
import os
import pickle
import random
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris

# numba can't compile instrumented code, and checks bounds only on request. Its cache ignores that request.
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": tempfile.mkdtemp()}

with atheris.instrument_imports(
    include=["profviz.readers", "profviz.tables"], exclude=["profviz.readers.chrome.scanner"]
):
    import profviz as pv
    from profviz.readers.chrome.event_stream import EventStream
    from profviz.readers.files.stream import open_stream
    from tests import builders, nsight_exports, snapshots
    from tests.readers import test_instruments as xml
    from tests.readers.chrome import damage, scanning

CALLGRIND = b"""# callgrind format
version: 1
creator: callgrind-3.22
positions: line
events: Ir Dr
summary: 30 3
ob=(1) /lib/a.so
fl=(1) a.c
fn=(1) main
1 10 1
cfn=(2) work
calls=2 5
+1 20 2
fn=(2)
5 20 2
totals: 30 3
"""
WORDS = ['"ph":"X"', '"ph":"B"', '"ph":"E"', '"ph":"b"', '"ph":"f"', '"ph":"M"', '"id2":{"local":1}', "null"]
WORDS += [
    '"traceEvents":[',
    '"args":{',
    '"finished":false',
    "18446744073709551615",
    "1e999",
    "\\ud800",
    "},{",
]


def rich_trace():
    events = [
        builders.label("thread_name", "main"),
        builders.span("ProfilerStep#1", 0, 90, "user_annotation"),
        builders.span("nn.Module: Net_0", 1, 20, "python_function"),
        builders.span("aten::mm", 2, 9, seq=1, dims=[[2, 3]], args={"Call stack": "a.py(1): f"}),
        builders.span("MmBackward0", 40, 9, seq=1, fwd=1),
        builders.record("s", "fwdbwd", 2, cat="fwdbwd", id=1),
        builders.record("f", "fwdbwd", 40, cat="fwdbwd", id=1),
        builders.record("i", "[memory]", 3, args={"Bytes": 8, "Addr": 1, "Device Type": 1, "Device Id": 0}),
        builders.record("B", "pair", 60),
        builders.record("E", "pair", 70),
        *builders.launched("gemm", at=3, runs=(20, 5), correlation=1),
    ]
    return builders.chrome(events, baseTimeNanoseconds=10**18, distributedInfo={"rank": 1})


def saved_members():
    with tempfile.TemporaryDirectory() as folder:
        builders.load_bytes(rich_trace()).save(path := Path(folder) / "seed.profviz")
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}


def read_events(content):
    with open_stream(io.BytesIO(content), progress=False) as stream:
        list(EventStream(stream, strict=False, chunk_bytes=1 << len(content) % 21))


def load_trace(content):
    trace = builders.load_bytes(content, progress=False)
    for id in trace.events.index[:20]:
        trace.args(id)


def summarize(content):
    builders.load_bytes(content, progress=False).summary()


def load_counts(content):
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        pv.load_callgrind(file.name)


def stored_target():
    """The input replaces the member that its first byte picks, so that checksums don't stop it."""
    members = saved_members()
    names = list(members)

    def load_stored(content):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, member in (members | {names[sum(content[:1]) % len(names)]: content[1:]}).items():
                archive.writestr(name, member)
        builders.load_bytes(packed.getvalue(), progress=False)

    return load_stored, [bytes([number]) + members[name] for number, name in enumerate(names)]


def json_seeds():
    layouts = [damage.written(damage.document(5), layout) for layout in damage.LAYOUTS]
    return [*layouts, rich_trace(), gzip.compress(rich_trace())]


def nsight_seed():
    events = [
        builders.span("step 1", 0, 30, "nvtx"),
        builders.span("aten::mm", 1, 9, seq=4, dims=[[2, 2], [2, 2]]),
        *builders.launched("gemm", at=2, runs=(20, 5), correlation=1),
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = nsight_exports.write_export(Path(folder, "seed.sqlite"), events)
        return nsight_exports.changed(path, "PRAGMA page_size = 512; VACUUM").read_bytes()


TARGETS = {
    "scanner": lambda: (scanning.check_chunk, [rich_trace().partition(b"[")[2][:-2]]),
    "events": lambda: (read_events, json_seeds()),
    "json": lambda: (load_trace, [rich_trace()]),
    "values": lambda: (lambda seed: load_trace(damage.odd_trace(random.Random(seed))), [b"0"]),
    "xml": lambda: (
        load_trace,
        [xml.export(xml.METAL, xml.signposts((1, 5, "Operation", "aten::mm:f32[2]")))],
    ),
    "callgrind": lambda: (load_counts, [CALLGRIND]),
    "snapshot": lambda: (
        summarize,
        [pickle.dumps(snapshots.train(snapshots.Allocator(), 3, 1, True).snapshot())],
    ),
    "nsight": lambda: (summarize, [nsight_seed()]),
    "stored": stored_target,
}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", pv.TraceWarning)
    read, seeds = TARGETS[sys.argv[1]]()
    folder = Path(tempfile.gettempdir(), "profviz-fuzz") / sys.argv[1]
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed{number}").write_bytes(seed)
    (folder / "words").write_text("".join(f"{json.dumps(word)}\n" for word in WORDS))

    def try_one(content):
        with contextlib.suppress(pv.TraceError):
            read(content)

    options = [f"-artifact_prefix={folder}/", f"-dict={folder}/words", "-timeout=20", "-max_total_time=60"]
    atheris.Setup([sys.argv[0], *options, *sys.argv[2:], str(corpus)], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
