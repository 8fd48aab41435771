"""`pv.trial` on live code. No test here depends on how long anything takes."""

import copy
import dataclasses
import pickle
import random
import sys
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import profviz as pv
from profviz.capture import job_ranks, torch_private
from profviz.capture.trial import runner
from profviz.capture.trial.results import first_mismatch, kept
from profviz.capture.trial.saved_state import ModelState
from tests.capture.test_cuda_stand_in import gpu  # noqa: F401

PHASES = ["first calls", "warm-up", "timing", "recording"]


def trial(variants, model=None, **options):
    return pv.trial(variants, model, **{"rounds": 3, "steps": 2} | options)


def add():
    return torch.ones(4) + 1


def raising_in(phase, error):
    """A variant that looks up its stack for the phase of the trial."""

    def call():
        frame = sys._getframe()
        while "phase" not in frame.f_back.f_locals:
            frame = frame.f_back
        if frame.f_back.f_locals["phase"] == phase:
            raise error
        return add()

    return call


class Training:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
        self.optimizer, self.batch = torch.optim.AdamW(self.model.parameters(), lr=0.01), torch.randn(16, 8)

    def step(self, scale=1):
        self.optimizer.zero_grad()
        loss = self.model(self.batch + np.random.rand() + random.random()).square().mean()  # noqa: NPY002
        loss.backward()
        self.optimizer.step()
        return {"loss": loss * scale, "more": [self.model[1].running_mean, None]}


def test_training_steps_start_from_the_same_state_and_leave_it_as_it_was():
    run = Training()
    weights, seeds = copy.deepcopy(run.model.state_dict()), (torch.get_rng_state(), random.getstate())
    numpy_seed = pickle.dumps(np.random.get_state())  # noqa: NPY002

    result = trial({"a": run.step, "b": run.step, "c": lambda: run.step(2)}, run.model, memory=True)

    runs = result.runs()
    assert runs["same_result"].tolist() == [pd.NA, True, False]
    assert runs["verdict"].isna().tolist() == [True, False, False]
    assert (runs[["unprofiled_ns", "wall_ns", "peak_bytes"]] > 0).all(axis=None)
    assert runs["rounds"].tolist() == [3] * 3
    assert "The result of c at ['loss'] differs from that of a by up to" in result.summary()
    assert "A verdict needs at least 11" in result.summary()
    assert ("model.0", "backward") in result.table("module").index
    assert result.diff("a", "b").totals().loc["calls", "verdict"] == "same"
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()
    torch.testing.assert_close(run.model.state_dict(), weights, rtol=0, atol=0)
    assert all(one.grad is None for one in run.model.parameters())
    assert torch.equal(torch.get_rng_state(), seeds[0])
    assert (random.getstate(), pickle.dumps(np.random.get_state())) == (seeds[1], numpy_seed)  # noqa: NPY002


def test_each_label_may_have_its_own_model():
    one = Training()
    other = copy.deepcopy(one)

    result = trial({1: one.step, 2: other.step}, {1: one.model, 2: other.model})

    assert result.runs().loc["2", "same_result"]
    assert (result.table("module").loc[("model.0", "forward")] > 0).all()


def test_results_that_differ_from_call_to_call_or_are_missing_are_unchecked():
    run = Training()

    forgot_model, silent = trial({"a": run.step, "b": run.step}), trial({"a": add, "b": lambda: None})

    assert forgot_model.runs()["same_result"].isna().all()
    assert "Pass model=" in forgot_model.summary()
    assert silent.runs()["same_result"].isna().all()
    assert "Return the loss" in silent.summary()


def test_a_compiled_variant_compiles_before_it_is_recorded():
    model, batch = nn.Linear(4, 4), torch.ones(4)
    compiled = torch.compile(model, backend="aot_eager")

    runs = trial({"eager": lambda: model(batch), "compiled": lambda: compiled(batch)}, model).runs()

    assert runs.loc["compiled", ["same_result", "compile_ns"]].tolist() == [True, 0]


@dataclasses.dataclass
class Output:
    logits: object


@pytest.mark.parametrize(
    ("expected", "actual", "found"),
    [
        (1.0, 1.0 + 1e-7, None),
        (torch.tensor(0.5), 0.5, None),
        (np.arange(3)[::-1], torch.tensor([2, 1, 0]), None),
        (torch.tensor([1.001]), torch.tensor([1.001]).bfloat16(), None),
        (torch.eye(2).to_sparse(), torch.eye(2), None),
        (torch.ones(2).to(torch.float8_e4m3fn), torch.ones(2), None),
        ([1, object()], (1, object()), None),
        (float("nan"), float("nan"), None),
        (1.0, float("nan"), ("value", "")),
        (torch.tensor(True), torch.tensor(False), ("value", "")),
        ({"a": [Output(1)]}, {"a": [Output(2)]}, ("value", "['a'][0].logits")),
        (["yes"], ["no"], ("value", "[0]")),
        ("yes", torch.ones(2), ("value", "")),
        (torch.ones(2), torch.ones(3), ("shape", "")),
        ([1], [1, 2], ("structure", "")),
    ],
)
def test_results_are_compared_leaf_by_leaf(expected, actual, found):
    mismatch = first_mismatch(kept(expected), kept(actual), None)

    assert (mismatch and mismatch[:2]) == found


def test_a_result_in_a_reused_buffer_is_copied_and_a_tolerance_is_honoured():
    out = torch.zeros(2)
    variants = {"a": lambda: out.fill_(1), "b": lambda: out.fill_(1.001), "c": lambda: out.fill_(2)}

    assert trial(variants, tolerance=0.01).runs()["same_result"].tolist() == [pd.NA, True, False]


def test_a_model_that_a_variant_converted_or_whose_buffer_it_replaced_is_restored():
    model = nn.Sequential(nn.Linear(2, 2), nn.LazyLinear(2))
    with torch.inference_mode():
        model.register_buffer("cache", torch.zeros(2))
    model.register_buffer("count", torch.zeros(()))
    model.register_buffer("positions", torch.arange(2).expand(3, 2))
    weight, saved = model[0].weight.detach().clone(), ModelState([model])
    model[0].bfloat16().eval()
    model.count = model.count + 1
    with torch.inference_mode():
        model.cache += 1

    saved.restore()

    torch.testing.assert_close(model[0].weight, weight, rtol=0, atol=0)
    assert (model[0].training, model.count, model.cache.sum()) == (True, 0, 0)


@pytest.mark.parametrize("phase", PHASES)
def test_a_first_variant_that_fails_is_a_row_and_the_others_go_on(phase, tmp_path):
    error = torch.OutOfMemoryError("Tried /home/ann/secret.pt\nMore")

    result = trial({"bad": raising_in(phase, error), "b": add, "c": add})

    runs, is_timed = result.runs(), phase == "recording"
    assert runs["error"].dropna().to_dict() == {"bad": "OutOfMemoryError: Tried /home/ann/secret.pt"}
    assert runs["wall_ns"].notna().tolist() == [False, True, True]
    assert runs["unprofiled_ns"].notna().tolist() == [is_timed, True, True]
    assert runs["verdict"].notna().tolist() == runs["same_result"].notna().tolist() == [False, is_timed, True]
    assert f"bad ran out of memory in its {phase}" in result.summary()
    with pytest.raises(ValueError, match="bad has no recording"):
        result.diff("bad", "b")
    result.to_html(tmp_path / "trial.html", redact=True)
    assert "secret" not in (tmp_path / "trial.html").read_text()


def test_a_failed_variant_leaves_neither_its_tensors_nor_its_grad_mode():
    held, seen = [], set()

    def bad():
        tensor = torch.ones(4)
        held.append(weakref.ref(tensor))
        torch.set_grad_enabled(False)
        raise KeyError

    result = trial({"bad": bad, "b": lambda: seen.add((held[0]() is None, torch.is_grad_enabled()))})

    assert seen == {(True, True)}
    assert result.summary().startswith("Only b could be timed")


def test_if_all_fail_the_error_has_each_cause():
    with pytest.raises(RuntimeError, match=r"(?s)a failed .*ZeroDivisionError.*b failed .*KeyError"):
        trial({"a": lambda: 1 / 0, "b": lambda: {}[0]})


@pytest.mark.parametrize("phase", PHASES)
def test_ctrl_c_stops_the_profiler_and_restores_the_state(phase):
    run = Training()
    weights, seed = copy.deepcopy(run.model.state_dict()), torch.get_rng_state()
    interrupted = raising_in(phase, KeyboardInterrupt())

    with pytest.raises(KeyboardInterrupt):
        trial({"a": run.step, "b": lambda: (run.step(), interrupted())}, run.model)

    assert not torch_private.profiler_is_running()
    assert torch.equal(torch.get_rng_state(), seed)
    torch.testing.assert_close(run.model.state_dict(), weights, rtol=0, atol=0)


def test_a_gpu_s_queued_work_counts_for_the_variant_that_launched_it(gpu, monkeypatch, capsys):  # noqa: F811
    clock = {"now": 0, "queued": 0}
    gpu.is_initialized = False

    def launch(ns):
        gpu.is_initialized = True
        clock["queued"] += ns
        return torch.ones(2, 2) @ torch.ones(2, 2)

    def synchronize(device=None):
        clock.update(now=clock["now"] + clock["queued"], queued=0)

    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(runner, "time", type("Clock", (), {"perf_counter_ns": lambda: clock["now"]}))
    variants = {
        "a": lambda: launch(9_000_000),
        "b": lambda: launch(1_000_000),
        "c": lambda: launch(9_000_000),
    }

    result = trial(variants, rounds=None)

    assert result.runs()["unprofiled_ns"].tolist() == pytest.approx([9e6, 1e6, 9e6])
    assert result.runs()["verdict"].tolist()[1:] == ["faster", "same"]
    assert result.summary().startswith("b is 9 times as fast as a: 1.00 ms against 9.00 ms without the prof")
    assert result.table("kernel").index.tolist()[0] == "kernel_of_mm"
    assert "Trial: timing round" in capsys.readouterr().err


def test_a_rank_of_a_job_is_warned(monkeypatch):
    monkeypatch.setattr(
        job_ranks, "distributed_info", lambda: {"distributedInfo": {"rank": 0, "world_size": 2}}
    )

    with pytest.warns(pv.TraceWarning, match="collectives"):
        trial({"a": add, "b": add})


def never():
    pytest.fail("A variant ran before the arguments were checked.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variants": [never, never]}, "takes a dict"),
        ({"variants": {"a": never}}, "two or more"),
        ({"variants": {1: never, "1": never, 2: never}}, "different labels"),
        ({"variants": {"a": never, "b": torch.ones(1)}}, "'b' is not callable, but of type Tensor"),
        ({"variants": {"a": never, "b": lambda batch: 0}}, "'b' is called without arguments.*batch"),
        ({"variants": {"a": never, "b": lambda: (yield)}}, "generator"),
        ({"model": 3}, "must be an nn.Module"),
        ({"model": {"a": nn.ReLU()}}, r"needs the keys \['a', 'b'\]"),
        ({"rounds": 0}, "rounds must be at least 1"),
        ({"max_seconds": 0}, "max_seconds must be finite and above 0"),
        ({"max_seconds": "5"}, "max_seconds must be a number"),
        ({"tolerance": float("nan")}, "tolerance must be finite"),
        ({"steps": None}, "steps must be a whole number"),
        ({"warmup": -1}, "warmup must be at least 0"),
        ({"stack": False}, "stack is not a keyword"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pv.trial(**{"variants": {"a": never, "b": never}} | arguments)


def test_a_trial_inside_a_recording_is_refused():
    with pv.record(), pytest.raises(RuntimeError, match="profiler"):
        pv.trial({"a": never, "b": never})
