"""An encoder for grid worlds whose observation is a position, as coordinates."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.errors import InputError

_MOST_CELLS = 10_000


class OneHotCell(nn.Module):
    """One-hot encodes the points of a small integer `Box`, so that a linear layer is a table.

    Args:
        space: A `Box` of signed integers with at most 10,000 points.
    """

    cells: Tensor

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        if not (isinstance(space, spaces.Box) and space.low.dtype.kind == "i"):
            raise InputError(f"OneHotCell needs a Box of signed integers, not {space}")
        low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
        sides = [last - first + 1 for first, last in zip(low, high, strict=True)]
        if math.prod(sides) > _MOST_CELLS:
            raise InputError(f"OneHotCell takes at most {_MOST_CELLS} cells, and {space} has more")
        cells = np.indices(sides).reshape(len(sides), -1) + np.array(low)[:, None]
        self.register_buffer("cells", torch.tensor(cells, dtype=torch.float32), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map unnormalised coordinates `[batch, ...]` to one-hot rows `[batch, cells]`."""
        distance = (x.flatten(1).unsqueeze(2) - self.cells).abs().sum(1)
        return (1 - distance).relu()
