"""The steady step: start-up and the recording's edges are left out, and all that recurs stays in."""

import gzip

import pandas as pd
import pytest

import profviz as pv
from tests.builders import build, kernel, launch, launched, span
from tests.time.planted import PLANTS, WORKERS, Planted, true_step_ns
from tests.time.replay.machine import Machine, program


def marked(bodies, first=0):
    """A trace with a step for each list of (name, microseconds) or (name, microseconds, category)."""
    events, now = [], 0
    for step, calls in enumerate(bodies, first):
        began = now
        for name, length, *category in calls:
            events.append(span(name, now, length, *category))
            now += length
        events.append(span(f"ProfilerStep#{step}", began, now - began, "user_annotation"))
    return build(events)


def kinds(trace):
    return trace.findings()["kind"].tolist()


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("seed", range(12))
def test_the_true_step_is_found_within_2_percent(seed, plant):
    run = Planted(seed, plant)
    trace = run.trace()
    step, steps = trace.step_time().iloc[0], trace.steps()

    assert step["wall_ns"] == pytest.approx(true_step_ns(seed, plant), rel=0.02)
    assert step["wall_ns"] == pytest.approx(steps["wall_ns"][steps["is_steady"]].mean())
    assert step["steps"] == steps["is_steady"].sum()
    assert ("startup" in kinds(trace)) == (plant not in ("cut", "nothing"))
    if plant in ("cut", "nothing"):
        assert step["startup_ns"] == 0
    else:
        # The GPU works on during some of the planted time.
        assert step["startup_ns"] == pytest.approx(run.planted_ns, abs=1.5 * step["wall_ns"])


@pytest.mark.parametrize("streams", [1, 2])
@pytest.mark.parametrize("regime", ["host", "device", "mixed"])
@pytest.mark.parametrize("seed", range(4))
def test_the_bound_is_what_gains_most_when_it_is_really_made_faster(seed, regime, streams):
    actions = program(seed, regime, streams)
    changes = {
        "device": {"matmul": 0.5, "elementwise": 0.5},
        "communication": {"communication": 0.5},
        "data": {"data": 0.5},
        "host": {"host": 0.5, "data": 2},
    }
    runs = {name: Machine(actions, True, **scales).done for name, scales in changes.items()}
    step_ns = {name: done[-1] - done[1] for name, done in runs.items()}

    bound = Machine(actions, True).trace().step_time()["bound"].iloc[0]
    assert step_ns[bound] <= 1.01 * min(step_ns.values())


def cold_pass(name="cudaLaunchKernel", number=None):
    """Two products, of which the first waits 50 ms in a call."""
    events = [
        span("aten::mm", 0, 50_020),
        launch(5, 1, name, dur=50_000),
        *([launch(50_010, 1)] if name != "cudaLaunchKernel" else []),
        kernel("gemm", 50_015, 1000, correlation=1),
        span("aten::mm", 50_030, 20),
        *launched("gemm", at=50_035, runs=(51_016, 1000), correlation=2),
    ]
    events[1]["args"] = events[1]["args"] if name == "cudaLaunchKernel" else {}
    return build(
        events + [span(f"ProfilerStep#{number}", 0, 50_060, "user_annotation")] * (number is not None)
    )


@pytest.mark.parametrize("name", ["cudaLaunchKernel", "cudaFree", "cudaMalloc", "cudaStreamCreate"])
def test_one_cold_pass_is_estimated_and_every_figure_for_a_step_follows(name):
    trace = cold_pass(name)
    step = trace.step_time().iloc[0]

    assert step[["steps", "wall_ns", "startup_ns", "bound"]].tolist() == [1, 2_016_000, 50_000_000, "device"]
    assert trace.wall()["wall_ns"].sum() == 52_016_000
    assert (
        trace.wall(per_step=True)["wall_ns"].sum() == trace.devices(per_step=True)["span_ns"][0] == 2_016_000
    )
    assert trace.idle(per_step=True)["idle_ns"].sum() == 16_000
    assert trace.ops(per_step=True).loc["aten::mm", ["calls", "total_ns"]].tolist() == [2, 40_000]
    assert trace.ops()["total_ns"]["aten::mm"] == 50_040_000
    assert "takes about 2.02 ms" in trace.summary()
    assert "an estimate" in trace.summary()
    assert kinds(trace) == ["startup"]
    assert trace.findings(per_step=True)["cost_ns"][0] == 50_000_000
    predicted = trace.what_if(0.5, on="device").iloc[0]
    assert predicted["wall_ns"] - predicted["predicted_ns"] == 1_000_000
    assert trace.what_if(0.5, on="device", per_step=True).iloc[0, :2].tolist() == [2_016_000, 1_016_000]
    assert trace.what_if(1).eval("wall_ns == predicted_ns").all()


def test_one_step_from_the_middle_of_a_run_has_no_first_uses():
    assert kinds(cold_pass("cudaMalloc", number=0)) == ["startup"]
    assert kinds(cold_pass("cudaMalloc", number=500)) == ["allocator_stall"]


def test_a_selection_keeps_what_the_whole_trace_showed(tmp_path):
    trace = Planted(0, "library").trace()
    part = trace.select(category="matmul")
    part.save(tmp_path / "part.profviz")

    for one in (part, pv.load(tmp_path / "part.profviz")):
        pd.testing.assert_frame_equal(one.steps(), trace.steps())
        assert one.step_time()["wall_ns"].tolist() == trace.step_time()["wall_ns"].tolist()
    assert cold_pass().select(kind="kernel").step_time()["wall_ns"].tolist() == [2_001_000]


def test_a_diff_and_the_gate_compare_steady_steps():
    cold, warm = Planted(0, "library").trace(), Planted(0, "nothing").trace()
    diff = pv.diff(warm, cold)

    assert diff.totals()["verdict"].iloc[0] == "same"
    assert "Start-up is left out above: none before and" in diff.summary()


def test_a_first_step_with_a_larger_batch_is_not_cold():
    def run(rows):
        events = []
        for step, size in enumerate([rows, 10, 10, 10, 10]):
            length = 3000 if step == 0 else 1000
            at = 0 if step == 0 else 2000 + 1000 * step
            events += [span(f"ProfilerStep#{step}", at, length, "user_annotation")]
            events += [span("aten::mm", at, length, dims=[[size, 100], [100, 1]])]
        return build(events)

    assert run(10).steps()["is_steady"].tolist() == [False, True, True, True, True]
    assert run(40).steps()["is_steady"].all()


def test_a_log_in_the_only_recorded_step_that_has_one_stays_in_the_mean():
    work = [("aten::mm", 1000)]
    assert (
        marked([[*work, ("logging", 9000, "user_annotation")], work, work, work]).steps()["is_steady"].all()
    )


def test_a_wait_for_workers_in_the_middle_of_a_run_is_their_rhythm():
    bodies = [[(WORKERS, wait, "user_annotation"), ("aten::mm", 1000)] for wait in (50_000, 10, 10)]

    assert kinds(marked(bodies, first=5)) == ["data_loading"]
    assert kinds(marked(bodies)) == ["startup"]


def test_what_follows_the_last_step_call_is_no_step():
    work = [("aten::mm", 100)] * 10
    trace = marked([work, work, work, [("aten::item", 5)]])

    assert trace.steps()["is_steady"].tolist() == [True, True, True, False]
    assert "Step 3 is left out" in trace.summary()


def test_gradient_accumulation_keeps_whole_periods_after_a_cold_step():
    update = [("Optimizer.step#SGD.step", 400, "user_annotation")]
    bodies = [[("MmBackward0", 9000 if step == 0 else 1000), *update * (step % 4 == 3)] for step in range(12)]

    assert marked(bodies).step_time()[["steps", "wall_ns"]].iloc[0].tolist() == [8, 1_100_000]


@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        (
            [10, 10, 10, 30, 31, 30, 29],
            "From step 3 on, a step takes 30.0 ms, against 10.0 ms before. 20.0 ms of",
        ),
        (range(10, 40), "keep getting slower, from 12.5 ms at first to 36.5 ms at the end."),
    ],
)
def test_a_lasting_change_is_one_finding_and_no_set_of_outliers(lengths, words):
    trace = marked([[("aten::mm", 5000), ("aten::cat", 1000 * ms - 5000)] for ms in lengths])
    # The op that grows also takes most of the mean step.
    (finding,) = trace.findings().query("kind != 'dominant_kernel'").itertuples()

    assert finding.kind == "slowdown"
    assert words in finding.message
    assert "aten::cat" in finding.message
    assert set(trace.events["name"][finding.event_ids]) == {"aten::cat"}


@pytest.mark.parametrize("lengths", [[10, 30] * 4, [10, 10, 30, 30, 30, 10, 10, 10], [10] * 6 + [30]])
def test_a_change_that_does_not_last_is_no_slowdown(lengths):
    assert "slowdown" not in kinds(marked([[("aten::mm", 1000 * ms)] for ms in lengths]))


@pytest.mark.parametrize(
    ("calls", "words"),
    [
        ([("aten::mm", 5000), ("aten::add", 5)], "large ops on the CPU"),
        (
            [("aten::add", 5), ("model.py(3): step", 9, "python_function")] * 300,
            "the overhead of many small ops",
        ),
        ([("aten::mm", 500), ("data.py(3): tokenize", 9000, "python_function")], "Python"),
        ([("aten::mm", 500), ("<built-in function sleep>", 9000, "python_function")], "sleeps"),
        ([("aten::mm", 500), ("prepare", 9000, "user_annotation")], "code between the ops"),
    ],
)
def test_on_a_cpu_the_bound_is_a_kind_of_work(calls, words):
    assert f"and is bound by {words}" in marked([calls] * 3).summary()


def test_a_delay_that_every_launch_has_is_no_cut():
    def run(delays):
        marks = [span(f"ProfilerStep#{n}", 9000 * n, 9000, "user_annotation") for n in range(3)]
        work = [
            launched("gemm", at=9000 * n, runs=(9000 * n + us, 900), correlation=n + 1)
            for n, us in enumerate(delays)
        ]
        return build(marks + [one for pair in work for one in pair]).steps()["wall_ns"].iloc[0]

    assert (run([5000, 5, 5]), run([5000, 5000, 5000])) == (4_000_000, 9_000_000)


def test_steps_whose_kernels_were_lost_are_left_out():
    run = Machine(program(0, "device", 1))
    kept = [one for one in run.events if one["cat"] != "kernel" or one["ts"] < run.done[3] / 1000 + 2000]
    with pytest.warns(pv.TraceWarning, match="lost kernel"):
        trace = build(kept)

    assert trace.steps()["is_steady"].tolist()[1:] == [True, True, False, False]
    assert trace.step_time()["wall_ns"].iloc[0] == pytest.approx(run.done[3] - run.done[2], rel=0.02)


def test_a_slow_first_step_in_the_middle_of_a_run_is_an_outlier():
    bodies = [[("aten::mm", length)] for length in (9000, 1000, 1000, 1000)]

    assert kinds(marked(bodies, first=100)) == ["outlier_step"]
    assert "can't be told from a larger input" in marked(bodies).findings()["message"].item()


def test_a_stall_that_recurs_is_said_to():
    trace = marked(
        [[("aten::mm", 1000), ("stall", 1 + 9000 * (step % 2), "user_annotation")] for step in range(8)]
    )

    assert (
        "10.0 ms, against a usual 1.00 ms, and such a step comes every 2 steps"
        in trace.findings()["message"].item()
    )


def test_much_work_outside_the_steps_is_mentioned():
    marks = [span(f"ProfilerStep#{step}", 1000 * step, 1000, "user_annotation") for step in range(3)]
    work = [span("aten::mm", 1000 * step, 900) for step in range(3)]

    assert "outside the steps" not in build([*marks, *work, span("aten::sort", 3000, 100)]).summary()
    assert (
        "9.00 ms of work is outside the steps, most of it in aten::sort"
        in build([*marks, *work, span("aten::sort", 3000, 9000)]).summary()
    )


def test_the_bound_of_a_selected_cold_step_is_without_its_start_up():
    trace = Planted(0, "library").trace()

    assert trace.steps()["bound"][0] == "host"
    assert trace.select(steps=0).step_time()["startup_ns"].iloc[0] > 0.9 * trace.steps()["startup_ns"][0]


@pytest.mark.parametrize("share", [0.8, 0.93])
def test_steps_that_lost_their_kernels_to_a_cut_file_are_left_out(shared, tmp_path, share):
    path = shared / "traces/k2021jun_resnet50_w4.json.gz"
    text = gzip.decompress(path.read_bytes())
    (tmp_path / "cut.json").write_bytes(text[: int(share * len(text))])
    with pytest.warns(pv.TraceWarning, match="truncated"):
        cut = pv.load(tmp_path / "cut.json")

    whole_ns, cut_ns = (one.kernels(per_step=True)["total_ns"].sum() for one in (pv.load(path), cut))
    assert cut_ns == pytest.approx(whole_ns, rel=0.03)
    assert not cut.steps()["is_steady"].iloc[-1]
