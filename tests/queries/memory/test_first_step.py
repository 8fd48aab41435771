"""What would fit, from a recording of a run's first step alone. A longer recording is the oracle."""

import pytest
import torch

import profviz as pv
from benchmarks.advice.programs import mlp


def recorded(batch, steps, clears):
    model = mlp(*[256] * 5)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    with pv.record(model, memory=True, stacks=False) as run:
        for _ in range(steps):
            if clears == "first":
                optimizer.zero_grad()
            loss = model(torch.ones(batch, 256)).square().mean()
            if clears == "between":
                optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if clears == "last":
                optimizer.zero_grad()
            run.step()
    return run.trace


@pytest.mark.parametrize("clears", ["first", "between", "last"])
def test_the_prediction_has_the_optimizers_state_that_later_steps_begin_with(clears):
    predicted = recorded(96, 1, clears).what_if_memory(batch=8).loc["cpu", "predicted_bytes"]
    real = recorded(8 * 96, 3, clears).what_if_memory().loc["cpu", "peak_bytes"]

    assert predicted == pytest.approx(real, rel=0.03)
