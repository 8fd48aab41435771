"""The roles of a live recording's blocks, against what torch itself says of the tensors."""

import gc

import pytest
import torch
from torch import nn

import profviz as pv
from tests.queries.memory.workloads import llama, recorded, transformer


def alive_bytes(trace, role, at_ns):
    blocks = trace.memory().query("role == @role and start_ns <= @at_ns")
    return blocks["bytes"][~(blocks["end_ns"] <= at_ns).fillna(False)].sum()


def saved_bytes(model, loss):
    """The bytes that autograd saves for the backward, other than weights and inputs."""
    sizes = {}
    with torch.autograd.graph.saved_tensors_hooks(
        lambda one: sizes.update({one.untyped_storage().data_ptr(): one}) or one, lambda one: one
    ):
        loss()
    weights = {one.data_ptr() for one in model.parameters()}
    return sum(one.untyped_storage().nbytes() for at, one in sizes.items() if at not in weights)


@pytest.mark.parametrize("build", [transformer, llama])
@pytest.mark.parametrize("options", [{}, {"warmup": 0}, {"stacks": False}], ids=["warm", "cold", "no stacks"])
def test_each_role_has_the_bytes_of_its_tensors(build, options):
    model, loss, _ = build(1)
    trace = recorded(model, loss, **options)
    weights = sum(one.nbytes for one in model.parameters())
    events = trace.events.query("step == 1")
    backward_ns = events.query("key.str.startswith('autograd::engine')")["start_ns"].min()
    update_ns = events.query("key.str.startswith('Optimizer.step')")["start_ns"].min()

    assert alive_bytes(trace, "parameter", backward_ns) == weights + sum(
        one.nbytes for one in model.buffers()
    )
    assert alive_bytes(trace, "optimizer", backward_ns) == 2 * weights + 4 * len(list(model.parameters()))
    assert alive_bytes(trace, "gradient", backward_ns) <= 4
    assert alive_bytes(trace, "gradient", update_ns) == pytest.approx(weights, abs=4)
    assert alive_bytes(trace, "activation", backward_ns) == pytest.approx(saved_bytes(model, loss), rel=0.01)


def test_gradients_from_before_the_recording_end_when_they_are_freed():
    model, loss, _ = transformer(1)
    trace = recorded(model, loss)
    old = trace.memory().query("is_earlier and role == 'gradient'")
    (zeroing, _) = trace.events.query("key.str.startswith('Optimizer.zero_grad')").itertuples()

    assert old["bytes"].sum() == sum(one.nbytes for one in model.parameters())
    # A lifetime ends at the first record after the free.
    first_ns = trace.memory().query("not is_earlier and start_ns > @zeroing.start_ns")["start_ns"].min()
    assert old["end_ns"].between(zeroing.start_ns, first_ns).all()


def test_an_activation_has_its_op_line_and_layer_and_names_the_node_that_frees_it():
    model, loss, _ = transformer(1)
    trace = recorded(model, loss)
    scores = trace.memory().query("op == 'aten::softmax'")
    lines = trace.memory_peak(["line", "op"]).set_index("op")

    assert scores[["role", "freed_by", "module_group", "shapes"]].drop_duplicates().to_numpy().tolist() == [
        ["activation", "SoftmaxBackward0", "model.blocks.*.attention", "[[2, 8, 96, 96], [], []]"]
    ]
    assert lines.loc["aten::softmax", "text"].endswith(".softmax(-1)")
    assert (
        trace.memory_peak(["role", "module"]).set_index(["role", "module"])["bytes"][
            "parameter", "model.head"
        ]
        == 4 * 129_000
    )
    for by in ("role", "line", "group", ["phase", "shapes"]):
        assert trace.memory_peak(by)["bytes"].sum() == trace.memory_peak()["bytes"].sum()


def test_the_windows_of_a_long_run_count_the_weights_once():
    model, batch = nn.Linear(512, 512), torch.ones(8, 512)
    with pv.record(model, memory=True, steps=2, every=5, warmup=1) as run:
        for _ in range(14):
            model(batch).sum().backward()
            run.step()

    assert run.trace.memory_peak("role").set_index("role")["bytes"]["parameter"] == 4 * 513 * 512


def test_counting_keeps_no_tensor_alive():
    model = nn.Linear(512, 512)
    # With stacks, torch 2.11's own tracer keeps every module alive under Python 3.13.
    with pv.record(model, memory=True, stacks=False) as run:
        model(torch.ones(512))
    storage = torch.multiprocessing.reductions.StorageWeakRef(model.weight.untyped_storage())
    del model
    gc.collect()

    assert storage.expired()
    assert "1.05 MB of parameters" in run.trace.summary()


def test_a_device_with_a_few_bytes_gets_no_tab_and_no_headline(shared_trace):
    trace = shared_trace("workloads/resnet18_mi300")

    assert len(trace.memory()) > 0
    assert "emory" not in trace.summary()
    assert "memory" not in repr(trace.show)
