"""One-hot observations as positions, so that a first layer looks up a row and multiplies nothing.

A position counts from one, and zero stands for an observation that is all zeros.
"""

import torch
from torch import Tensor, nn

POSITION = torch.int32  # which no encoded observation is


def hot_position(x: Tensor) -> Tensor:
    """The positions `[...]` of one-hot rows `[..., size]`."""
    return ((x.argmax(-1) + 1) * (x.amax(-1) > 0.5)).to(POSITION)


def is_one_hot(x: Tensor) -> bool:
    """Whether each row of `[..., size]` is all zeros but for at most a single one."""
    top = x.amax(-1)
    return bool((x.amin() >= 0) & ((x.sum(-1) == top) & (top * top == top)).all())


class OneHotLinear(nn.Module):
    """Each member's linear layer on one-hot rows: positions `[batch]` in, as `EnsembleLinear` out.

    It has no bias, through which what is learned of one state would move all the others.
    """

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(
            torch.empty(members, 1 + inputs, outputs).uniform_(-bound, bound)
        )

    def forward(self, position: Tensor) -> Tensor:
        rows = self.weight.index_select(1, position)
        return rows if len(rows) > 1 else rows[0]


class OneHotRows(nn.Module):
    """Positions back into rows, for a first layer that cannot look them up."""

    positions: Tensor
    _like: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        # Saved, so that weights are not resumed with a buffer of another kind of observation.
        self.register_buffer("positions", torch.arange(1, 1 + size, dtype=POSITION))
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def forward(self, position: Tensor) -> Tensor:
        return (position.unsqueeze(-1) == self.positions).to(self._like.dtype)
