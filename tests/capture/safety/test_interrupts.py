"""Wherever Ctrl-C lands, the profiler stops, the next recording works and the trace can be had."""

import _thread
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import profviz as pv
from profviz.capture import torch_private, worker_group
from profviz.readers.files import progress


@pytest.fixture
def ctrl_c():
    """Install Python's default handler, which a test runner's worker process may lack."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_signals_swept_over_the_start_and_the_stop():
    places = os.environ.get("PROFVIZ_INTERRUPT_PLACES", "10")
    command = [sys.executable, "-m", "tests.capture.safety.interrupted", places]

    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-3000:]
    assert min(json.loads(done.stdout).values()) >= 10


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_during_the_blocks_last_op():
    """Python only notices such a signal when it enters `__exit__`."""

    class Operand:
        # No Python frame runs between this signal and the end of the block.
        __neg__ = staticmethod(_thread.interrupt_main)

    with pytest.raises(KeyboardInterrupt), pv.record(stacks=False) as run:  # noqa: PT012
        torch.ones(1)
        _ = -Operand()

    assert not torch_private.profiler_is_running()
    assert "aten::ones" in run.trace.ops().index


@pytest.mark.usefixtures("ctrl_c")
def test_inside_the_block_signals_come_at_once_and_the_programs_handlers_stay():
    seen = []
    with pv.record(stacks=False):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

        def chained(number, frame):
            seen.append(number)
            earlier(number, frame)

        earlier = signal.signal(signal.SIGINT, chained)

    assert signal.getsignal(signal.SIGINT) is chained
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert seen == [signal.SIGINT]


def test_a_handler_that_was_set_inside_the_block_waits_for_the_stop_too(monkeypatch):
    def disable(real=torch.autograd.profiler._disable_profiler):
        signal.raise_signal(signal.SIGTERM)
        return real()

    monkeypatch.setattr(torch.autograd.profiler, "_disable_profiler", disable)
    before, traces = signal.getsignal(signal.SIGTERM), []
    try:
        with pv.record(stacks=False) as run:
            signal.signal(signal.SIGTERM, lambda *_: traces.append(run.trace))
            torch.ones(1)
    finally:
        signal.signal(signal.SIGTERM, before)

    assert traces == [run.trace]


def test_a_reading_that_failed_can_be_tried_again(monkeypatch):
    def fail(_):
        raise MemoryError

    with monkeypatch.context() as patches:
        patches.setattr(worker_group, "derive", fail)
        with pytest.raises(MemoryError), pv.record(stacks=False) as run:
            torch.ones(1)
        with pytest.raises(pv.TraceError, match="no trace: MemoryError"):
            _ = run.trace

    assert "aten::ones" in run.trace.ops().index


def test_a_long_stop_shows_its_stages_and_leaves_no_thread(monkeypatch, capfd):
    monkeypatch.setattr(progress, "_STAGES_AFTER_S", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with pv.record(stacks=False, max_memory=None):
        torch.ones(1)
        threads = set(threading.enumerate())

    shown = capfd.readouterr().err
    assert "Stopping the recording: torch is gathering its events" in shown
    assert "Stopping the recording: linking 3 events" in shown
    assert set(threading.enumerate()) <= threads
