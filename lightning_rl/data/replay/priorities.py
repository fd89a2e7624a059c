"""Proportional prioritised sampling (Schaul et al., 2016)."""

import math
from typing import Any

import numpy as np
import torch

from lightning_rl.envs.arrays import Array, convert, like, namespace

_BLOCK = 64
_FLOOR = 1e-6  # so that a transition with no error can still be drawn


class Priorities:
    """Samples slots in proportion to `|error| ** exponent`, in NumPy or on a torch `device`.

    The sum tree has only two levels, so that a whole batch is sampled in a few array operations.
    """

    def __init__(self, capacity: int, exponent: float, device: torch.device | None = None) -> None:
        self._exponent = exponent
        xp: Any = np if device is None else torch
        shape = (math.ceil(capacity / _BLOCK), _BLOCK)
        self._blocks = xp.zeros(shape, dtype=xp.float64, device=device)
        self._totals = xp.zeros_like(self._blocks[:, 0])
        self.values = self._blocks.reshape(-1)
        # The priority of a new transition, so that it is soon sampled.
        self.largest = xp.ones((), dtype=xp.float64, device=device)

    def assign(self, slots: Array, priorities: Array) -> None:
        self.values[slots] = priorities
        blocks = slots // _BLOCK if len(slots) < len(self._blocks) else slice(None)
        self._totals[blocks] = self._blocks[blocks].sum(1)

    def update(self, slots: Array, errors: Array) -> None:
        xp = namespace(errors)
        # A diverged loss is reported by the algorithm, not by a failure in here.
        priorities = (convert(abs(xp.nan_to_num(errors)), np.float64) + _FLOOR) ** self._exponent
        self.largest = xp.maximum(self.largest, priorities.max())
        self.assign(slots, priorities)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        # In (0, 1], so that slots of zero priority are skipped.
        in_total, in_block = like(1 - random.random((2, count)), self.values)
        totals = self._totals.cumsum(0)
        blocks = namespace(totals).searchsorted(totals, in_total * totals[-1])
        within = self._blocks[blocks].cumsum(1)
        return blocks * _BLOCK + (within < in_block[:, None] * within[:, -1:]).sum(1)

    def weights(self, slots: Array, correction: float) -> Array:
        """Importance weights `(N P) ** -correction`, divided by the largest in the batch."""
        priorities = self.values[slots]
        return convert((priorities.min() / priorities) ** correction, np.float32)
