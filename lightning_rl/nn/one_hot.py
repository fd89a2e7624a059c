"""One-hot observations stored as positions, so that the first layer is a table look-up.

A position is the index of the one, plus one. Zero stands for an observation that is all zeros.
"""

import torch
from torch import Tensor, nn

POSITION = torch.int32  # no encoded observation has this dtype, so it marks positions


def hot_position(x: Tensor) -> Tensor:
    """Convert one-hot rows `[..., size]` to positions `[...]`."""
    return ((x.argmax(-1) + 1) * (x.amax(-1) > 0.5)).to(POSITION)


def is_one_hot(x: Tensor) -> bool:
    """Check that each row of `[..., size]` is all zeros, except for at most a single one."""
    top = x.amax(-1)
    return bool((x.amin() >= 0) & ((x.sum(-1) == top) & (top * top == top)).all())


class OneHotLinear(nn.Module):
    """An `EnsembleLinear` that takes positions `[batch]` in place of one-hot rows.

    It has no bias, through which an update for one state would change all the others.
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
    """Converts positions back to one-hot rows, for a first layer that cannot look them up."""

    positions: Tensor
    _like: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        # Persistent, so that a checkpoint whose replay buffer holds whole rows fails to load.
        self.register_buffer("positions", torch.arange(1, 1 + size, dtype=POSITION))
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def forward(self, position: Tensor) -> Tensor:
        return (position.unsqueeze(-1) == self.positions).to(self._like.dtype)
