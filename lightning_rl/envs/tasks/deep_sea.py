"""Deep Sea, from Osband et al., "Behaviour Suite for Reinforcement Learning" (ICLR 2020)."""

from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.schema import NonNegative, NonNegativeInt, PositiveInt
from lightning_rl.schema.convert import convert


class DeepSea(gym.Env):
    """A dive from the top left of a `size` x `size` grid, one row down and one column aside a step.

    Going right costs `cost / size`, and going right in the last column finds a treasure of 1. Only
    `size` rights in a row get there, for a return of `1 - cost`. Which action means right is a coin
    toss for each cell, fixed by `mapping_seed` and the same in every episode.

    The observation is the flattened grid with a one at the diver, and all zeros once the dive ends.
    """

    def __init__(self, size: int = 10, mapping_seed: int = 0, cost: float = 0.01) -> None:
        self._cost = convert(NonNegative, cost, "env.kwargs.cost")
        self.size = convert(PositiveInt, size, "env.kwargs.size")
        coins = np.random.default_rng(
            convert(NonNegativeInt, mapping_seed, "env.kwargs.mapping_seed")
        )
        self._right = coins.integers(2, size=(self.size, self.size)).tolist()
        self.observation_space = gym.spaces.Box(0, 1, (self.size**2,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        right = int(action) == self._right[self._row][self._column]
        treasure = int(right and self._column == self.size - 1)
        reward = treasure - self._cost / self.size * right
        self._column = min(self._column + 1, self.size - 1) if right else max(self._column - 1, 0)
        self._row += 1
        ended = self._row == self.size
        info = {"episode_metrics": {"treasure": treasure}} if ended else {}
        return self._observe(), reward, ended, False, info

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self.size**2, np.float32)
        if self._row < self.size:
            observation[self._row * self.size + self._column] = 1
        return observation
