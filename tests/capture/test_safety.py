"""Stopping never crashes the process or overwrites a tensor, and without the protection it does."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.capture.features import needs_all_threads
from tests.capture.hazards import OVERWRITTEN, SCENARIOS

pytestmark = [
    needs_all_threads,
    pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's malloc settings"),
]


@pytest.fixture(scope="module")
def exit_code():
    """Freed events are unmapped, so a stray write either faults or lands in a tensor mapped there since."""
    with subprocess.Popen(
        [sys.executable, "-m", "tests.capture.hazards"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_ARENA_MAX": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def run(scenario, protected):
            print(json.dumps([scenario, protected]), file=server.stdin, flush=True)
            return int(server.stdout.readline())

        yield run


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_recordings_survive_and_leave_tensors_alone(exit_code, scenario):
    assert exit_code(scenario, protected=True) == 0


@pytest.mark.skipif(torch.__version__ >= (2, 14), reason="torch 2.14 mended these faults")
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_without_the_protection_the_same_run_fails(exit_code, scenario):
    harm = {OVERWRITTEN, -signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS}
    # Long ops fail the check that every op has its end, unless they crash first.
    harm |= {1} if scenario == "long_ops" else set()

    # This checks the scenario and not profviz, and where a stray write lands is partly chance.
    if not any(exit_code(scenario, protected=False) in harm for _ in range(3)):
        pytest.xfail("no stray write did visible harm, so the protected run proved little this time")
