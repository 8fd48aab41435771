"""`what_if_memory` against really doubling the batch, and really checkpointing."""

import pytest
import torch

import profviz as pv
from tests.queries.memory.workloads import (
    convnet,
    llama,
    peak_bytes,
    predicted_and_real,
    recorded,
    transformer,
)


@pytest.mark.parametrize("build", [transformer, convnet, llama])
@pytest.mark.parametrize(("batch", "checkpoints"), [(2, False), (1, True), (3, True)])
def test_a_prediction_is_within_five_percent(build, batch, checkpoints):
    trace, predicted, real_bytes = predicted_and_real(build, batch, checkpoints)

    assert predicted.loc["cpu", "predicted_bytes"] == pytest.approx(real_bytes, rel=0.05)
    assert predicted.loc["cpu", "peak_bytes"] == peak_bytes(trace)


def test_autocasts_copies_of_the_weights_do_not_grow_with_the_batch():
    def mixed(batch):
        model, loss, _ = llama(batch)
        return recorded(model, torch.autocast("cpu", torch.bfloat16)(loss), stacks=False)

    assert mixed(1).what_if_memory(batch=4)["predicted_bytes"].item() == pytest.approx(
        peak_bytes(mixed(4)), rel=0.05
    )


@pytest.mark.parametrize("checkpoint", [None, "blocks.*"])
def test_the_largest_batch_fills_the_limit(checkpoint):
    trace = pv.example("memory")
    times = trace.what_if_memory(limit_bytes=500e6, checkpoint=checkpoint)["largest_batch"].item()

    peak = trace.what_if_memory(batch=times, checkpoint=checkpoint)["predicted_bytes"].item()
    assert peak == pytest.approx(500e6)
    assert trace.what_if_memory(limit_bytes=1e4)["largest_batch"].item() == 0


@pytest.mark.parametrize(("limit", "error"), [("8GB", TypeError), (8, ValueError)])
def test_a_limit_that_is_not_bytes_is_refused(limit, error):
    with pytest.raises(error, match="such as 8e9"):
        pv.example("memory").what_if_memory(limit_bytes=limit)


def test_the_summary_says_what_would_fit_and_what_checkpointing_costs():
    trace = pv.example("memory")
    trace._tables.meta["allocatorProperties"] = [{"name": "cpu", "capacity_bytes": 500 * 10**6}]
    fitting, over = (trace.what_if_memory(batch=one)["predicted_bytes"].item() for one in (5.9, 6))
    forward = trace.modules("group", per_step=True).loc["model.blocks.*", "forward_ns"]

    assert fitting < 0.95 * 500e6 < over
    assert "Up to about 5.9 times the batch would fit in 500 MB." in trace.summary()
    said = (
        trace.summary()
        .partition("Checkpointing Block ×4 (model.blocks.*) would cut the peak to about ")[2]
        .split()
    )
    assert float(said[0]) == pytest.approx(
        trace.what_if_memory(checkpoint="blocks.*")["predicted_bytes"].item() / 1e6, abs=0.1
    )
    assert int(said[4][:-1]) == pytest.approx(100 * forward / trace.step_time()["wall_ns"].item(), abs=3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch": 0}, ValueError, "over 0"),
        ({"batch": "2x"}, TypeError, "must be a number"),
        ({"checkpoint": "decoder"}, ValueError, "no module 'decoder'"),
    ],
)
def test_a_wrong_argument_is_named(options, error, message):
    with pytest.raises(error, match=message):
        pv.example("memory").what_if_memory(**options)
