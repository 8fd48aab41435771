"""The model of `pv.example("lm")`: a recurrent language model of 24 layers, with one slow line."""

import torch
from torch import nn

VOCABULARY, WIDTH, STATE, LAYERS = 2000, 64, 512, 24


class Recurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.in_proj = nn.Linear(WIDTH, STATE)
        self.out_proj = nn.Linear(STATE, WIDTH)

    def forward(self, x):
        inputs = self.in_proj(x)
        state, states = 0, []
        for token in range(inputs.shape[1]):
            current = inputs[:, token]
            state = torch.tanh(state + current)
            states.append(state)
        return self.out_proj(torch.stack(states, dim=1))


class FixedRecurrence(Recurrence):
    def forward(self, x):
        inputs = self.in_proj(x)
        state, states = 0, []
        for current in inputs.unbind(dim=1):
            state = torch.tanh(state + current)
            states.append(state)
        return self.out_proj(torch.stack(states, dim=1))


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.up_proj, self.down_proj = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down_proj(nn.functional.silu(self.up_proj(x)))


class Layer(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.mixer_norm, self.mixer = nn.LayerNorm(WIDTH), mixer()
        self.mlp_norm, self.mlp = nn.LayerNorm(WIDTH), MLP()

    def forward(self, x):
        x = x + self.mixer(self.mixer_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class LanguageModel(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer(mixer) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def train(model, batches, run):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for tokens in batches:
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        run.step(items=tokens[:, 1:].numel())
