"""How often `pv.diff` finds a planted regression, and how often it cries wolf.

    python -m benchmarks.verdicts [--keep FOLDER] [--seed N]

With --keep, recordings are saved there and used again, so that a change of method meets the same noise.
"""

import argparse
import random
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import profviz as pv

STEPS = 6
UNCHANGED_PAIRS = 20


def transformer():
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    return nn.Sequential(encoder, nn.Flatten(), nn.Linear(32 * 128, 10)), torch.randn(8, 32, 128)


def convnet():
    blocks = [
        nn.Sequential(nn.Conv2d(inputs, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU())
        for inputs in (3, 24, 24, 24)
    ]
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10))
    return nn.Sequential(*blocks, *head), torch.randn(8, 3, 32, 32)


def mlp():
    layers = [layer for _ in range(5) for layer in (nn.Linear(384, 384), nn.LayerNorm(384), nn.GELU())]
    return nn.Sequential(*layers, nn.Linear(384, 10)), torch.randn(128, 384)


MODELS = [transformer, convnet, mlp]


def spin(amount):
    sum(number * number for number in range(200 * amount))


class Lagging(torch.autograd.Function):
    """On both sides, so that the calls are the same."""

    @staticmethod
    def forward(ctx, x, amount):
        ctx.amount = amount
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        spin(ctx.amount)
        return gradient, None


def python_loop(x, amount):
    spin(amount)
    return x


def sleep(x, amount):
    if amount:
        time.sleep(amount * 1e-5)
    return x


def same_op_slower(x, amount):
    """One call on the same shapes, whose cost lies in a scalar."""
    torch.linspace(0, 1, 1 + 3000 * amount, dtype=torch.float64)
    return x


def elementwise(x, amount):
    for _ in range(amount):
        x = x * 1.0
    return x


def round_trips(x, amount):
    for _ in range(amount):
        x = x.double().float()
    return x


def slices(x, amount):
    for _ in range(amount):
        x = torch.stack([x[index] for index in range(min(4, len(x)))] + list(x[4:].unbind()))
    return x


def statistics(x, amount):
    for _ in range(amount):
        x.detach().std().item()
    return x


# The first four make the same calls more slowly.
PLANTS: list[Callable] = [
    *(python_loop, sleep, Lagging.apply, same_op_slower),
    *(elementwise, round_trips, slices, statistics, python_loop, elementwise),
]
SHARES = [0.1, 0.15, 0.2, 0.3, 0.1, 0.25, 0.4, 0.6, 0.8, 1.0]


class Case:
    """A model with a plant after one of its layers, which costs nothing at amount 0."""

    def __init__(self, build, plant, chance):
        torch.manual_seed(0)
        self.model, self.inputs = build()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)
        kinds = (nn.Linear, nn.Conv2d, nn.LayerNorm, nn.BatchNorm2d)
        layers = [(name, layer) for name, layer in self.model.named_modules() if type(layer) in kinds]
        name, layer = chance.choice(layers[:-1])
        self.path, self.amount, forward = f"model.{name}", 0, layer.forward
        layer.forward = lambda x: plant(forward(x), self.amount)

    def step(self):
        self.optimizer.zero_grad()
        self.model(self.inputs).square().mean().backward()
        self.optimizer.step()

    def amount_for(self, share):
        """Sized as recorded, and by the layer's own time: the whole step's is too noisy."""

        def quickest_ns(amount):
            trace = self.record(amount)
            own = trace.events[trace.events["module"] == self.path]
            return own.groupby("step")["self_ns"].sum().min(), trace.steps()["dur_ns"].min()

        (plain, base), amount = quickest_ns(0), 4
        while (added := quickest_ns(amount)[0] - plain) < base / 2:
            amount *= 3
        return max(1, round(amount * share * base / added))

    def record(self, amount):
        self.amount = amount
        with pv.record(self.model, warmup=2, stacks=False) as run:
            for _ in range(2 + STEPS):
                self.step()
                run.step()
        return run.trace


def sides(case, share, runs, folder):
    """Each side's runs, recorded in turn."""
    paths = [[folder / f"{side}-{run}.profviz" for run in range(runs)] for side in "ab"] if folder else None
    if paths and folder.exists():
        return [[pv.load(path) for path in side] for side in paths]
    amount = case.amount_for(share) if share else 0
    traces = list(zip(*[(case.record(0), case.record(amount)) for _ in range(runs)], strict=True))
    if paths:
        folder.mkdir(parents=True)
        for side, side_paths in zip(traces, paths, strict=True):
            for trace, path in zip(side, side_paths, strict=True):
                trace.save(path)
    return [list(side) for side in traces]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    torch.set_num_threads(1)
    first = slower = alarms = 0
    for number in range(len(PLANTS) + UNCHANGED_PAIRS):
        plant, share = (PLANTS[number], SHARES[number]) if number < len(PLANTS) else (python_loop, 0)
        build, runs = MODELS[(number + options.seed) % 3], 1 + (number // 3 + options.seed) % 3
        case = Case(build, plant, chance)
        diff = pv.diff(*sides(case, share, runs, options.keep and options.keep / f"{options.seed}-{number}"))
        modules, ops = diff.table("module"), diff.table("op")
        title = f"{build.__name__:12} {runs} a side, step {diff.totals()['ratio']['wall'] - 1:+5.0%}"
        if share:
            own = modules[modules["module"] == case.path].iloc[0]
            first += own.name == 0
            slower += own["verdict"] == "slower"
            print(f"{title}, {share:4.0%} by {plant.__name__:15} row {own.name + 1}, {own['verdict']}")
        else:
            verdicts = [*modules["verdict"], *ops["verdict"], diff.totals()["verdict"]["wall"]]
            raised = sum(verdict not in ("same", "unclear") for verdict in verdicts)
            alarms += raised > 0
            print(f"{title}, unchanged, {raised} alarms")
    print(f"Of {len(PLANTS)} plants, {first} are first and {slower} are called slower.")
    print(f"Of {UNCHANGED_PAIRS} unchanged pairs, {alarms} raise an alarm.")


if __name__ == "__main__":
    main()
