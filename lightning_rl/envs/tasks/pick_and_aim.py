"""A small task with one discrete and one continuous action."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class PickAndAim(gym.Env):
    """Each step shows a `tool` and a `target` from -1 to 1, and the action must repeat both.

    The reward is `1 - |aim - target| / 2` with the right tool, and 0 with another. The registered
    time limit is 10 steps, so the best return is 10.
    """

    def __init__(self) -> None:
        position = spaces.Box(-1, 1, (1,), np.float32)
        self.observation_space = spaces.Dict(tool=spaces.Discrete(3), target=position)
        self.action_space = spaces.Dict(tool=spaces.Discrete(3), aim=position)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        return self._next_order(), {}

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        miss = abs(float(action["aim"][0]) - self._target)
        reward = 1 - miss / 2 if action["tool"] == self._tool else 0.0
        return self._next_order(), reward, False, False, {}

    def _next_order(self) -> dict[str, Any]:
        self._tool, self._target = int(self.np_random.integers(3)), self.np_random.uniform(-1, 1)
        return {"tool": self._tool, "target": np.array([self._target], np.float32)}
