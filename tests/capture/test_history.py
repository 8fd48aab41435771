"""Live loops whose every step is timed: the history, the baseline, and the windows of a long run."""

import gc
import time
import tracemalloc

import pytest
import torch
from pandas.testing import assert_frame_equal

import profviz as pv
from profviz.capture.calibration import Calibration


def small_model():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())


def loop(count, pause_s=lambda step: 0, **options):
    model = small_model()
    with pv.record(model, **options) as run:
        for step in range(count):
            model(torch.ones(8))
            read_shard(pause_s(step))
            run.step(items=1)
    return run.trace


def read_shard(seconds):
    time.sleep(seconds)


def recorded(trace):
    return trace.history().query("is_recorded").index.tolist()


def test_the_history_has_every_step_and_agrees_with_the_loops_own_clock():
    clock_ns = []
    with pv.record(warmup=2, baseline=3, steps=2) as run:
        for step in range(10):
            began_ns = time.perf_counter_ns()
            time.sleep(0.01 * (step % 3))
            clock_ns.append(time.perf_counter_ns() - began_ns)
            run.step(items=step)
    history = run.trace.history()

    assert history.index.tolist() == history["items"].tolist() == list(range(10))
    assert recorded(run.trace) == [5, 6]
    assert run.trace.steps().index.tolist() == [0, 1]
    assert (history["wall_ns"] >= clock_ns).all()
    # Starting and stopping the profiler take far longer than this, and are in no step.
    assert (history["wall_ns"] - history["descheduled_ns"].fillna(0) - clock_ns).max() < 20e6
    assert (history["cpu_ns"][2::3] < history["wall_ns"][2::3] / 2).all()
    assert (history["memory_bytes"] > 1e7).all()


def test_a_saved_trace_keeps_its_history_and_its_true_step(tmp_path):
    trace = loop(12, warmup=1, baseline=5, steps=3)
    trace.save(tmp_path / "run.profviz")
    opened = pv.load(tmp_path / "run.profviz")

    assert_frame_equal(opened.history(), trace.history())
    assert_frame_equal(opened.step_time(), trace.step_time())


def test_a_loaded_trace_has_no_history(example):
    assert example.history().empty
    assert "baseline=" in example.plot.history().layout.annotations[0].text


def test_a_loop_that_ends_in_its_baseline_says_so():
    with pytest.raises(pv.TraceError, match="after 4 of its 6 warm-up and baseline steps"):
        loop(4, warmup=1, baseline=5)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"every": 3, "steps": 3}, "every"), ({"when_slower": 0.5}, "give 1.5"), ({"baseline": -1}, "baseline")],
)
def test_a_schedule_that_makes_no_sense_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        pv.record(**options)


def test_every_keeps_the_first_window_and_the_latest_with_their_own_numbers():
    trace = loop(120, warmup=2, steps=2, every=10)
    kept = [step + more for step in (2, *range(52, 120, 10)) for more in (0, 1)]

    assert trace.steps().index.tolist() == kept
    assert trace.events.query("name == 'aten::linear'")["step"].tolist() == kept
    assert len(trace.history()) == 120
    assert [(band.x0, band.x1) for band in trace.plot.history().layout.shapes] == [
        (step - 0.5, step + 1.5) for step in kept[::2]
    ]


def test_between_windows_no_profiler_runs_and_the_trace_so_far_can_be_read():
    profiled = []
    with pv.record(steps=2, every=6) as run:
        for step in range(12):
            profiled.append(
                torch.autograd._profiler_enabled() or torch.autograd.profiler._is_profiler_enabled
            )
            run.step()
            if step == 3:
                assert run.trace.steps().index.tolist() == [0, 1]

    assert [step for step, is_on in enumerate(profiled) if is_on] == [0, 1, 6, 7]


def test_a_slowdown_at_step_300_of_400_is_recorded_and_named():
    trace = loop(400, lambda step: 0.03 if step >= 300 else 0.01, warmup=2, when_slower=1.5)
    found = trace.findings().set_index("kind").loc["slowdown"]

    assert recorded(trace)[:3] == [2, 3, 4]
    assert 300 < recorded(trace)[3] < 312
    assert len(recorded(trace)) == 6
    assert found["figures"]["step"] == 300
    assert "read_shard" in found["message"]


def test_a_slowdown_after_the_only_window_says_how_to_record_it():
    trace = loop(80, lambda step: 0.03 if step >= 50 else 0.01, warmup=1, steps=3)
    found = trace.findings().set_index("kind").loc["slowdown"]

    assert found["message"].startswith("From step 50 on")
    assert "when_slower=" in found["remedy"]


def test_a_few_slow_steps_open_no_window():
    trace = loop(80, lambda step: 0.1 if step % 20 == 19 else 0.01, when_slower=1.5)

    assert recorded(trace) == [0, 1, 2]
    assert "slowdown" not in trace.findings()["kind"].tolist()


def test_the_history_of_a_long_run_takes_under_120_bytes_a_step():
    with pv.record(steps=1, every=10**6) as run:
        run.step()
        tracemalloc.start()
        for _ in range(20_000):
            run.step()
        grown_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()

    assert grown_bytes < 120 * 20_000
    assert len(run.trace.plot.history().data[0].x) <= 1000


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_garbage_collection_is_a_span_and_a_finding_and_the_remedy_ends_it(is_frozen):
    model, dataset = small_model(), [[number] for number in range(500_000)]
    if is_frozen:
        gc.collect()
        gc.freeze()
    try:
        with pv.record(model) as run:
            for step in range(6):
                model(torch.ones(8))
                time.sleep(0.05)
                if step % 3 == 2:
                    gc.collect()
                run.step()
    finally:
        gc.unfreeze()
    trace, kinds = run.trace, run.trace.findings()["kind"].tolist()
    spans = trace.events[trace.events["name"].str.contains("arbage")]
    del dataset

    assert ("gc_pause" in kinds) != is_frozen
    assert "outlier_step" not in kinds
    if not is_frozen:
        in_spans_ns = spans.groupby("step")["dur_ns"].sum()[[2, 5]].tolist()
        assert in_spans_ns == pytest.approx(trace.steps()["gc_ns"][[2, 5]].tolist(), rel=0.01)


def test_the_calibration_is_in_no_frames_time(monkeypatch):
    real = Calibration.unit_costs
    monkeypatch.setattr(Calibration, "unit_costs", lambda self: time.sleep(0.5) or real(self))
    with pv.record() as run:
        began_ns = time.perf_counter_ns()
        torch.ones(3)
        block_ns = time.perf_counter_ns() - began_ns

    assert run.trace.events["dur_ns"].max() < block_ns + 0.25e9


def test_a_jump_right_after_the_first_window_is_recorded_too():
    trace = loop(60, lambda step: 0.03 if step >= 8 else 0.01, warmup=2, when_slower=1.5)

    assert len(recorded(trace)) == 6
    assert "read_shard" in trace.findings().set_index("kind")["message"]["slowdown"]


def test_a_slow_stretch_that_has_ended_is_no_slowdown_but_the_summary_points_to_it():
    trace = loop(120, lambda step: 0.05 if 30 <= step < 45 else 0.01, warmup=2, when_slower=2)

    assert len(recorded(trace)) == 6
    assert not {"slowdown", "startup"} & set(trace.findings()["kind"])
    assert "steps that were only timed take" in trace.summary()


def test_a_window_that_is_left_in_its_first_step_is_dropped():
    with pv.record(warmup=2, steps=3, every=10) as run:
        for step in range(20):
            torch.ones(3)
            if step == 12:
                break
            run.step()

    assert run.trace.steps().index.tolist() == [2, 3, 4]


def test_a_trial_refuses_the_windows_of_a_long_run():
    with pytest.raises(TypeError, match="every is for a long run"):
        pv.trial({"a": int, "b": int}, every=10)


@pytest.mark.parametrize(
    ("is_called", "words"), [(True, "itself calls gc.collect()"), (False, "gc.freeze()")]
)
def test_the_remedy_for_a_collection_depends_on_who_began_it(is_called, words, monkeypatch):
    # This is what Python 3.12 reports for a program that has frozen nothing.
    monkeypatch.setattr(gc, "get_freeze_count", lambda: 375)
    thresholds, dataset = gc.get_threshold(), []
    try:
        with pv.record(small_model()) as run:
            for _ in range(3):
                gc.set_threshold(100_000, 1, 1)
                dataset = [[number] for number in range(300_000 * (not is_called))]
                gc.collect() if is_called else torch.ones(1)
                run.step()
    finally:
        gc.set_threshold(*thresholds)
    del dataset

    assert words in run.trace.findings().set_index("kind")["remedy"]["gc_pause"]


def test_a_comparison_keeps_the_step_that_each_run_measured():
    """The runs have the same events, but the profiler slows them by unlike amounts."""
    traces = {}
    for slowed_s in (0.001, 0.004, 0.02):
        with pv.record(warmup=2, baseline=6, steps=4) as run:
            for _ in range(14):
                for _ in range(400):
                    torch.ones(1)
                until = time.thread_time() + 0.03 + slowed_s * torch.autograd._profiler_enabled()
                while time.thread_time() < until:
                    torch.ones(300, 300).exp()
                run.step()
        traces[slowed_s] = run.trace

    compared = pv.compare(traces).runs()["unprofiled_ns"]

    for label, trace in zip(compared.index, traces.values(), strict=True):
        waited = trace.steps().eval("descheduled_ns.sum() / wall_ns.sum()")
        own_ns = trace.step_time()["unprofiled_ns"].iloc[0]
        assert compared[label] == pytest.approx(own_ns, rel=0.05 + waited)


def test_the_step_in_which_the_recording_was_forced_to_stop_is_no_baseline():
    with pv.record(stacks=False) as run:
        for step in range(5):
            torch.ones(1)
            if step == 1:
                run._recorder.session.on_forced_stop()
            run.step()

    assert run.trace._tables.history["is_plain"].tolist() == [0, 0, 0, 1, 1]


def test_one_collection_that_nobody_called_is_a_slow_step_and_no_cost_of_every_step():
    thresholds, dataset = gc.get_threshold(), [[number] for number in range(1_000_000)]
    try:
        gc.set_threshold(0)
        with pv.record(stacks=False) as run:
            for step in range(8):
                torch.ones(1)
                time.sleep(0.005)
                # Without stacks, the trace does not show that this is a call.
                _ = step == 4 and gc.collect()
                run.step()
    finally:
        gc.set_threshold(*thresholds)
    del dataset
    messages = run.trace.findings().groupby("kind")["message"].sum()

    assert "gc_pause" not in messages
    assert "arbage" in messages["outlier_step"]
