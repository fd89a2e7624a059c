"""Several networks of one shape, run as one batched operation."""

import torch
from torch import Tensor, nn


class EnsembleLinear(nn.Module):
    """Independent linear layers, each initialised as `nn.Linear` is.

    Takes `[member, batch, inputs]`, or `[batch, inputs]` for all members alike, and gives
    `[member, batch, outputs]`.
    """

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)
