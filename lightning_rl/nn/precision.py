"""Keeping tensors in at least 32 bits when the layers run in 16."""

from collections.abc import Callable
from typing import Self

from torch import Tensor, nn


def full_precision(x: Tensor) -> Tensor:
    """Convert `x` to float32, unless it is float64."""
    return x if x.itemsize == 8 and x.is_floating_point() else x.float()


class FullPrecisionModule(nn.Module):
    """Its tensors follow a model to any device and to float64, but never to a narrower type."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return tensor.to(moved.device) if moved.itemsize < tensor.itemsize else moved

        return super()._apply(move, recurse)
