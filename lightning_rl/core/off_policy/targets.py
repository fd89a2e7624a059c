"""Target networks."""

import copy
from typing import Generic, TypeVar

import torch
from torch import nn

from lightning_rl.nn.internals import foreach_lerp_

M = TypeVar("M", bound=nn.Module)


def frozen_copy(online: M) -> M:
    """A target network: no gradient reaches it, DDP leaves it alone, and it has no dropout."""
    return copy.deepcopy(online).requires_grad_(False).eval()


class TargetUpdater(Generic[M]):
    """Moves `target` towards `online`. Make it in `start`, once both are on their device."""

    def __init__(self, target: M, online: M) -> None:
        pairs = zip(target.parameters(), online.parameters(), strict=True)
        trained = [(old, new) for old, new in pairs if new.requires_grad]
        self._targets, self._weights = (list(side) for side in zip(*trained, strict=True))
        self._buffers = list(zip(target.buffers(), online.buffers(), strict=True))

    @torch.no_grad()
    def step(self, tau: float = 1.0) -> None:
        """`target += tau * (online - target)`. Buffers, such as running statistics, are copied."""
        foreach_lerp_(self._targets, self._weights, tau)
        for old, new in self._buffers:
            old.copy_(new)
