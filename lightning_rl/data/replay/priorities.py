"""Proportional prioritised sampling (Schaul et al., 2016)."""

import math

import numpy as np

_BLOCK = 64
_FLOOR = 1e-6  # so that a transition with no error can still be drawn


class Priorities:
    """Draws slots in proportion to `|error| ** exponent`.

    A sum tree of two levels: NumPy searches each in one call, where a binary tree needs twenty.
    """

    def __init__(self, capacity: int, exponent: float) -> None:
        self._exponent = exponent
        self._blocks = np.zeros((math.ceil(capacity / _BLOCK), _BLOCK))
        self._totals = np.zeros(len(self._blocks))
        self.values = self._blocks.reshape(-1)
        self.largest = 1.0  # what a new transition gets, so that it is soon seen

    def assign(self, slots: np.ndarray, priorities: np.ndarray | float) -> None:
        self.values[slots] = priorities
        blocks = slots // _BLOCK
        self._totals[blocks] = self._blocks[blocks].sum(1)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        # A diverged loss is reported by the algorithm, not by a failure in here.
        priorities = (np.abs(np.nan_to_num(errors)).astype(np.float64) + _FLOOR) ** self._exponent
        self.largest = max(self.largest, float(priorities.max()))
        self.assign(slots, priorities)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        in_total, in_block = 1 - random.random((2, count))  # above zero: empty slots are passed
        totals = self._totals.cumsum()
        blocks = totals.searchsorted(in_total * totals[-1])
        within = self._blocks[blocks].cumsum(1)
        return blocks * _BLOCK + (within < in_block[:, None] * within[:, -1:]).sum(1)

    def weights(self, slots: np.ndarray, correction: float) -> np.ndarray:
        """Importance weights `(N P) ** -correction`, divided by the largest in the batch."""
        priorities = self.values[slots]
        return ((priorities.min() / priorities) ** correction).astype(np.float32)
