"""Plain CartPoles, stepped as arrays but with the very episodes of single ones.

`env.vectorization=native` runs the same physics, but spends a step on each reset and cannot be
saved, so it cannot stand in for this.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from lightning_rl.envs import attributes
from lightning_rl.envs.adapters.single import group_step
from lightning_rl.envs.batched import Observed, Step
from lightning_rl.errors import InputError


class _AnyAction(gym.Space):
    def contains(self, x: Any) -> bool:
        return True


class ArrayCartPoles:
    """An `EnvGroup` on Gymnasium's array CartPole, whose own resets are switched off."""

    current: int | None = None

    def __init__(self, num_envs: int, max_episode_steps: int) -> None:
        self.num_envs = num_envs
        self._env: Any = CartPoleVectorEnv(num_envs, max_episode_steps)
        self._env.reset(seed=0)
        # Decoded actions are always members, and checking that costs a fifth of each step.
        self._env.action_space = _AnyAction()

    def reset(self, seeds: Mapping[int, int], steps: Sequence[int] = ()) -> Observed:
        env = self._env
        for index, seed in seeds.items():
            env.state[:, index] = np.random.default_rng(seed).uniform(env.low, env.high, 4)
            env.steps[index] = 0
        return self._observed()

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        env = self._env
        before = env.state
        _, reward, terminated, truncated, _ = env.step(actions)
        env.prev_done[:] = False
        if active is not None:
            env.state = np.where(active, env.state, before)
            env.steps -= ~active
            reward, terminated, truncated = reward * active, terminated & active, truncated & active
        return group_step(self._observed(), reward, terminated, truncated, active, {})

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        if name == "state" or callable(getattr(self._env, name, None)):
            raise InputError(f"these CartPoles share '{name}'; set env.vectorization=in_process")
        return attributes.call(self._env, name, *args, **kwargs) * self.num_envs

    def set_attr(self, name: str, value: Any) -> None:
        attributes.set_attr(self._env, name, value)

    def close(self) -> None:
        self._env.close()

    def _observed(self) -> Observed:
        return Observed(self._env.state.T.astype(np.float32, order="C"))
