"""A recording ends by itself before its stop would need too much memory."""

import gc
import json
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import profviz as pv
from profviz.capture import private
from profviz.capture.safety import budget
from profviz.capture.safety.budget import Estimate, Reading
from profviz.capture.safety.heap import heap_meter
from profviz.tables import free_memory
from tests.builders import notes

MB = 10**6


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
# On busy cores a thread that waits for one looks like a thread inside an op, whose events are cheaper.
# Plain Python fills this small limit within five readings, so one such mistake can exceed it.
@pytest.mark.thorough
def test_endless_runs_stop_within_their_limit_with_a_warning_and_whole_steps():
    command = [sys.executable, "-m", "tests.capture.safety.overflowing", "500e6"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-3000:]
    for name, found in json.loads(done.stdout).items():
        assert 0 < found["share"] < 1, name
        assert ["max_memory" in warning for warning in found["warnings"]] == [True], name
        assert found["linears a step"] in ([], [9]), name


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc")
@pytest.mark.parametrize("is_old_psutil", [False, True])
def test_memory_that_is_used_again_counts(monkeypatch, is_old_psutil):
    if is_old_psutil:
        monkeypatch.delattr(psutil, "heap_info", raising=False)
    # The blocks that stay keep the freed ones resident.
    blocks = [b"x" * (10_000 + number % 2) for number in range(20_000)]
    del blocks[::2]
    in_use = heap_meter()
    gc.collect()
    before = in_use()

    blocks += [b"x" * (9_999 + number % 2) for number in range(10_000)]

    assert in_use() - before == pytest.approx(100 * MB, rel=0.1)


def test_the_runs_own_tensors_do_not_end_it():
    with pv.record(max_memory=400 * MB, stacks=False) as run:
        kept = torch.empty(1000 * MB, dtype=torch.int8)
        time.sleep(0.3)
        run.step()
        kept[0] = 1

    assert "max_memory" not in notes(run.trace)
    assert "aten::select" in run.trace.ops().index


def test_a_share_is_of_what_is_free_and_none_sets_no_limit(monkeypatch):
    monkeypatch.setattr(budget, "free_bytes", lambda: 0)
    with pv.record(max_memory=None, stacks=False) as unbounded:
        time.sleep(0.2)
    with pytest.warns(pv.TraceWarning, match="ended early"), pv.record(stacks=False) as run:  # noqa: PT031
        torch.ones(1)
        while "recording>" in repr(run):
            time.sleep(0.01)
        torch.zeros(1)

    assert "max_memory" not in notes(unbounded.trace)
    assert {"aten::ones", "aten::zeros"} & set(run.trace.ops().index) == {"aten::ones"}


def test_a_recording_of_one_thread_that_fills_up_in_backward_stops_after_it(monkeypatch):
    free = [10**12]
    monkeypatch.setattr(budget, "free_bytes", lambda: free[0])

    def fill_up(_):
        free[0] = 0
        while not run._stop_is_due:
            time.sleep(0.01)
        time.sleep(0.1)

    value = torch.ones(1, requires_grad=True)
    value.register_hook(fill_up)
    with pytest.warns(pv.TraceWarning, match="ended early"), pv.record(all_threads=False) as run:  # noqa: PT031
        value.sum().backward()
        deadline = time.monotonic() + 30
        while private.profiler_is_running() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not private.profiler_is_running()


def need_mb(heaps_mb, **state):
    estimate = Estimate(1000 * MB)
    for heap_mb in heaps_mb:
        estimate.add(Reading(0.05, round((1000 + heap_mb) * MB), **state))
    return estimate.need_bytes / MB


def test_the_estimate_tells_the_profilers_growth_from_the_runs():
    steady = need_mb(range(1, 101))
    # A model is loaded, and 100 MB of events follow.
    assert need_mb([5000, *range(5001, 5101)]) == steady
    # Activations of 300 MB come and go, with 1 MB of events a tick.
    sawtooth = [tick + 100 * (tick % 4) for tick in range(1, 101)]
    assert need_mb(sawtooth, is_moving=True) == pytest.approx(steady)
    # Activations that grow slowly count until they are freed.
    assert need_mb([*range(1, 101), 10]) == pytest.approx(steady / 10)
    # A queue of batches is used up, faster than the events come.
    assert need_mb(range(-1, -101, -1), is_moving=True) >= steady
    assert need_mb(range(1, 101), in_python=True) > 5 * steady


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/job/step", {"job/memory.max": 800, "job/memory.current": 500, "job/step/memory.max": "max"}),
        ("0::/hidden", {"memory.max": 800, "memory.current": 500}),
        (
            "5:cpu,cpuacct:/job\n4:memory:/job",
            {"memory/job/memory.limit_in_bytes": 800, "memory/job/memory.usage_in_bytes": 500},
        ),
    ],
    ids=["slurm", "container", "version 1"],
)
def test_free_memory_is_that_of_the_tightest_group_for_each_rank(monkeypatch, tmp_path, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
        (tmp_path / name).with_name("memory.stat").write_text("inactive_file 100\ntotal_inactive_file 100\n")
    monkeypatch.setattr(free_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(free_memory, "_GROUPS", tmp_path)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)

    assert free_memory.free_bytes() == 400
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert free_memory.free_bytes() == 50
    monkeypatch.setattr(free_memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=80))
    assert free_memory.free_bytes() == 10
