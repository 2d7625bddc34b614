"""What the zoo's tables of networks share."""

from itertools import pairwise

import torch
from torch import nn

TEXT = {"vocab_size": 120, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


def image(side=64):
    return lambda: (torch.randn(1, 3, side, side),)


def sentence():
    return torch.randint(3, 120, (1, 16)), (torch.arange(16) < torch.randint(8, 15, ())).long()[None]


def stem(*widths):
    blocks = ((nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.SiLU()) for a, b in pairwise(widths))
    return nn.Sequential(*(layer for block in blocks for layer in block))


class Outputs(nn.Module):
    """A model of transformers with positional inputs, and with some of its outputs."""

    def __init__(self, model, inputs, *outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs.split(), outputs or ("last_hidden_state",)

    def forward(self, *values):
        results = self.model(**dict(zip(self.inputs, values, strict=True)))
        return tuple(results[name] for name in self.outputs)
