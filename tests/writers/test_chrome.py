import gzip
import io
import json
from collections import defaultdict
from decimal import Decimal

import pytest
from pandas.testing import assert_frame_equal

import profviz as pv
from tests.builders import build, chrome, load_bytes, notes
from tests.views.gpu_trace import gpu_trace_text

ROUND_TRIPS = [
    "rocm_resnet_checkpoint.json.gz",
    "nsight/fsdp_2gpu_before.sqlite.gz",
    "workloads/qwen_h100.json.gz",
    "mtia_inference.json.gz",
]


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


def reloaded(trace, tmp_path):
    trace.to_chrome(tmp_path / "out.json")
    return pv.load(tmp_path / "out.json")


def assert_same_answers(again, trace):
    assert_frame_equal(again.events, trace.events)
    for frame in ("steps", "step_time", "links", "modules", "lines", "bandwidth", "history", "memory"):
        assert_frame_equal(getattr(again, frame)(), getattr(trace, frame)())
    assert again.findings()["message"].tolist() == trace.findings()["message"].tolist()
    assert (again.summary(), notes(again)) == (trace.summary(), notes(trace))
    assert all(again.args(id) == trace.args(id) for id in trace.events.index[:: len(trace.events) // 20 + 1])


@pytest.mark.filterwarnings("ignore::profviz.TraceWarning")
@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_a_public_trace_loads_again_with_every_answer(shared, tmp_path, name):
    trace = pv.load(shared / "traces" / name)

    assert_same_answers(reloaded(trace, tmp_path), trace)


@pytest.mark.parametrize("name", ["memory", "lm_fixed"])
def test_a_recording_loads_again_with_its_own_spans_memory_and_history(tmp_path, name):
    # An older example has strings in its source code, which every writer empties.
    pv.example(name).save(tmp_path / "saved.profviz")
    trace, again = pv.load(tmp_path / "saved.profviz"), reloaded(pv.example(name), tmp_path)

    assert_same_answers(again, trace)
    assert "nan" not in pv.diff(trace, again).summary()
    assert_same_answers(reloaded(again, tmp_path), trace)


def test_chosen_steps_and_two_workers_on_one_gpu_load_again(tmp_path):
    trace = pv.load(io.BytesIO(gpu_trace_text().encode()), step_mark="aten::addmm")
    merged = pv.merge([trace, trace])

    assert_same_answers(reloaded(merged, tmp_path), merged)


def test_some_steps_of_the_file_and_a_selection_keep_their_devices_and_modules(tmp_path):
    whole = pv.example("memory")
    whole.to_chrome(tmp_path / "whole.json")
    part, columns = whole.select(steps=1), ["name", "start_ns", "worker", "thread", "module", "module_class"]

    for again in (pv.load(tmp_path / "whole.json", steps=[1]), reloaded(part, tmp_path)):
        assert again.events[columns].to_csv(index=False) == part.events[columns].to_csv(index=False)


@pytest.mark.parametrize(
    "edit",
    [
        lambda events: events.append({"ph": "X", "name": "added", "ts": 1, "dur": 1}),
        lambda events: events[-1]["args"].update(table="events"),
        lambda events: next(e for e in events if e["name"] == "profviz_table")["args"]["columns"].pop("kind"),
    ],
    ids=["a span added", "a table renamed", "a column lost"],
)
def test_a_file_that_was_changed_since_is_read_as_it_stands(tmp_path, edit):
    trace = load_bytes(gpu_trace_text().encode())
    events = written(trace, tmp_path)
    edit(events)

    again = build(events)

    assert "own_tables_unused" in notes(again)
    assert len(again.events) == sum(event["ph"] in "Xb" for event in events)


@pytest.mark.filterwarnings("ignore::profviz.TraceWarning")
def test_a_redacted_rocm_trace_keeps_its_copy_sizes(shared_trace, tmp_path):
    trace = shared_trace("rocm_resnet_checkpoint")
    trace.save(tmp_path / "out.profviz", redact=True)

    assert trace.bandwidth()["bytes"].sum() > 0
    assert_frame_equal(pv.load(tmp_path / "out.profviz").bandwidth(), trace.bandwidth())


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


def test_a_memory_snapshot_loads_again(shared, tmp_path):
    trace = pv.load(shared / "traces" / "snapshots" / "annotated.pickle.gz")
    again = reloaded(trace, tmp_path)

    assert_frame_equal(again.memory(), trace.memory())
    assert again.summary() == trace.summary()


def test_a_trace_whose_steps_were_switched_off_gets_none(tmp_path):
    labelled = chrome("step1 0 9 user_annotation\nstep2 10 9 user_annotation")

    assert len(load_bytes(labelled).steps()) == 2
    assert reloaded(load_bytes(labelled, step_mark=False), tmp_path).steps().empty
