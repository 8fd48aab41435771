"""Endless runs, and the memory that their stops take. test_memory_budget.py runs this as a script."""

import json
import multiprocessing
import sys
import time
import warnings
from pathlib import Path

import torch

import profviz as pv
from tests.models import training

JOB = training()


def status_bytes(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024


def small_steps(run):
    JOB.step()
    run.step()


def no_steps(_):
    JOB.step()


def plain_python(_):
    for number in range(1000):
        abs(number)


RUNS = {
    "steps": (small_steps, {}),
    "no stacks or shapes": (small_steps, {"stacks": False, "shapes": False}),
    "one thread, no steps": (no_steps, {"memory": True}),
    "plain Python": (plain_python, {}),
    "plain Python, one thread": (plain_python, {"all_threads": False}),
}


def measure(name, limit):
    work, options = RUNS[name]
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident size.
    before, deadline = status_bytes("VmRSS"), time.monotonic() + 20
    with (
        warnings.catch_warnings(record=True) as caught,
        pv.record(JOB.model, max_memory=limit, **options) as run,
    ):
        warnings.simplefilter("always")
        while "stopped" not in repr(run) and time.monotonic() < deadline:
            work(run)
    linears = run.trace.events.query("name == 'aten::linear' and step >= 0")
    return {
        "share": (status_bytes("VmHWM") - before) / limit,
        "warnings": [str(one.message) for one in caught if one.category is pv.TraceWarning],
        "linears a step": sorted(set(linears.groupby("step").size().tolist())),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with pv.record(JOB.model):
        JOB.step()
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps({name: pool.apply(measure, (name, float(sys.argv[1]))) for name in RUNS}))
