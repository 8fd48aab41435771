"""Small programs that each have one fault. `build(is_fixed)` gives a model and its step.

The fix is the one that the finding's remedy prescribes. The fixed program is also the healthy twin.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Program(NamedTuple):
    kind: str
    build: Callable
    is_unseen: bool
    """Whether it was written after the rules."""


PROGRAMS = {}


def program(kind, is_unseen=False):
    def register(build):
        PROGRAMS[build.__name__] = Program(kind, build, is_unseen)
        return build

    return register


def mlp(*widths):
    layers = [part for pair in zip(widths, widths[1:]) for part in (nn.Linear(*pair), nn.ReLU())]  # noqa: B905, RUF007
    return nn.Sequential(*layers[:-1])


def training(model, loss, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=1e-5)

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return model, step


def inference(model, run):
    return model.eval(), torch.no_grad()(run)


@program("wasted_backward")
def gan(is_fixed):
    model = nn.ModuleDict({"generator": mlp(64, 768, 768, 256), "critic": mlp(256, 128, 1)})
    makes, judges = (torch.optim.SGD(part.parameters(), lr=1e-5) for part in model.values())
    noise, real = torch.randn(256, 64), torch.randn(256, 256)

    def step():
        fake = model.generator(noise)
        judges.zero_grad()
        loss = model.critic(fake.detach() if is_fixed else fake).mean() - model.critic(real).mean()
        loss.backward(retain_graph=not is_fixed)
        judges.step()
        makes.zero_grad()
        (-model.critic(fake).mean()).backward()
        makes.step()

    return model, step


@program("unused_gradients")
def linear_probe(is_fixed):
    model = nn.ModuleDict({"backbone": mlp(256, 512, 512, 512), "head": mlp(512, 10)})
    model.backbone.requires_grad_(not is_fixed)
    batch, optimizer = torch.randn(256, 256), torch.optim.SGD(model.head.parameters(), lr=1e-5)
    return training(model, lambda: model.head(model.backbone(batch)).square().mean(), optimizer)


@program("anomaly_detection")
def left_in_debug_mode(is_fixed):
    model, batch = mlp(*[128] * 24), torch.randn(256, 128)
    model, step = training(model, lambda: model(batch).square().mean())

    def checked():
        with torch.autograd.set_detect_anomaly(not is_fixed):
            step()

    return model, checked


@program("wasted_backward")
def two_losses(is_fixed):
    model = nn.ModuleDict({"trunk": mlp(256, 512, 512), "kind": mlp(512, 10), "box": mlp(512, 4)})
    batch = torch.randn(256, 256)

    def step():
        model.zero_grad()
        features = model.trunk(batch)
        kind, box = model.kind(features).square().mean(), model.box(features).abs().mean()
        if is_fixed:
            (kind + box).backward()
        else:
            kind.backward(retain_graph=True)
            box.backward()

    return model, step


@program("unbatched_calls")
def policy_gradient(is_fixed):
    model, states = mlp(16, 128, 128, 4), torch.randn(128, 16)

    def loss():
        logits = model(states) if is_fixed else torch.stack([model(state) for state in states])
        return logits.log_softmax(-1)[:, 0].mean()

    return training(model, loss)


@program("unbatched_calls")
def mixture_of_experts(is_fixed):
    model, tokens = nn.ModuleList(mlp(128, 256, 128) for _ in range(4)), torch.randn(192, 128)
    chosen = torch.arange(192) % 4

    def run():
        if is_fixed:
            return [expert(tokens[chosen == number]) for number, expert in enumerate(model)]
        return [model[number](token) for number, token in zip(chosen.tolist(), tokens.split(1), strict=True)]

    return inference(model, run)


@program("unbatched_calls")
def attention_under_vmap(is_fixed):
    model, batch = nn.Linear(16, 16), torch.randn(256, 1, 2, 16, 16)

    def attend(one):
        query = model(one)
        if is_fixed:
            return (query @ one.mT / 4).softmax(-1) @ one
        return F.scaled_dot_product_attention(query, one, one)

    return inference(model, lambda: torch.vmap(attend)(batch))


@program("too_many_threads")
def oversubscribed(is_fixed):
    model, batch = mlp(*[192] * 9), torch.randn(256, 192)
    model, train = training(model, lambda: model(batch).square().mean())

    def step():
        torch.set_num_threads(1 if is_fixed else 32)
        train()

    return model, step


@program("slow_dtype")
def data_from_numpy(is_fixed):
    dtype = torch.float32 if is_fixed else torch.float64
    model, batch = mlp(256, 512, 512, 8).to(dtype), torch.randn(512, 256, dtype=dtype)
    return training(model, lambda: model(batch).square().mean())


@program("slow_dtype")
def half_precision_checkpoint(is_fixed):
    dtype = torch.float32 if is_fixed else torch.float16
    model, batch = mlp(128, 256, 256, 8).to(dtype), torch.randn(128, 128, dtype=dtype)
    return training(model, lambda: model(batch).float().square().mean())


def convolutions(channels, size, is_channels_last, groups=1):
    blocks = [
        (
            nn.Conv2d(channels, channels, 3, padding=1, groups=groups),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 1),
        )
        for _ in range(3)
    ]
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    model = nn.Sequential(*(layer for block in blocks for layer in block)).to(memory_format=layout)
    return model, torch.randn(8, channels, size, size).contiguous(memory_format=layout)


@program("memory_format")
def separable_convnet(is_fixed):
    model, batch = convolutions(32, 64, is_fixed, groups=32)
    return inference(model, lambda: model(batch))


def gpt(width=256):
    config = transformers.GPT2Config(
        vocab_size=500, n_embd=width, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config)


@program("missing_kv_cache")
def generation(is_fixed):
    model, prompt = gpt(), torch.randint(1, 500, (1, 128))
    options = {"min_new_tokens": 12, "max_new_tokens": 12, "pad_token_id": 0}
    return inference(model, lambda: model.generate(prompt, use_cache=is_fixed, **options))


@program("costly_backward")
def large_embedding(is_fixed):
    model = nn.Sequential(nn.Embedding(300_000, 32, sparse=is_fixed), mlp(32, 256, 256, 1))
    ids = torch.randint(300_000, (512,))
    return training(model, lambda: model(ids).square().mean())


@program("costly_backward")
def sliced_sequence(is_fixed):
    model, inputs = nn.ModuleList([nn.Linear(32, 256), nn.GRUCell(256, 32)]), torch.randn(96, 32, 32)

    def loss():
        state, sequence = None, model[0](inputs)
        for one in sequence.unbind() if is_fixed else (sequence[at] for at in range(96)):
            state = model[1](one, state)
        return state.sum()

    return training(model, loss)


@program("unfused_attention")
def written_out_attention(is_fixed):
    model, batch = nn.Linear(32, 96), torch.randn(2, 4, 512, 32)

    def run():
        query, key, value = model(batch).chunk(3, -1)
        if is_fixed:
            return F.scaled_dot_product_attention(query, key, value)
        return (query @ key.mT / 32**0.5).softmax(-1) @ value

    return inference(model, run)


@program("unfused_optimizer")
def adam_on_a_small_batch(is_fixed):
    model, batch = mlp(*[384] * 7), torch.randn(16, 384)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=is_fixed)
    return training(model, lambda: model(batch).square().mean(), optimizer)


def edges_within(points, radius):
    return [
        (one, other)
        for one, (x, y) in enumerate(points)
        for other, (u, v) in enumerate(points)
        if (x - u) ** 2 + (y - v) ** 2 < radius**2
    ]


@program("python_bound")
def graph_network(is_fixed):
    model, nodes, points = mlp(64, 256, 64), torch.randn(250, 64), torch.rand(250, 2).tolist()
    known = torch.tensor(edges_within(points, 0.1)).T

    def loss():
        source, target = known if is_fixed else torch.tensor(edges_within(points, 0.1)).T
        return model(torch.zeros_like(nodes).index_add(0, target, nodes[source])).square().mean()

    return training(model, loss)


class RemoteRows(Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(0.002)
        return torch.ones(8, 256)


@program("data_loading")
def slow_storage(is_fixed):
    model, batches = mlp(256, 512, 512, 1), iter(DataLoader(RemoteRows(), 4, num_workers=2 * is_fixed))
    return training(model, lambda: model(next(batches).repeat(16, 1, 1)).square().mean())


@program("dropout_in_inference")
def forgotten_eval(is_fixed):
    layers = [part for _ in range(6) for part in (nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.1))]
    model, batch = nn.Sequential(*layers).train(not is_fixed), torch.randn(1024, 128)
    return model, torch.no_grad()(lambda: model(batch))
