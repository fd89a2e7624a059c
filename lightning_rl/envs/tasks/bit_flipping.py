"""Bit flipping, from Andrychowicz et al., "Hindsight Experience Replay" (NeurIPS 2017)."""

from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.schema import PositiveInt
from lightning_rl.schema.convert import convert

Observation = dict[str, np.ndarray]


class BitFlipping(gym.Env):
    """Turn one random string of `bits` into another, in `bits` steps; action i flips bit i.

    The reward is -1 a step, and 0 for the step that reaches the goal and ends the episode.
    """

    def __init__(self, bits: int = 15) -> None:
        self.bits = convert(PositiveInt, bits, "env.kwargs.bits")
        names = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict(
            {x: gym.spaces.MultiBinary(self.bits) for x in names}
        )
        self.action_space = gym.spaces.Discrete(self.bits)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        while np.array_equal(self._state, self._goal):
            self._goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._steps += 1
        reward = float(self.compute_reward(self._state, self._goal, {}))
        success = reward == 0
        return self._observe(), reward, success, self._steps >= self.bits, {"is_success": success}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return (achieved == desired).all(-1)

    def _observe(self) -> Observation:
        state, goal = self._state.copy(), self._goal.copy()
        return {"observation": state, "achieved_goal": state, "desired_goal": goal}
