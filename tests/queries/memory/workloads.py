"""Live models, and recordings of their memory."""

import gc

import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

import profviz as pv
from scripts.example_memory import LanguageModel


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(2)]
        self.body = nn.Sequential(*(one for three in layers for one in three))

    def forward(self, x):
        return (x + self.body(x)).relu()


def transformer(batch):
    model, tokens = LanguageModel(), torch.randint(1000, (2 * batch, 96))
    return model, lambda: nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()), "blocks"


def convnet(batch):
    model = nn.Sequential()
    model.stem, model.blocks = nn.Conv2d(3, 16, 3, padding=1), nn.Sequential(*(Residual() for _ in range(4)))
    return model, lambda: model(torch.randn(4 * batch, 3, 32, 32)).mean((2, 3)).square().sum(), "blocks"


def llama(batch):
    sizes = {"hidden_size": 128, "intermediate_size": 384, "num_attention_heads": 4, "vocab_size": 700}
    config = transformers.LlamaConfig(num_hidden_layers=4, use_cache=False, **sizes)
    model, ids = transformers.LlamaForCausalLM(config), torch.randint(700, (3 * batch, 80))
    return model, lambda: model(ids, labels=ids).loss, "model.layers"


def recorded(model, loss, steps=2, after=lambda _: None, **options):
    # An earlier test's garbage would be part of the peak, if it were collected during the recording.
    gc.collect()
    optimizer = torch.optim.AdamW(model.parameters())
    with pv.record(model, memory=True, steps=steps, **{"warmup": 1} | options) as run:
        for _ in range(steps + 1):
            optimizer.zero_grad()
            (value := loss()).backward()
            optimizer.step()
            after(value)
            run.step()
    return run.trace


def checkpointed(layers):
    for layer in layers:
        layer.forward = lambda *args, inner=layer.forward, **more: checkpoint(
            inner, *args, use_reentrant=False, **more
        )


def peak_bytes(trace):
    return trace.memory_peak()["bytes"].sum()


def predicted_and_real(build, batch, checkpoints):
    """A trace, its prediction for a change, and the peak in bytes of a run that really has the change."""
    model, loss, layers = build(2)
    trace = recorded(model, loss, stacks=False)
    predicted = trace.what_if_memory(batch=batch, checkpoint=f"{layers}.*" if checkpoints else None)
    model, loss, _ = build(2 * batch)
    checkpointed(model.get_submodule(layers) if checkpoints else [])
    return trace, predicted, peak_bytes(recorded(model, loss, stacks=False))
