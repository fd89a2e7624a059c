"""A small task with a cost, whose best policy under a limit is known."""

from typing import Any

import gymnasium as gym
import numpy as np


class Throttle(gym.Env):
    """The reward is the throttle, from 0 to 1, and `info["cost"]` is its square.

    The registered time limit is 10 steps. So under a limit `c` on an episode's cost, the best
    policy holds the throttle at `sqrt(c / 10)`, and its return is `sqrt(10 c)`.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (1,), np.float32)  # the last throttle
        self.action_space = gym.spaces.Box(0, 1, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        throttle = float(action[0])
        return np.array([throttle], np.float32), throttle, False, False, {"cost": throttle**2}
