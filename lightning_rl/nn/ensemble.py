"""Several networks of one shape, run as one batched operation."""

import torch
from torch import Tensor, nn

from lightning_rl.nn.kernels import affine, suits_affine

_NARROW = 8  # outputs; up to here, one wide product is several times faster than many thin ones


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
        weight = self.weight
        members, _, outputs = weight.shape
        if self.training and suits_affine(x, outputs):
            return affine(x, weight, self.bias)
        if self.training and x.dim() == 3 and outputs == 1:  # MKL's batched dot product is slow
            return (x * weight.mT).sum(-1, keepdim=True) + self.bias
        if self.training and x.dim() == 2 and outputs <= _NARROW:
            joined = x.mm(weight.transpose(0, 1).flatten(1)).view(-1, members, outputs)
            return self.bias + joined.transpose(0, 1).contiguous()
        return torch.baddbmm(self.bias, x.expand(members, -1, -1), weight)
