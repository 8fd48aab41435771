"""Gradients that no optimizer uses, in live recordings. A recording of the frozen model is the oracle."""

import copy

import pytest
import torch
from torch import nn

import profviz as pv
from benchmarks.advice.programs import mlp
from profviz.tables.vocabulary.autograd import WRAPPER_PREFIX

BATCH = torch.randn(256, 256)


def network():
    return nn.Sequential(*(mlp(256, 256, 256) for _ in range(3)))


def recorded(model, update, passes=1):
    with pv.record(model, warmup=1, stacks=False) as run:
        for _ in range(4):
            for _ in range(passes):
                model(BATCH).sum().backward()
            update()
            model.zero_grad()
            run.step()
    return run.trace


def finding(trace):
    found = trace.findings().query("kind == 'unused_gradients'")
    return found.iloc[0] if len(found) else None


def sgd(parameters, **options):
    return torch.optim.SGD(parameters, lr=1e-9, **options)


@pytest.mark.parametrize("passes", [1, 2])
def test_a_backbone_before_the_trained_head_has_all_the_nodes_that_freezing_removes(passes):
    model = network()
    optimizer = sgd(model[2].parameters())
    trace = recorded(model, optimizer.step, passes)
    model[:2].requires_grad_(False)
    frozen = recorded(model, optimizer.step, passes)

    def products(events):
        return (events["key"] == f"{WRAPPER_PREFIX}AddmmBackward0").sum()

    assert products(trace.events.loc[finding(trace)["event_ids"]]) == 4 * passes * 3
    assert products(trace.events) - products(frozen.events) == 4 * passes * 3
    assert "model.0" in finding(trace)["message"]
    assert finding(trace)["figures"]["share"] > 0.3
    assert finding(frozen) is None


def test_layers_after_a_trained_one_keep_the_half_that_passes_the_gradient_on():
    model = network()
    trace = recorded(model, sgd(model[0].parameters()).step)
    events = trace.events.loc[finding(trace)["event_ids"]]

    assert finding(trace)["cost_ns"] < 0.6 * events["dur_ns"].sum()
    assert not events["module"].str.startswith("model.0").any()


def test_training_only_the_biases_leaves_the_weights_unused():
    model = network()

    assert finding(recorded(model, sgd(one for one in model.parameters() if one.dim() == 1).step)) is not None


def test_the_finding_survives_saving_and_redaction(tmp_path):
    model = network()
    trace = recorded(model, sgd(model[2].parameters()).step)
    trace.save(tmp_path / "run.profviz", redact=True)

    assert finding(pv.load(tmp_path / "run.profviz"))["message"] == finding(trace)["message"]


def test_weights_that_a_second_optimizer_updates_less_often_are_trained():
    model = network()
    often, _seldom = sgd(model[2].parameters(), fused=True), sgd(model[:2].parameters())

    assert finding(recorded(model, often.step)) is None


def test_weights_that_are_updated_by_hand_are_trained():
    model = network()
    optimizer = sgd(model[2].parameters())

    @torch.no_grad()
    def update():
        optimizer.step()
        for weight in model[:2].parameters():
            weight -= 1e-9 * weight.grad

    assert finding(recorded(model, update)) is None


@pytest.mark.parametrize("is_flat", [False, True])
def test_weights_with_master_copies_are_trained(is_flat):
    model = network()
    masters = list(copy.deepcopy(model).parameters())
    if is_flat:
        masters = [nn.utils.parameters_to_vector(masters).detach()]

    assert finding(recorded(model, sgd(masters).step)) is None


def test_a_backward_pass_with_no_optimizer_is_taken_to_be_wanted():
    model = network()
    _never_stepped = sgd(model[2].parameters())

    assert finding(recorded(model, lambda: None)) is None
