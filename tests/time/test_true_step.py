"""The profiler's overhead, on built traces with a planted history."""

import time
from dataclasses import replace

import pandas as pd
import pytest
import torch

import profviz as pv
from profviz.capture.step_history import StepHistory
from profviz.tables.schema import HISTORY_COLUMNS
from profviz.time.true_step import overhead
from tests.builders import build, launched, span

STEPS, OPS = 4, 1000


def loop(op_us=2, kernel_us=0, mm_us=1000):
    """Each step has one large op, and then many tiny ones. The large one may launch a kernel."""
    events, step_us = [], max(mm_us + OPS * op_us, kernel_us)
    for step in range(STEPS):
        at = step * step_us
        events += [span(f"ProfilerStep#{step}", at, step_us, "user_annotation")]
        events += [span("aten::mm", at, mm_us)]
        events += [span("aten::add", at + mm_us + n * op_us, op_us) for n in range(OPS)]
        if kernel_us:
            events += launched("gemm", at=at + 1, runs=(at + 5, kernel_us - 5), correlation=step + 1)
    return events


def with_history(trace, plain_us, page_faults=0):
    """The trace as `pv.record` would give it after these steps without the profiler."""
    rows = [{"step": -1, "wall_ns": 1000 * us, "is_plain": 1, "page_faults": 0} for us in plain_us]
    rows += [
        {"step": step, "wall_ns": ns, "is_plain": 0, "page_faults": page_faults}
        for step, ns in trace.steps()["wall_ns"].items()
    ]
    history = pd.DataFrame(rows).rename_axis("number").reset_index()
    history = history.reindex(columns=HISTORY_COLUMNS, fill_value=0).astype(HISTORY_COLUMNS)
    meta = trace.meta | {"unit_costs": {"op_ns": 500}}
    return pv.Trace(replace(trace._tables, history=history, meta=meta))


def unprofiled_us(trace):
    return trace.step_time()["unprofiled_ns"].iloc[0] / 1000


def test_a_measured_difference_is_taken_from_the_events_that_caused_it():
    trace = with_history(build(loop()), [9000, *[2000] * 5])
    without_adds = trace.what_if(0, name="aten::add", per_step=True)["predicted_ns"].iloc[0]

    assert trace.step_time()[["wall_ns", "is_measured"]].iloc[0].tolist() == [3e6, True]
    assert unprofiled_us(trace) == pytest.approx(2000, rel=0.001)
    assert without_adds == pytest.approx(1e6, rel=0.01)
    assert trace.summary().startswith("A step takes 2.00 ms")
    assert "As recorded, it takes 3.00 ms." in trace.summary()
    assert trace.events.query("name == 'aten::add'")["dur_ns"].unique().tolist() == [2000]


def test_steps_that_did_other_work_are_no_baseline():
    trace = with_history(build(loop(mm_us=50_000)), [100] * 6)

    assert not trace.step_time()["is_measured"].iloc[0]
    assert unprofiled_us(trace) > 50_000
    assert "The 5 steps that were only timed take 100 µs" in trace.summary()


@pytest.mark.parametrize("plain_steps", [1, 6])
def test_page_faults_that_only_recorded_steps_have_explain_a_large_difference(plain_steps):
    trace = with_history(build(loop(mm_us=50_000)), [25_000] * plain_steps, page_faults=3000)

    assert unprofiled_us(trace) == pytest.approx(25_000, rel=0.01)


@pytest.mark.parametrize(("plain_faults", "expected_us"), [(0, 10_000), (9000, 30_000)])
def test_a_burst_of_page_faults_is_the_profilers_only_if_no_other_step_has_one(plain_faults, expected_us):
    events, at = [], 0
    for step, us in enumerate([10_000, 10_000, 90_000, 10_000]):
        events += [span(f"ProfilerStep#{step}", at, us, "user_annotation")]
        events += [span("aten::fill_", at, us, dims=[[4096, 4096]])]
        at += us
    tables = with_history(build(events), [10_000] * 5)._tables
    faults = [0, 0, plain_faults, 0, 0, 0, 0, 9000, 0]
    trace = pv.Trace(replace(tables, history=tables.history.assign(page_faults=faults)))

    assert unprofiled_us(trace) == pytest.approx(expected_us, rel=0.01)
    assert ("As recorded, it takes 30.0 ms." in trace.summary()) == (not plain_faults)
    assert ("outlier_step" in trace.findings()["kind"].tolist()) == bool(plain_faults)


@pytest.mark.parametrize("inputs", [{}, {"dims": [[96, 8192]]}])
@pytest.mark.parametrize("dear_steps", [1, 3, 5, 6])
def test_the_profilers_page_faults_may_become_dearer_during_the_recording(dear_steps, inputs):
    events, at, times_ms = [], 0, [140] * (6 - dear_steps) + [800] * dear_steps
    for step, ms in enumerate(times_ms):
        events += [span(f"ProfilerStep#{step}", at, 1000 * ms, "user_annotation")]
        events += [span("aten::fill_", at + 100 * ms * n, 100 * ms, **inputs) for n in range(10)]
        at += 1000 * ms
    tables = with_history(build(events), [30_000] * 5, page_faults=73_000)._tables
    system_ns = [0] * 5 + [(ms - 30) * 10**6 for ms in times_ms]
    memory_bytes = (tables.history["step"] + 1) * 73_000 * 4096
    history = tables.history.assign(system_ns=system_ns, memory_bytes=memory_bytes)
    trace = pv.Trace(replace(tables, history=history))

    assert unprofiled_us(trace) == pytest.approx(30_000, rel=0.01)
    assert not {"slowdown", "outlier_step"} & set(trace.findings()["kind"])


@pytest.mark.parametrize("plain_us", [[], [50_000] * 5])
def test_faults_that_are_most_of_a_step_come_out_of_the_ops_that_only_write(plain_us):
    events = []
    for step in range(STEPS):
        at = 450_000 * step
        events += [span(f"ProfilerStep#{step}", at, 450_000, "user_annotation")]
        events += [span("aten::mm", at, 40_000), span("aten::fill_", at + 40_000, 410_000)]
    tables = with_history(build(events), plain_us, page_faults=73_000)._tables
    steps = tables.history["step"] + 1
    history = tables.history.assign(system_ns=400 * 10**6 * (steps > 0), memory_bytes=steps * 73_000 * 4096)
    trace = pv.Trace(replace(tables, history=history))

    assert unprofiled_us(trace) == pytest.approx(50_000, rel=0.01)
    assert "aten::mm, with 40.0 ms (80%)" in trace.summary()


def test_a_loaded_file_gets_an_estimate_that_says_so():
    trace = build(loop(op_us=1, mm_us=10))

    # In units of the ops' warm cost, the overhead is 1.2 times the root of the work that remains.
    warm_us, true_us = 0.27 * OPS, unprofiled_us(trace)
    assert (1010 - true_us) / warm_us == pytest.approx(1.2 * (true_us / warm_us) ** 0.5, rel=0.01)
    assert "by a rough estimate" in trace.summary()


def test_the_cost_of_an_event_stops_growing_with_the_work_around_it():
    assert unprofiled_us(build(loop(op_us=8, mm_us=10))) == pytest.approx(8010 - 3.5 * 0.27 * OPS, rel=0.01)


def test_a_step_that_is_bound_by_its_gpu_loses_nothing():
    trace = build(loop(op_us=1, mm_us=10, kernel_us=1500))

    assert trace.step_time()["overhead_ns"].iloc[0] == 0
    assert "profiler" not in trace.summary()


def test_recordings_with_different_options_compare_as_the_programs_do():
    plain = with_history(build(loop(op_us=1.5), with_stack=0), [2000] * 6)
    with_stacks = with_history(build(loop(op_us=2.5), with_stack=1), [2000] * 6)
    with pytest.warns(pv.TraceWarning, match="stack"):
        whole = pv.diff(plain, with_stacks).totals().loc["wall"]

    assert (whole["ratio"], whole["verdict"]) == (pytest.approx(1, abs=0.01), "same")


@pytest.mark.parametrize(
    ("is_on_cpu", "width", "is_found"), [(True, 8, False), (False, 8, True), (True, 16, True)]
)
def test_a_few_steps_that_only_compute_the_same_calls_slower_are_no_slowdown(is_on_cpu, width, is_found):
    events, at = [], 0
    for step, us in enumerate([10_000] * 3 + [20_000] * 3):
        events += [span(f"ProfilerStep#{step}", at, us, "user_annotation")]
        events += [span("aten::mm", at, us, dims=[[width if step > 2 else 8, 8], [8, 8]])]
        at += us
    tables = with_history(build(events), [])._tables
    history = tables.history.assign(cpu_ns=tables.history["wall_ns"] if is_on_cpu else 10_000_000)

    assert ("slowdown" in pv.Trace(replace(tables, history=history)).findings()["kind"].tolist()) == is_found


def test_a_collection_that_falls_into_one_run_is_no_change():
    collection = span("garbage collection", 100, 800, "other")
    diff = pv.diff(build(loop()), build([*loop(), collection]))

    assert diff.table("op").set_index("key").loc["garbage collection", "verdict"] in ("same", "unclear")


@pytest.mark.parametrize(("grown_mb", "expected_ms"), [(0, 2000), (400, 1000)])
def test_memory_that_grows_in_each_recorded_step_is_the_profilers(grown_mb, expected_ms):
    """Each step has 1 s in the kernel, for about as many page faults as 400 MB have pages."""
    trace = with_history(build(loop(mm_us=1_998_000)), [], page_faults=98_000)
    history = trace._tables.history
    history = history.assign(system_ns=10**9, memory_bytes=history["number"] * grown_mb * 10**6)

    trace = pv.Trace(replace(trace._tables, history=history))

    assert unprofiled_us(trace) / 1000 == pytest.approx(expected_ms, rel=0.01)
    assert trace.findings()["message"].str.contains("fresh memory").any() == bool(grown_mb)


def with_fresh_memory(trace, system_ms, plain_us=()):
    """Each recorded step has 45,000 page faults, and grows by as many pages."""
    history = (tables := with_history(trace, plain_us, page_faults=45_000)._tables).history
    history = history.assign(
        system_ns=[0] * len(plain_us) + [ms * 10**6 for ms in system_ms],
        memory_bytes=(history["step"] + 1) * 45_000 * 4096,
    )
    return pv.Trace(replace(tables, history=history))


def test_page_faults_that_were_not_booked_as_system_time_make_no_outlier():
    trace = with_fresh_memory(steps_of(520_000, 560_000, 556_000), [283, 510, 500], [45_000] * 4)

    assert unprofiled_us(trace) == pytest.approx(45_000, rel=0.1)
    assert trace.findings().empty


def test_without_a_baseline_cheap_page_faults_may_be_the_programs_own():
    trace = with_fresh_memory(steps_of(*[150_000] * 4), [70] * 4)

    assert unprofiled_us(trace) == pytest.approx(150_000, rel=0.01)


def steps_of(*microseconds):
    starts = [sum(microseconds[:step]) for step in range(len(microseconds))]
    return build(
        [
            event
            for step, (at, us) in enumerate(zip(starts, microseconds, strict=True))
            for event in (span(f"ProfilerStep#{step}", at, us, "user_annotation"), span("aten::mm", at, us))
        ]
    )


@pytest.mark.parametrize(("scale", "kinds"), [(1, []), (100, ["outlier_step"])])
def test_a_hiccup_of_under_a_millisecond_is_no_outlier(scale, kinds):
    trace = with_history(steps_of(*(us * scale for us in (400, 400, 400, 400, 900, 400))), [400 * scale] * 6)

    assert trace.findings()["kind"].tolist() == kinds


def test_cold_first_steps_are_not_corrected_into_a_slowdown():
    for usual_us in range(500, 1000, 100):
        trace = with_history(steps_of(1400, 1100, *[usual_us] * 4), [350] * 6)

        assert "slowdown" not in trace.findings()["kind"].tolist()


def test_what_the_recorder_measured_of_the_machine_is_no_setting():
    runs = [
        build(loop(), cpu_gflops_per_s=rate, cpu_gb_per_s=rate / 10, cpu_count=rate) for rate in (117, 118)
    ]

    assert pv.diff(*runs).settings().index.tolist() == ["cpu_count"]


def test_a_slow_call_of_step_is_measured_and_taken_out_of_the_frame_that_made_it(monkeypatch):
    real = StepHistory._read_gpu
    monkeypatch.setattr(StepHistory, "_read_gpu", lambda self: time.sleep(0.003) or real(self))
    with pv.record() as run:
        for _ in range(8):
            torch.ones(2)
            time.sleep(0.005)
            run.step()

    assert run.trace.meta["unit_costs"]["step_ns"] >= 3e6
    assert overhead(run.trace._tables).ns >= 2e6


def test_a_diff_does_not_share_one_runs_page_faults_with_the_other():
    spared = with_history(build(loop(mm_us=25_000)), [26_500])
    hit = with_history(build(loop(mm_us=75_000)), [26_500], page_faults=3000)
    wall = pv.diff(spared, hit).totals().loc["wall"]

    assert wall["before"] == pytest.approx(1000 * unprofiled_us(spared), rel=0.01)
    assert wall["after"] == pytest.approx(26.5e6, rel=0.01)


def test_a_wait_for_a_core_in_every_call_of_step_is_no_work_of_the_loop():
    def waiting(wait_us):
        events, step_us = [], 300 + wait_us + 5000
        for step in range(STEPS):
            events += [span(f"ProfilerStep#{step}", step * step_us, step_us, "user_annotation")]
            events += [span("aten::mm", step * step_us + 300 + wait_us + n * 500, 500) for n in range(10)]
        tables = with_history(build(events), [])._tables
        history = tables.history.assign(descheduled_ns=1000 * wait_us, opening_wait_ns=1000 * wait_us)
        return pv.Trace(replace(tables, history=history))

    table = pv.diff(waiting(0), waiting(4000)).table("op").set_index("key")

    assert table["delta"].abs().max() < 50_000


def test_a_wait_for_a_core_is_no_cost_of_the_call_of_step(monkeypatch):
    real, waits_ns = StepHistory._read_gpu, [0]

    def lose_the_core(history):
        began_ns = time.perf_counter_ns()
        time.sleep(0.02)
        waits_ns[0] += time.perf_counter_ns() - began_ns
        real(history)

    monkeypatch.setattr(StepHistory, "_read_gpu", lose_the_core)
    monkeypatch.setattr("profviz.capture.step_history._ThreadClock.waits_ns", lambda _: waits_ns[0])
    with pv.record(stacks=False) as run:
        for _ in range(8):
            torch.ones(2)
            run.step()

    assert run.trace.meta["unit_costs"]["step_ns"] < 10e6
