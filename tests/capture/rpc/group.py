"""One RPC group of four processes on loopback, which the tests of RPC share."""

import functools
import multiprocessing
import tempfile

import pytest
import torch

from tests.capture.rpc import jobs

AHEAD_NS = 7 * 10**9
X = torch.tensor([1.0, 2.0])
_members = {}


@functools.cache
def in_trainer(function, *args):
    """Run a function in the trainer, once, and give what it returned. Starts the group if need be."""
    if not _members:
        _start()
    return _ask("trainer", function, *args)


def disband():
    while _members:
        _, (process, _, _) = _members.popitem()
        process.kill()
        process.join()


def _start():
    spawn, folder = multiprocessing.get_context("spawn"), tempfile.TemporaryDirectory()
    for rank, name in enumerate(jobs.NAMES):
        near, far = spawn.Pipe()
        process = spawn.Process(target=jobs.main, args=(rank, f"{folder.name}/store", far), daemon=True)
        process.start()
        far.close()
        _members[name] = process, near, folder
    _ask("skewed", jobs.skew_clocks, AHEAD_NS)


def _ask(worker, function, *args):
    pipe = _members[worker][1]
    pipe.send((function, args))
    if not pipe.poll(180):
        disband()
        pytest.fail("the scenario hangs")
    result, error = pipe.recv()
    assert error is None, error
    return result


def under(events, outer_id):
    """The ops inside a span, found by lane and time alone."""
    outer = events.loc[outer_id]
    lane = events[(events["worker"] == outer["worker"]) & (events["thread"] == outer["thread"])]
    inside = (lane["start_ns"] >= outer["start_ns"]) & (end(lane) <= end(outer))
    return lane[inside & (lane["kind"] == "op")]


def end(events):
    return events["start_ns"] + events["dur_ns"]
