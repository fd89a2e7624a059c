"""Goal envs whose rewards can be worked out from an observation alone."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.support.envs import ACTION_SPACES


class Walk(gym.Env):
    """Moves 1 or 2 along a line towards a goal far away. `observation` is the fuel just burnt."""

    def __init__(self, actions="discrete", goal=50.0):
        names = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({x: spaces.Box(-np.inf, np.inf, (1,)) for x in names})
        self.action_space, self.goal, self.prize = ACTION_SPACES[actions], goal, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t, self.fuel = self.np_random.integers(5), 0, self.np_random.random()
        return self.observe(), {}

    def step(self, action):
        self.place, self.t = self.place + 1 + self.np_random.integers(2), self.t + 1
        self.fuel = float(np.ravel(action)[0]) / 16 + self.np_random.random()
        seen, info = self.observe(), {"fuel": self.fuel, "name": "walk", "is_success": self.t > 4}
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)
        return seen, float(reward), False, self.t == 5, info

    def observe(self):
        values = {"observation": self.fuel, "achieved_goal": self.place, "desired_goal": self.goal}
        return {name: np.float32([value]) for name, value in values.items()}

    def compute_reward(self, achieved, desired, info):
        return self.prize * (achieved == desired).all(-1) - self.cost(info)

    def cost(self, info):
        return 0.0


class FuelAsInBaselines(Walk):
    def cost(self, info):
        return info["fuel"]


class FuelAsInSB3(Walk):
    def cost(self, info):
        return info["fuel"] if isinstance(info, dict) else np.array([x["fuel"] for x in info])


class FuelOneByOne(Walk):
    """On a batch it gives the right shape, and the wrong numbers."""

    def compute_reward(self, achieved, desired, info):
        return self.prize * np.array_equal(achieved, desired) - info.get("fuel", 0)


def walks(num_envs):
    return gym.vector.SyncVectorEnv([Walk] * num_envs)
