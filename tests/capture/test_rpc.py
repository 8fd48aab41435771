"""Real RPC between four processes on loopback. A scenario runs in the trainer; its test runs here."""

import functools
import multiprocessing
import threading
import time
import warnings
from contextlib import nullcontext
from unittest import mock

import pandas as pd
import pytest
import torch

import profviz as pv
from profviz.capture import rpc_process
from tests.builders import notes

if not (torch.distributed.is_available() and torch.distributed.rpc.is_available()):
    pytest.skip("this build of torch has no RPC", allow_module_level=True)

from torch.distributed import autograd, rpc
from torch.distributed.rpc import remote, rpc_async, rpc_sync

from tests.capture import rpc_work
from tests.capture.rpc_work import Store, block, fail, relay, relay_later, release, scripted, work

AHEAD_NS = 7 * 10**9
X = torch.tensor([1.0, 2.0])


@pytest.fixture(scope="module")
def in_trainer(tmp_path_factory):
    """Run a function of this module in the trainer, once, and give what it returned."""
    spawn, store = multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("rpc") / "store"
    pipes = [spawn.Pipe() for _ in rpc_work.NAMES]
    group = [spawn.Process(target=rpc_work.main, args=(n, store, far)) for n, (_, far) in enumerate(pipes)]
    for process, (_, far) in zip(group, pipes, strict=True):
        process.start()
        far.close()

    @functools.cache
    def run(function, *args, worker="trainer"):
        pipe = pipes[rpc_work.NAMES.index(worker)][0]
        pipe.send((function, args))
        assert pipe.poll(180), "the scenario hangs"
        result, error = pipe.recv()
        assert error is None, error
        return result

    try:
        run(rpc_work.skew_clocks, AHEAD_NS, worker="skewed")
        yield run
    finally:
        for process in group:
            process.kill()
            process.join()


def under(events, outer_id):
    """The ops inside a span, found by lane and time alone."""
    outer = events.loc[outer_id]
    lane = events[(events["worker"] == outer["worker"]) & (events["thread"] == outer["thread"])]
    inside = (lane["start_ns"] >= outer["start_ns"]) & (end(lane) <= end(outer))
    return lane[inside & (lane["kind"] == "op")]


def end(events):
    return events["start_ns"] + events["dur_ns"]


def twenty_calls(callee, stacks):
    def finish(done):
        return done.value().exp()

    results = []
    with pv.record(workers=[callee], stacks=stacks) as run:
        for step in range(5):
            # The calls are identical but for the size of their argument, which is how the test knows them.
            sizes = range(4 * step + 1, 4 * step + 5)
            futures = [rpc_async(callee, work, args=(torch.ones(size),)).then(finish) for size in sizes]
            results += torch.futures.wait_all(futures)
            run.step()
    return run.trace, results, {str(threading.get_native_id())}


@pytest.mark.parametrize(("callee", "ahead_ns", "stacks"), [("ps", 0, True), ("skewed", AHEAD_NS, False)])
def test_twenty_calls_four_at_a_time_are_whole_and_in_causal_order(in_trainer, callee, ahead_ns, stacks):
    trace, results, loop_threads = in_trainer(twenty_calls, callee, stacks)
    events, calls = trace.events, trace.rpc()

    assert all(torch.equal(result, torch.ones(n + 1).sin().exp()) for n, result in enumerate(results))
    described = calls[["caller", "callee", "function", "mode", "status"]].to_numpy().tolist()
    assert described == [["trainer", callee, "work", "async", "ok"]] * 20
    for n, row in enumerate(calls.itertuples()):
        call, served, callback = (events.loc[id] for id in (row.call_id, row.remote_id, row.callback_id))
        remote_ops, callback_ops = under(events, row.remote_id), under(events, row.callback_id)
        assert remote_ops[["name", "shapes"]].to_numpy().tolist() == [["aten::sin", f"[[{n + 1}]]"]]
        assert callback_ops[["name", "shapes"]].to_numpy().tolist() == [["aten::exp", f"[[{n + 1}]]"]]
        assert call["start_ns"] < served["start_ns"] < end(served) <= end(call) <= callback["start_ns"]
        assert call["is_async"]
        assert (served["worker"], callback["worker"]) == (callee, "trainer")
        assert served["cause_id"] == callback["cause_id"] == row.call_id
        assert {call["step"], *remote_ops["step"], *callback_ops["step"]} == {n // 4}
        assert [row.round_trip_ns, row.remote_ns, row.callback_ns] == [
            span["dur_ns"] for span in (call, served, callback)
        ]
    assert set(events.loc[calls["call_id"], "thread"]) == loop_threads
    assert not loop_threads & set(events.loc[calls["callback_id"], "thread"])
    clock = trace.meta["workers"][callee]
    assert abs(clock["clock_ahead_ns"] - ahead_ns) <= 2 * clock["clock_doubt_ns"] + 10**6
    assert trace.steps()["worker"].tolist() == ["trainer"] * 5
    assert not [kind for kind in notes(trace) if kind.startswith(("rpc", "worker"))]


def test_calls_survive_selecting_merging_and_saving(in_trainer, tmp_path):
    trace = in_trainer(twenty_calls, "ps", True)[0]
    calls = trace.rpc()
    trace.save(tmp_path / "run.profviz")

    pd.testing.assert_frame_equal(pv.load(tmp_path / "run.profviz").rpc(), calls)
    pd.testing.assert_frame_equal(trace.select(steps=2).rpc(), calls[8:12].reset_index(drop=True))
    assert trace.select(worker="trainer").rpc()["remote_ns"].isna().all()
    assert trace.select(worker="ps").select(steps=1).ops().loc["aten::sin", "calls"] == 4
    merged = pv.merge([trace, pv.example()]).rpc()
    pd.testing.assert_frame_equal(merged.filter(like="p_ns"), calls.filter(like="p_ns"))
    assert merged["remote_ns"].tolist() == calls["remote_ns"].tolist()


def every_way(record):
    with pv.record(workers=["ps", "skewed"]) if record else nullcontext() as run:
        store = remote("ps", Store)
        results = [
            rpc_sync("ps", work, (X,)),
            rpc.rpc_sync(to=1, func=work, kwargs={"x": X}),
            remote(rpc.get_worker_info("ps"), work, args=(X,)).to_here(),
            store.rpc_async().scale(X).then(lambda done: done.value().neg()).wait(),
            store.rpc_sync().scale(X),
            store.remote().scale(X).to_here(),
            rpc_sync("ps", torch.add, args=(X, 1)),
            rpc_sync("ps", scripted, args=(X,)),
            rpc_sync("trainer", work, args=(X,)),
            rpc_sync("bare", work, args=(X,)),
            rpc_sync("ps", relay, args=(X,)),
            rpc_sync("ps", relay_later, args=(X,)),
        ]
    return run and run.trace, results


def test_every_way_to_call_is_listed_with_its_remote_ops(in_trainer):
    trace, results = in_trainer(every_way, True)
    events, calls = trace.events, trace.rpc()

    def remote_op(id):
        return next((name for name in under(events, id)["name"] if "::" in name), None) if id >= 0 else None

    assert [(*row[1:5], remote_op(row.remote_id)) for row in calls.itertuples()] == [
        ("trainer", "ps", "Store", "remote", "aten::full"),
        ("trainer", "ps", "work", "sync", "aten::sin"),
        ("trainer", "ps", "work", "sync", "aten::sin"),
        ("trainer", "ps", "work", "remote", "aten::sin"),
        ("trainer", "ps", "RRef.scale", "async", "aten::mul"),
        ("trainer", "ps", "RRef.scale", "sync", "aten::mul"),
        ("trainer", "ps", "RRef.scale", "remote", "aten::mul"),
        ("trainer", "ps", "aten::add", "sync", "aten::add"),
        ("trainer", "ps", "scripted", "sync", "aten::tanh"),
        ("trainer", "trainer", "work", "sync", "aten::sin"),
        ("trainer", "bare", "work", "sync", None),
        ("trainer", "ps", "relay", "sync", mock.ANY),
        ("ps", "skewed", "work", "sync", "aten::sin"),
        ("trainer", "ps", "relay_later", "sync", mock.ANY),
        ("ps", "skewed", "work", "async", "aten::sin"),
    ]
    assert under(events, calls["callback_id"][4])["name"].tolist() == ["aten::neg"]
    assert set(calls["status"]) == {"ok"}
    assert calls["remote_ns"].isna().tolist() == (calls["callee"] == "bare").tolist()
    assert notes(trace)["rpc_callee_unrecorded"] == 1
    assert all(map(torch.equal, results, in_trainer(every_way, False)[1]))
    assert (events["name"] == "to_here").sum() == 2


def test_a_callee_s_own_calls_and_deferred_answers_lead_back_to_the_request(in_trainer):
    trace, _ = in_trainer(every_way, True)
    events = trace.events
    relayed, inner, deferred, deferred_inner = trace.rpc().tail(4).itertuples()

    assert events.loc[inner.call_id, "cause_id"] == relayed.remote_id
    assert events.loc[deferred_inner.call_id, "cause_id"] == deferred.remote_id
    assert under(events, deferred_inner.callback_id)["name"].tolist() == ["aten::tan"]
    answered_ns = events.loc[deferred.remote_id, "start_ns"] + deferred.remote_ns
    assert end(events.loc[deferred_inner.callback_id]) <= answered_ns <= end(events.loc[deferred.call_id])
    assert (events["cause_id"] < events.index).all()


def failures(record):
    attempts = [
        lambda: rpc_sync("ps", fail, args=(1,)),
        lambda: rpc_async("ps", fail, args=(2,)).wait(),
        lambda: remote("ps", fail, args=(3,)).to_here(),
        lambda: rpc_sync("ps", torch.add, args=(X, torch.ones(3))),
        lambda: rpc_sync("ps", block, timeout=0.2),
        lambda: rpc_sync("nobody", work),
        lambda: rpc_sync("ps", "not callable"),
    ]
    errors = []
    with pv.record(workers=["ps"], stacks=False) if record else nullcontext() as run:
        for attempt in attempts:
            with pytest.raises(Exception) as caught:  # noqa: PT011
                attempt()
            errors.append((caught.type, str(caught.value).partition("Exception raised from")[0]))
        rpc_sync("ps", release)
    return run and run.trace, errors


def test_exceptions_and_timeouts_are_unchanged_to_the_letter_and_cost_a_note(in_trainer):
    trace, errors = in_trainer(failures, True)

    assert errors == in_trainer(failures, False)[1]
    assert trace.rpc()["status"].tolist() == ["error"] * 5 + ["ok"]
    assert notes(trace)["rpc_error"] == 5
    assert "rpc_clock_drift" not in notes(trace)
    assert trace.events.loc[trace.rpc()["call_id"][0], "key"] == "rpc_sync#fail(trainer -> ps)"


def in_flight():
    with pv.record(workers=["ps"], stacks=False) as waited:
        rpc_async("ps", time.sleep, args=(0.2,)).then(lambda _: X.exp())
    with mock.patch.object(rpc_process, "IN_FLIGHT_WAIT_S", 0.3), pv.record(workers=["ps"]) as cut:
        late = rpc_async("ps", block).then(lambda _: X.log())
    with pv.record(workers=["ps"], stacks=False) as following:
        rpc_sync("ps", release)
        late.wait()
    return waited.trace, cut.trace, following.trace


def test_calls_in_flight_are_waited_for_and_then_marked_unfinished(in_trainer):
    waited, cut, following = in_trainer(in_flight)

    assert waited.rpc()["status"].tolist() == ["ok"]
    assert under(waited.events, waited.rpc()["callback_id"][0])["name"].tolist() == ["aten::exp"]
    (call,) = cut.rpc().itertuples()
    assert (call.status, call.callback_id, notes(cut)["rpc_unfinished"]) == ("unfinished", -1, 1)
    assert call.remote_id >= 0
    assert call.round_trip_ns is call.remote_ns is pd.NA
    assert following.rpc()["function"].tolist() == ["release"]


def stopped_from_a_callback():
    before = rpc_work.patchable(), rpc_sync("ps", rpc_work.patchable)
    with pv.record(workers=["ps"], stacks=False) as run:
        assert rpc_work.patchable() != before[0]
        answer = rpc_async("ps", work, args=(X,))
        stopping, queued = answer.then(lambda _: run.stop()), answer.then(lambda _: None)
        torch.futures.wait_all([stopping, queued])
    after = rpc_work.patchable(), rpc_sync("ps", rpc_work.patchable)
    return run.trace, before == after, rpc_sync("ps", rpc_work.is_recording)


def test_a_callback_can_stop_the_recording_and_nothing_is_left_behind(in_trainer):
    trace, is_restored, still_recording = in_trainer(stopped_from_a_callback)

    assert under(trace.events, trace.rpc()["remote_id"][0])["name"].tolist() == ["aten::sin"]
    assert is_restored
    assert not still_recording


def warmed_up():
    with pv.record(workers=["ps"], warmup=2, steps=2, stacks=False) as run:
        for size in range(1, 7):
            answer = rpc_async("ps", work, args=(torch.ones(size),))
            answer.wait()
            run.step()
            answer.then(lambda done: done.value().exp())
    return run.trace


def test_warm_up_is_left_out_on_workers_too_and_a_late_callback_keeps_its_own_step(in_trainer):
    trace = in_trainer(warmed_up)
    events, calls = trace.events, trace.rpc()
    first, second = trace.steps().index

    assert events.loc[events["name"] == "aten::sin", "shapes"].tolist() == ["[[3]]", "[[4]]"]
    assert calls["step"].tolist() == [first, second]
    assert under(events, calls["callback_id"][0])[["shapes", "step"]].to_numpy().tolist() == [
        ["[[3]]", second]
    ]


def without_workers(all_threads):
    with pv.record(stacks=False, all_threads=all_threads) as run:
        rpc_async("bare", work, args=(X,)).then(lambda done: done.value().exp()).wait()
    return run.trace


@pytest.mark.parametrize("all_threads", [True, False])
def test_a_callee_without_profviz_is_sent_nothing_of_ours(in_trainer, all_threads):
    trace = in_trainer(without_workers, all_threads)
    (call,) = trace.rpc().itertuples()

    assert (call.status, call.remote_id, call.remote_ns) == ("ok", -1, pd.NA)
    assert call.round_trip_ns >= 5_000_000
    assert under(trace.events, call.callback_id)["name"].tolist() == ["aten::exp"]


def concurrent_builtins():
    with pv.record(workers=["skewed"], stacks=False) as run:
        for _ in range(5):
            torch.futures.wait_all([rpc_async("skewed", torch.add, args=(X, X)) for _ in range(4)])
    return run.trace


def test_concurrent_calls_of_one_builtin_each_get_an_op_inside_their_span(in_trainer):
    trace = in_trainer(concurrent_builtins)
    calls, ops = (trace.events.loc[trace.rpc()[column]] for column in ("call_id", "remote_id"))

    assert ops["name"].tolist() == ["aten::add"] * 20
    assert ops.index.is_unique
    assert (calls["start_ns"].to_numpy() < ops["start_ns"].to_numpy()).all()
    assert (end(ops).to_numpy() <= end(calls).to_numpy()).all()


def distributed_backward():
    leaf = X.clone().requires_grad_()
    with pv.record(workers=["ps"], stacks=False) as run, autograd.context() as context:
        autograd.backward(context, [rpc_sync("ps", work, args=(leaf,)).sum()])
        gradient = autograd.get_gradients(context)[leaf]
    return run.trace, gradient


def test_distributed_autograd_is_linked_within_each_worker_only(in_trainer):
    trace, gradient = in_trainer(distributed_backward)
    links, worker = trace.links().query("forward_id >= 0"), trace.events["worker"]

    assert torch.equal(gradient, X.cos())
    assert {
        (link.backward_name, worker[link.forward_id], worker[link.backward_id]) for link in links.itertuples()
    } == {("SumBackward0", "trainer", "trainer"), ("SinBackward0", "ps", "ps")}


def legacy_profile(path):
    with warnings.catch_warnings(action="ignore"), torch.autograd.profiler_legacy.profile() as profile:
        rpc_sync("ps", work, args=(X,))
        rpc_async("ps", relay, args=(X,)).wait()
    profile.export_chrome_trace(path)
    return pv.load(profile)


def test_a_legacy_profiler_and_its_file_load_into_the_same_columns(in_trainer, tmp_path):
    live = in_trainer(legacy_profile, str(tmp_path / "legacy.json"))

    for trace in (live, pv.load(tmp_path / "legacy.json")):
        calls = trace.rpc()
        assert calls.iloc[:, :4].to_numpy().tolist() == [
            ["trainer", "ps", "work", "sync"],
            ["trainer", "ps", "relay", "async"],
            ["ps", "skewed", "work", "sync"],
        ]
        served = trace.events.loc[calls["remote_id"]]
        assert served["worker"].tolist() == ["ps", "ps", "skewed"]
        assert served["name"].str.endswith("aten::sin").tolist() == [True, False, True]


def unknown_worker():
    with pytest.raises(ValueError, match="no such worker") as caught, pv.record(workers=["ps", "nobody"]):
        pass
    return str(caught.value), rpc_sync("ps", rpc_work.is_recording)


def test_a_worker_that_is_not_in_the_group_is_refused(in_trainer):
    message, is_recording = in_trainer(unknown_worker)

    assert "'nobody'" in message
    assert not is_recording


def test_workers_need_rpc():
    with pytest.raises(RuntimeError, match="init_rpc"), pv.record(workers=["ps"]):
        pass


def losing_workers():
    with pytest.warns(pv.TraceWarning, match="worker lost"):  # noqa: PT031
        with pv.record(workers=["ps", "skewed", "bare"], stacks=False) as run:
            for callee in ("ps", "skewed", "bare"):
                rpc_sync(callee, work, args=(X,))
            with pytest.raises(RuntimeError):
                rpc_sync("skewed", rpc_work.die)
            rpc.shutdown(graceful=False)
        return run.trace


def test_a_dead_worker_or_one_without_profviz_costs_a_note_and_shutdown_costs_nothing(in_trainer):
    """This ends the group, so it comes last."""
    trace = in_trainer(losing_workers)

    assert (trace.rpc()["remote_id"] >= 0).tolist() == [True, False, False, False]
    assert trace.rpc()["status"].tolist() == ["ok", "ok", "ok", "error"]
    assert notes(trace)["worker_lost"] == 2
    assert set(trace.meta["lost_workers"]) == {"skewed", "bare"}
    assert "profviz" in trace.meta["lost_workers"]["bare"]
