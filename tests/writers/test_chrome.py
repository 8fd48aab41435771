import gzip
import json
from collections import defaultdict
from decimal import Decimal

import pytest

import profviz as pv
from tests.builders import build, load_bytes
from tests.views.gpu_trace import gpu_trace_text


def written(trace, tmp_path):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    trace.to_chrome(tmp_path / "out.json.gz")
    text = gzip.decompress((tmp_path / "out.json.gz").read_bytes())
    return json.loads(text, parse_float=Decimal, parse_constant=refuse)["traceEvents"]


def test_links_and_launches_become_arrows_between_the_starts_of_spans(tmp_path):
    events = written(load_bytes(gpu_trace_text().encode()), tmp_path)
    starting = {(e["pid"], e["tid"], e["ts"]): e["name"] for e in events if e["ph"] == "X"}
    arrows = defaultdict(list)
    for end in (e for e in events if e["ph"] in "sf"):
        arrows[end["id"]].append(starting[end["pid"], end["tid"], end["ts"]])
    assert list(arrows.values()).count(["aten::addmm", "AddmmBackward0"]) == 2
    assert list(arrows.values()).count(["cudaLaunchKernel", "gemm_backward"]) == 2
    assert next(e for e in events if e["name"] == "gemm_backward")["args"]["module"] == "Linear_0"


def test_it_loads_again_with_the_same_times_and_lanes(tmp_path):
    trace = load_bytes(gpu_trace_text().encode())
    trace.to_chrome(tmp_path / "out.json")
    columns = trace.events.columns.drop(["process_name", "thread_name"])
    assert pv.load(tmp_path / "out.json").events[columns].equals(trace.events[columns])


@pytest.mark.parametrize("merges", [False, True])
def test_every_span_is_written_and_nests_on_its_thread_as_perfetto_demands(example, merges, tmp_path):
    trace = pv.merge({"a": example, "b": build("x 0 9\ny 1 9\nz 2 9")}) if merges else example
    spans = [event for event in written(trace, tmp_path) if event["ph"] == "X"]
    assert sum(span["dur"] for span in spans) * 1000 == int(trace.events["dur_ns"].sum())
    stacks = defaultdict(list)
    for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
        ends = stacks[span["pid"], span["tid"]]
        while ends and ends[-1] <= span["ts"]:
            ends.pop()
        assert not ends or span["ts"] + span["dur"] <= ends[-1]
        ends.append(span["ts"] + span["dur"])
