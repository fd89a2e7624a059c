"""N-chain, from Osband et al., "Deep Exploration via Bootstrapped DQN" (NeurIPS 2016)."""

from typing import Annotated, Any

import gymnasium as gym
import numpy as np

from lightning_rl.schema import Range
from lightning_rl.schema.convert import convert


class NChain(gym.Env):
    """A row of `size` states, entered at the second. Action 0 moves left and action 1 right.

    Pushing against the right end gives a reward of 1, and against the left end 0.001. Episodes are
    truncated after `size + 8` steps, so the best return is 10. The observation is a thermometer:
    ones up to and including the current state.
    """

    def __init__(self, size: int = 25) -> None:
        self.size = convert(Annotated[int, Range(ge=3)], size, "env.kwargs.size")
        self.observation_space = gym.spaces.Box(0, 1, (self.size,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = 1, 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        end, prize, move = (self.size - 1, 1.0, 1) if action == 1 else (0, 0.001, -1)
        reward = 0.0
        if self._state == end:
            reward = prize
        else:
            self._state += move
        self._steps += 1
        return self._observe(), reward, False, self._steps >= self.size + 8, {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self.size, np.float32)
        observation[: self._state + 1] = 1
        return observation
