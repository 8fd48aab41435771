"""A recording ends by itself before its stop would need too much memory."""

import gc
import itertools
import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import profviz as pv
from profviz.capture import torch_private
from profviz.capture.safety import memory_budget
from profviz.capture.safety.graph_growth import GraphGrowth
from profviz.capture.safety.heap_meter import heap_meter, tensor_bytes
from profviz.capture.safety.memory_budget import Estimate, Reading, Sample, safe_pause_s
from profviz.capture.session import Session
from profviz.tables import free_memory
from tests.waiting import wait_until

WEIGHT = torch.ones(1, requires_grad=True)
MB = 10**6
PAGE_CACHE = "inactive_file 60\nactive_file 40\ntotal_inactive_file 60\ntotal_active_file 40\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_endless_runs_stop_within_their_limit_with_a_warning_and_whole_steps():
    command = [sys.executable, "-m", "tests.capture.safety.overflowing", "500e6"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-3000:]
    for name, found in json.loads(done.stdout).items():
        assert 0 < found["share"] < 1, name
        assert ["max_memory" in warning for warning in found["warnings"]] == [True], name
        assert found["linears a step"] in ([], [9]), name


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_an_endless_run_stops_within_ulimit_v():
    code = """
import resource, psutil, torch, profviz as pv
with pv.record():
    x = torch.ones(4)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 3 * 10**9, -1))
with pv.record() as run:
    for _ in range(3_000_000):
        if run._recorder.state != "recording":
            break
        x + x
print(len(run.trace.events) > 10_000, *run.trace.notes["kind"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert done.stdout.startswith("True max_memory"), done.stderr[-3000:]


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc")
def test_memory_that_is_used_again_counts_and_so_does_more_than_fits_in_32_bits():
    # The blocks that stay keep the freed ones resident.
    blocks = [b"x" * (10_000 + number % 2) for number in range(20_000)]
    del blocks[::2]
    in_use = heap_meter()
    gc.collect()
    before = in_use()

    blocks += [b"x" * (9_999 + number % 2) for number in range(10_000)]

    assert in_use() - before == pytest.approx(100 * MB, rel=0.1)
    for _ in range(5):
        # Never written to, so it takes no real memory.
        blocks.append(torch.empty(1000 * MB, dtype=torch.int8))
        grown = in_use() - before
    assert grown == pytest.approx(5100 * MB, rel=0.01)


@pytest.mark.parametrize(
    "leak",
    [lambda: torch.ones(2_500_000), lambda: np.ones(1_250_000), lambda: WEIGHT.expand(2_500_000).exp().sum()],
    ids=["tensor", "array", "graph"],
)
def test_what_the_run_keeps_does_not_end_it(leak):
    """Taken for events, these 600 MB would need 11 GB."""
    kept = []
    with pv.record(max_memory=4000 * MB) as run:
        for _ in range(60):
            kept.append(leak())
            time.sleep(0.03)
            run.step()

    assert len(run.trace.steps()) == 60


def test_tensors_in_the_heap_are_counted_once_and_others_not_at_all(tmp_path):
    (tmp_path / "data").write_bytes(bytes(MB))
    gc.collect()
    before = tensor_bytes()

    whole = torch.ones(MB, dtype=torch.int8)
    _others = [whole[1:], whole.clone().share_memory_(), torch.from_numpy(np.ones(MB)), whole[:9].to_sparse()]
    _others += [torch.from_file(str(tmp_path / "data"), size=1000), torch.empty(MB, device="meta")]

    assert tensor_bytes() - before == MB


def test_a_share_is_of_what_is_free_and_none_sets_no_limit(monkeypatch):
    monkeypatch.setattr(memory_budget, "free_bytes", lambda: 0)
    with pv.record(max_memory=None, stacks=False) as unbounded:
        assert unbounded._recorder.session._budget is None
    monkeypatch.setattr(memory_budget, "free_bytes", lambda: 10**12)
    with pytest.warns(pv.TraceWarning, match="ended early"), pv.record(stacks=False) as run:  # noqa: PT031
        torch.ones(1)
        monkeypatch.setattr(memory_budget, "free_bytes", lambda: 0)
        wait_until(lambda: "recording>" not in repr(run))
        torch.zeros(1)

    assert {"aten::ones", "aten::zeros"} & set(run.trace.ops().index) == {"aten::ones"}


def test_a_recording_of_one_thread_that_fills_up_in_backward_stops_after_it(monkeypatch):
    free, asked_here = [10**12], []
    monkeypatch.setattr(memory_budget, "free_bytes", lambda: free[0])

    def defer_stop(session, real=Session.defer_stop):
        asked_here.append(threading.current_thread() is threading.main_thread())
        return real(session)

    def fill_up(_):
        free[0] = 0
        wait_until(lambda: any(asked_here))
        assert torch_private.profiler_is_running()

    monkeypatch.setattr(Session, "defer_stop", defer_stop)
    value = torch.ones(1, requires_grad=True)
    value.register_hook(fill_up)
    with pytest.warns(pv.TraceWarning, match="ended early"), pv.record(all_threads=False) as run:  # noqa: PT031
        value.sum().backward()
        wait_until(lambda: "stopped" in repr(run))
        assert not torch_private.profiler_is_running()


# 1 MB in each 50 ms, as ops make it and as plain Python does, which keeps the sampling thread waiting.
TRICKLE, PYTHON_TRICKLE = (Sample(20_000),) * 2, (Sample(120_000, 0.006),) * 2
STILL, STARVED, TENSOR = (Sample(0),) * 2, (Sample(0, 0),) * 2, (Sample(10 * MB), Sample(0))


def estimate_of(heaps_mb, samples):
    estimate = Estimate(1000 * MB)
    for heap_mb, pair in zip(heaps_mb, itertools.cycle(samples)):
        estimate.add(Reading(0.05, round((1000 + heap_mb) * MB), pair))
    return estimate


def need_mb(heaps_mb, *samples):
    return estimate_of(heaps_mb, samples or [TRICKLE]).need_bytes / MB


def test_the_estimate_tells_the_profilers_growth_from_the_runs():
    steady = need_mb(range(1, 101))
    assert steady == pytest.approx(100 * 18)
    # A model is loaded, and 100 MB of events follow.
    assert steady <= need_mb(range(5001, 5101)) < 2 * steady
    # Activations of 300 MB come and go, with 1 MB of events a tick.
    assert need_mb([tick + 100 * (tick % 4) for tick in range(1, 101)]) == pytest.approx(steady)
    # Activations that grow slowly count until they are freed.
    assert need_mb([*range(1, 101), 10]) == pytest.approx(steady / 10)
    # A queue of batches is used up, faster than the events come.
    assert need_mb(range(-1, -101, -1)) == pytest.approx(steady)
    # 1 GB is leaked, and a sample now and then sees a tensor come.
    assert need_mb(range(10, 1001, 10), *[STILL] * 19, TENSOR) < steady / 5
    # A run that waits for a core is no less plain Python for that.
    half_starved = (Sample(700_000, 0.005), STARVED[0])
    assert need_mb(range(1, 101), half_starved, STARVED, PYTHON_TRICKLE, STARVED) == pytest.approx(100 * 120)


def test_tensors_that_were_counted_are_no_events_and_freeing_them_frees_none():
    churn = [(Sample(500_000),) * 2]
    estimate = estimate_of(range(11, 1101, 11), churn)

    estimate.discount(1000 * MB, 2100 * MB)
    assert estimate.need_bytes == pytest.approx(100 * 18 * MB)
    estimate.add(Reading(0.05, 1100 * MB, STILL))
    assert estimate.need_bytes == pytest.approx(100 * 18 * MB)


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
        (tmp_path / name).with_name("memory.stat").write_text(PAGE_CACHE)
    monkeypatch.setattr(free_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(free_memory, "_GROUPS", tmp_path)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)

    assert free_memory.free_bytes() == 400
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert free_memory.free_bytes() == 50
    monkeypatch.setattr(free_memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=80))
    assert free_memory.free_bytes() == 10


def test_waiting_for_a_core_does_not_pass_for_plain_python():
    kept_from_the_gil, kept_from_a_core = (Sample(900_000, 0.006, blocked_s) for blocked_s in (0.006, 0.001))

    assert Reading(0.012, 0, (kept_from_the_gil,) * 2).in_python
    assert not Reading(0.012, 0, (kept_from_a_core,) * 2).in_python
    assert not kept_from_a_core.is_all_python


def test_a_burst_of_python_far_from_the_limit_brings_the_next_reading_forward_and_ends_nothing():
    """Trainer's first checkpoint makes half a million calls, which need 2.5 GB, in a quarter of a second."""
    far, near, full = (safe_pause_s(left * MB, 10_000 * MB, 0.02, True) for left in (5000, 1000, 700))

    assert 0.05 < far < 0.1
    assert near < 0.01
    assert full is None
    assert safe_pause_s(700 * MB, 10_000 * MB, 0.02, False) is not None
    assert safe_pause_s(0, 0, 0.02, False) is None


def test_the_count_of_tensors_between_two_steps_is_in_neither(monkeypatch):
    monkeypatch.setattr(memory_budget.MemoryBudget, "_count_tensors_if_due", lambda _: not time.sleep(0.5))
    with pv.record(stacks=False) as run:
        for _ in range(3):
            WEIGHT.exp()
            run.step()

    for steps in run.trace.steps(), run.trace.history():
        assert steps["wall_ns"].iloc[1:].min() < 0.5e9


def test_a_large_models_small_activations_are_no_events():
    """Taken for events, the 200 MB that each forward keeps would need 3.6 GB."""
    model = torch.nn.Sequential(
        *(
            torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Tanh(), torch.nn.Tanh())
            for _ in range(600)
        )
    )
    with pv.record(model, max_memory=3000 * MB, stacks=False) as run:
        for _ in range(4):
            model(torch.ones(320, 128)).sum().backward()
            run.step()

    assert len(run.trace.steps()) == 4


@pytest.mark.parametrize(("nodes", "is_python"), [(0, True), (30, False)])
def test_a_sample_in_which_the_model_made_nodes_is_no_plain_python(nodes, is_python):
    """On a busy machine, the sampling thread waits as long as if the program held the GIL."""
    sample = Sample(2_700_000, cpu_s=0.004, blocked_s=0.006, nodes=nodes)

    assert Reading(0.05, 0, (sample, sample)).in_python == is_python


def test_the_growth_between_two_steps_ends_corrects_the_samples():
    """The optimizer keeps 500 MB. Each step's samples suggest 20 MB of events, where there is 1 MB."""
    estimate = Estimate(1000 * MB)
    for step in range(50):
        heap_bytes = (1500 + step) * MB
        for _ in range(20):
            estimate.add(Reading(0.05, heap_bytes, (Sample(20_000),) * 2))
        estimate.end_step(heap_bytes)

    assert 50 * 18 * MB < estimate.need_bytes < 3 * 50 * 18 * MB


def test_with_room_to_spare_the_first_reading_does_not_come_early(monkeypatch):
    budget, pauses_s = memory_budget.MemoryBudget(20_000 * MB, True, False, print, GraphGrowth([])), []
    monkeypatch.setattr(budget._ended, "wait", lambda seconds: pauses_s.append(seconds) or True)
    budget.start()
    budget._thread.join()

    assert pauses_s == [0.05]


def test_the_heap_that_the_profilers_start_takes_is_no_events(monkeypatch):
    """Taken for Python calls, a megabyte would need 120 MB, and end a small recording in its first step."""
    in_use, grown = heap_meter(), []
    monkeypatch.setattr(memory_budget, "heap_meter", lambda: in_use)
    monkeypatch.setattr(
        memory_budget.MemoryBudget,
        "start",
        lambda budget: grown.append(in_use() - budget._estimate._program_bytes),
    )
    with pv.record():
        pass

    assert grown[0] < 0.1 * MB


def test_tensors_beside_a_stretch_of_python_are_no_python_calls():
    """These samples are from the end of a language model's first forward pass."""
    python, op = Sample(145_344, 0.0051, 0.0053), Sample(3_194_016, 0.0049, 0.0011)

    assert need_mb([500], (python, op)) == pytest.approx(need_mb([500], (python, python)))
