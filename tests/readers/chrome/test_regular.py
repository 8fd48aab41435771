"""Spans that are read in bulk. The oracles are Python's own JSON parser, and the reader of single records."""

import gzip
import json
import random
from decimal import Decimal

import pytest
import torch

from profviz.readers.chrome.regular import lift_spans
from tests.builders import launched, record, span
from tests.readers.chrome.damage import LAYOUTS, assert_bulk_changes_nothing, odd_trace, written

IN_KEY_ORDER = ["minified", "kineto", "pretty", "crlf"]


def arrow(ph, cat, number, ts):
    return {"ph": ph, "id": number, "pid": 1, "tid": 1, "ts": ts, "cat": cat, "name": cat}


def gpu_events(steps=4):
    events = []
    for n in range(steps):
        at = 1000 + 100 * n
        events += [
            span(f"ProfilerStep#{n}", at, 90, "user_annotation"),
            span('é "ts": 1, "dur": 2', at + 1.5, 20.25, seq=n, dims=[[n, 2], []], width=3),
            *launched("gemm", at=at + 2, runs=(at + 30.125, 5), correlation=n),
            arrow("s", "ac2g", n, at + 2),
            arrow("f", "ac2g", n, at + 30.125),
            arrow("s", "fwdbwd", n, at + 1.5),
            span("MmBackward0", at + 50, 0.5, seq=n, fwd=1),
            arrow("f", "fwdbwd", n, at + 50),
            record("i", "[memory]", at + 3, args={"Bytes": 8, "Addr": n, "Device Type": 1}),
        ]
    return events


def as_chunk(content):
    return content[content.index(b"[", content.index(b'"traceEvents"')) : content.rindex(b"]") + 1]


@pytest.mark.parametrize("layout", IN_KEY_ORDER)
def test_every_span_but_the_first_is_lifted_with_its_own_values(layout):
    chunk = as_chunk(written({"traceEvents": gpu_events()}, layout))
    records = json.loads(chunk, parse_float=Decimal)
    expected = [one for one in records[1:] if one["ph"] == "X"]

    spans, others = lift_spans(chunk)

    assert [spans.heads[at].name for at in spans.head] == [one["name"] for one in expected]
    assert spans.times["start_ns"].tolist() == [one["ts"] * 1000 for one in expected]
    assert spans.times["dur_ns"].tolist() == [one["dur"] * 1000 for one in expected]
    assert json.loads(spans.args.text) == [one["args"] for one in expected]
    assert [one.ph for one in others] == ["X", *"sfi" * 4]


def test_the_installed_torch_writes_spans_that_are_lifted(tmp_path):
    with torch.profiler.profile(with_stack=True, record_shapes=True, profile_memory=True) as profiler:
        for _ in range(300):
            torch.ones(2, 2, requires_grad=True).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    content = (tmp_path / "trace.json").read_bytes()
    middle = len(content) // 4
    start, end = (content.rindex(b"{", 0, content.index(b'"ph": "X"', at)) for at in (middle, 2 * middle))
    chunk = b"[" + content[start:end].rstrip().removesuffix(b",") + b"]"

    spans, _ = lift_spans(chunk)

    assert len(spans.head) >= chunk.count(b'"ph": "X"') - 2
    assert_bulk_changes_nothing(content, 1 << 18)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_events_inside_arguments_stay_there(layout):
    inner = [span("inner", 1001 + n, 1) for n in range(4)]
    for outer in (span("outer", 1000, 9, events=inner), record("i", "outer", 1000, args={"events": inner})):
        events = [*gpu_events(1), outer, *gpu_events(1)]

        assert_bulk_changes_nothing(written({"traceEvents": events}, layout))


@pytest.mark.parametrize(
    "number",
    [
        *("0", "0.0", "007", "1.", ".5", "-1", "1e3", "1.2345", "1.2.3", '"12"', "null", "1 2", "", "12,"),
        *("4611686018427387", "9999999999999999.999", "1" * 40, "0.000", "1712195496353820.758"),
    ],
)
@pytest.mark.parametrize("key", ["ts", "dur"])
def test_odd_numbers_are_left_to_the_reader_of_single_records(key, number):
    events = gpu_events(2)
    events[11][key] = 123456789
    content = written({"traceEvents": events}, "kineto").replace(b"123456789", number.encode())

    assert_bulk_changes_nothing(content)


@pytest.mark.parametrize("layout", IN_KEY_ORDER)
def test_damage_at_any_place_is_found_as_without_bulk_reading(layout):
    sound, chance = written({"traceEvents": gpu_events(2)}, layout), random.Random(layout)
    for _ in range(25):
        at = chance.randrange(len(sound))
        damage = chance.choice([b"", b",", b'"', b"}", b"{", b":", b"\\", b"\xff", b"\0", b"0", b"]", b"x"])

        assert_bulk_changes_nothing(sound[:at] + damage + sound[at + chance.choice([0, 1, 1, 9]) :])


def test_odd_values_are_read_as_without_bulk_reading():
    for seed in range(10):
        assert_bulk_changes_nothing(odd_trace(random.Random(seed)))


@pytest.mark.parametrize(
    "name",
    ["bert_h100", "cuda_alexnet_sync", "cpu_memory_resnet18", "graph_sglang_decode", "k2021jun_resnet50_w0"],
)
def test_public_traces_are_read_as_without_bulk_reading(shared, name):
    content = gzip.decompress((shared / "traces" / f"{name}.json.gz").read_bytes())

    assert_bulk_changes_nothing(content[: 1 << 21], 1 << 18)
