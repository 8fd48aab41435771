"""Live recordings beside a rival process on the same core."""

import gc
import os
import re
import subprocess
import sys
import time
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

import profviz as pv
from profviz.tables.schema import Kind
from profviz.time.mean_step import mean_ledger
from profviz.time.pauses import without_pauses

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a thread waited")


@contextmanager
def rival():
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {max(cores)})
    torch.set_num_threads(1)
    process = subprocess.Popen(
        [sys.executable, "-c", "print(flush=True)\nwhile 1: 0"], stdout=subprocess.PIPE
    )
    try:
        process.stdout.readline()
        yield
    finally:
        process.kill()
        process.communicate()
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(threads)


def layers(count, width=64):
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(count)))


def trained(model, steps=5, width=64):
    with pv.record(model, warmup=2) as run:
        for _ in range(2 + steps):
            model(torch.ones(32, width)).sum().backward()
            run.step()
    return run.trace


@pytest.mark.parametrize("steps", [1, 3, 5])
def test_no_layer_is_blamed_for_the_waits_and_the_summary_says_so_once(steps):
    with rival():
        trace = trained(layers(128), steps)
    times = trace.steps()[["wall_ns", "cpu_ns", "descheduled_ns"]].sum()

    assert times["descheduled_ns"] > 0.25 * times["wall_ns"]
    assert times["cpu_ns"] + times["descheduled_ns"] == pytest.approx(times["wall_ns"], rel=0.25)
    assert trace.summary().count("waited for a core") == 1
    assert not {"costly_backward", "python_bound"} & set(trace.findings()["kind"])


def test_a_real_fault_is_still_found():
    model = nn.Sequential(nn.Embedding(400_000, 32), nn.Linear(32, 32))
    with rival(), pv.record(model, warmup=1) as run:
        for _ in range(5):
            model.zero_grad()
            model(torch.arange(8)).sum().backward()
            run.step()

    assert "Embedding" in run.trace.findings().set_index("kind")["message"]["costly_backward"]


def test_a_pause_in_one_forward_does_not_hide_a_slow_backward():
    class Lopsided(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, pause_s):
            if pause_s:
                time.sleep(pause_s)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            until = time.thread_time() + 0.02
            while time.thread_time() < until:
                pass
            return gradient, None

    weight = torch.ones(8, requires_grad=True)
    with rival(), pv.record(warmup=1) as run:
        for pause_s in (0, 0, 0, 0.02, 0, 0):
            Lopsided.apply(weight, pause_s).sum().backward()
            run.step()

    assert "Lopsided" in run.trace.findings().set_index("kind")["message"]["costly_backward"]


def test_a_diff_blames_the_code_for_more_work_and_not_for_the_rival():
    model = layers(8, 512)
    before = trained(model, 8, 512)
    with rival():
        same, deeper = trained(model, 8, 512), trained(layers(32, 512), 8, 512)

    assert pv.diff(before, same).totals().loc["wall", "verdict"] != "slower"
    assert pv.diff(before, deeper).totals().loc["wall", "verdict"] == "slower"


def collecting(model, steps):
    """A recording in which Python itself begins a garbage collection of 0.2 s in each of these steps."""

    class SlowToFree:
        def __del__(self):
            time.sleep(0.2)

    gc.collect()
    with pv.record(model, warmup=2) as run:
        for step in range(-2, 8):
            model(torch.ones(32, 512)).sum().backward()
            if step in steps:
                # On Python 3.13, torch's tracer keeps an `__init__`'s frame alive, and so its `self`.
                made = SlowToFree()
                made.cycle, garbage, young = made, weakref.ref(made), []
                del made
                for _ in range(5_000_000):
                    if garbage() is None:
                        break
                    young = [young]
                assert garbage() is None
            run.step()
    return run.trace


def test_one_garbage_collection_does_not_decide_a_diff():
    change = pv.diff(collecting(layers(8, 512), [4]), collecting(layers(32, 512), []))

    assert change.totals().loc["wall", "verdict"] == "slower"
    assert re.search(r"A single garbage collection \(\d+ ms before\) is left out", change.summary())


def test_garbage_collections_that_recur_count_in_a_diff():
    model = layers(8, 512)
    change = pv.diff(collecting(model, []), collecting(model, [2, 4, 6]))

    assert change.totals().loc["wall", "delta"] > 0.8 * 3 * 200e6 / 8
    assert "A single garbage collection" not in change.summary()


def test_the_usual_work_of_a_product_or_of_a_gap_is_not_taken_for_a_wait():
    def busy(seconds):
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass

    model = layers(16, 512)
    with rival(), pv.record(model, warmup=2, stacks=False) as run:
        for _ in range(14):
            model(torch.ones(128, 512))
            busy(0.001)
            torch.ones(1)
            run.step()

    tables = without_pauses(run.trace._tables)
    ledger = mean_ledger(tables)
    gaps_ns = ledger.dur_ns[~tables.of_kind(Kind.OP)[ledger.row]]
    assert np.sort(gaps_ns)[-8] > 0.4e6
    products_ns = tables.column("dur_ns")[tables.named("aten::addmm")]
    assert np.quantile(products_ns, 0.05) > 0.3 * np.median(products_ns)
