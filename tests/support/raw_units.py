"""Envs in units that networks do not like."""

import gymnasium as gym
import numpy as np


class Rescaled(gym.Wrapper):
    """Shows `scale * (observation + shift)`, and pays `reward_scale * (reward + reward_shift)`."""

    def __init__(self, env, scale=1.0, shift=0.0, reward_scale=1.0, reward_shift=0.0):
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        self.show = lambda x: np.float32(scale * (np.float64(x) + shift))
        self.pay = lambda reward: reward_scale * (float(reward) + reward_shift)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self.show(observation), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return self.show(observation), self.pay(reward), *rest


def rescaled(**units):
    """The `wrappers` of an env section."""
    return [{"class_path": f"{__name__}:Rescaled", "init_args": units}]
