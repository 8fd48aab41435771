"""Small real models, and a training step, for tests that run torch's profiler."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function

import profviz as pv

VOCABULARY, WIDTH, CLASSES = 32, 16, 4


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (2, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, dim=-1))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down(nn.functional.gelu(self.up(x)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.norm2, self.mlp = nn.LayerNorm(WIDTH), MLP()

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(dim=1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2, batch_first=True)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, tokens):
        states, _ = self.lstm(self.embed(tokens))
        return self.head(states[:, -1])


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 8, 3),
            nn.Dropout(0.1),
            nn.AdaptiveAvgPool2d(1),
        )
        self.head = nn.Linear(8, CLASSES)

    def forward(self, images):
        return self.head(self.features(images).flatten(1))


class Training(NamedTuple):
    """A model with an optimizer and one batch."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    inputs: torch.Tensor
    labels: torch.Tensor

    def loss(self):
        return nn.functional.cross_entropy(self.model(self.inputs), self.labels)

    def step(self):
        self.optimizer.zero_grad()
        loss = self.loss()
        loss.backward()
        self.optimizer.step()
        return loss


MODELS = {"transformer": Transformer, "lstm": Recurrent, "cnn": ConvNet}


def training(name="transformer") -> Training:
    """One of `MODELS`, with the same weights and batch every time."""
    torch.manual_seed(0)
    model = MODELS[name]()
    inputs = torch.randn(2, 3, 8, 8) if name == "cnn" else torch.randint(VOCABULARY, (2, 5))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return Training(model, optimizer, inputs, torch.randint(CLASSES, (2,)))


def profiled(work: Callable[[], object], *, steps=None, **options) -> profile:
    """The finished profiler of one call of `work`, or of `steps` calls that are each marked as a step."""
    with profile(activities=[ProfilerActivity.CPU], **options) as profiler:
        if steps is None:
            work()
        for step in range(steps or 0):
            with record_function(f"ProfilerStep#{step}"):
                work()
    return profiler


def exported(profiler: profile) -> pv.Trace:
    """The trace of the file that a profiler writes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        return pv.load(path, progress=False)
