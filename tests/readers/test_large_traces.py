"""Reading only some steps must give the same events as a plain read of the whole file."""

import gzip

import pandas as pd
import pytest

import profviz as pv
from profviz.readers.chrome import scan_pool
from profviz.readers.files import memory_check
from profviz.readers.files.stream import ByteStream
from tests.builders import chrome, launched, notes, span


def lagging_gpu(path, steps=40, lag=3000):
    """Each step's kernel takes longer than the step, so the GPU falls ever further behind."""
    events = []
    for step in range(steps):
        events += [
            span(f"ProfilerStep#{step}", 1000 * step, 1000, "user_annotation"),
            span("aten::mm", 1000 * step + 10, 50),
        ]
        events += launched("gemm", at=1000 * step + 20, runs=(100 + lag * step, lag), correlation=step + 1)
    path.write_bytes(chrome(events))
    return path


def assert_same_steps(part, whole, steps):
    wanted = whole.select(steps=steps)
    events = [
        one.events.assign(start_ns=one.events["start_ns"] + one.meta["origin_ns"])
        .reset_index(drop=True)
        .filter(regex="(?<!_id)$")
        for one in (part, wanted)
    ]
    pd.testing.assert_frame_equal(*events)
    figures = [one.steps().drop(columns="start_ns") for one in (part, wanted)]
    pd.testing.assert_frame_equal(*figures)
    pd.testing.assert_frame_equal(part.wall("category"), wanted.wall("category"))
    assert len(part.links()) == len(wanted.links())
    assert part.args(part.events.index[-1]) == whole.args(wanted.events.index[-1])


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("steps", [[0], [10, 11], [5, 20], [39]])
def test_steps_come_with_their_device_work_however_late_it_runs(tmp_path, steps, saved):
    path = lagging_gpu(tmp_path / "trace.json")
    whole = pv.load(path)
    if saved:
        whole.save(path := tmp_path / "trace.profviz")

    part = pv.load(path, steps=steps, strict=True)

    assert_same_steps(part, whole, steps)
    assert (part.kernels()["calls"].sum(), notes(part)) == (len(steps), {})


@pytest.mark.filterwarnings("ignore::profviz.TraceWarning")
@pytest.mark.parametrize(
    "name", ["workloads/nanogpt_h100.json.gz", "workloads/two_cycles", "transformer/after.json.gz"]
)
def test_a_step_of_a_real_trace_is_what_select_gives(shared, tmp_path, name):
    whole = pv.load(path := shared / "traces" / name)
    whole.save(tmp_path / "saved.profviz")
    step = int(whole.steps().index[-2])

    for source in (path, tmp_path / "saved.profviz"):
        assert_same_steps(pv.load(source, steps=step), whole, [step])


def test_a_file_object_and_inferred_steps_are_read_whole_and_then_cut(tmp_path):
    with lagging_gpu(tmp_path / "trace.json").open("rb") as file:
        assert pv.load(file, steps=range(3, 5)).steps().index.tolist() == [3, 4]
    assert pv.load(tmp_path / "trace.json", step_mark="aten::mm", steps=2).steps().index.tolist() == [2]


def test_steps_that_are_not_there_are_named(tmp_path):
    path = lagging_gpu(tmp_path / "trace.json")

    with pytest.raises(ValueError, match=r"no step 77\. Its steps run from 0 to 39"):
        pv.load(path, steps=[3, 77])
    with pytest.raises(TypeError, match="numbers of steps"):
        pv.load(path, steps="3")


def test_a_file_too_large_for_memory_is_refused_early_and_opens_by_step(tmp_path, monkeypatch):
    path = lagging_gpu(tmp_path / "trace.json", steps=20_000, lag=500)
    pv.load(path).save(tmp_path / "trace.profviz")
    monkeypatch.setattr(memory_check, "CHECK_EVERY_BYTES", 1 << 20)
    for module in ("files.memory_check", "saved.archive"):
        monkeypatch.setattr(f"profviz.readers.{module}.available_bytes", lambda: 5_000_000)

    with path.open("rb") as file:
        with pytest.raises(pv.TraceError, match=r"would need .* steps=range"):
            pv.load(file)
        assert file.tell() < path.stat().st_size / 2
    with pytest.raises(pv.TraceError, match="would need"):
        pv.load(tmp_path / "trace.profviz")
    for source in (path, tmp_path / "trace.profviz"):
        assert len(pv.load(source, steps=range(100, 105)).events) == 20


@pytest.mark.parametrize("ending", ["json", "json.gz"])
def test_a_second_pass_skips_the_parts_of_a_large_file_that_have_other_steps(tmp_path, monkeypatch, ending):
    content = lagging_gpu(tmp_path / "plain.json", steps=24_000, lag=1000).read_bytes()
    at = content.index(b'},{"ph"', len(content) // 2) + 1
    content = content[:at] + b"," + content[at:]
    (path := tmp_path / f"trace.{ending}").write_bytes(
        gzip.compress(content, 1) if "gz" in ending else content
    )
    monkeypatch.setattr(scan_pool, "MIN_SCANNED_BYTES", 0)
    monkeypatch.setattr(scan_pool, "usable_cores", lambda: 1)
    skipped, skip = [], ByteStream._skip
    monkeypatch.setattr(ByteStream, "_skip", lambda self, size: skipped.append(size) or skip(self, size))

    with pytest.warns(pv.TraceWarning, match="comma"):
        part, whole = pv.load(path, steps=[23_000, 23_001]), pv.load(path)

    assert_same_steps(part, whole, [23_000, 23_001])
    assert sum(skipped) > len(content) / 4
    with pytest.raises(pv.TraceError, match=f"at byte {at:,}"):
        pv.load(path, steps=[23_000], strict=True)
