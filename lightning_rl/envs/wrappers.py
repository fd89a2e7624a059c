"""Wrappers that config keys switch on, or that presets name."""

from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError


def noisy_space(space: gym.Space) -> gym.spaces.Box:
    """The space of observations with noise added."""
    if not (isinstance(space, gym.spaces.Box) and space.low.dtype.kind == "f"):
        raise InputError(f"observation_noise needs a Box of floats, not {space}")
    return gym.spaces.Box(-np.inf, np.inf, space.shape, np.float32)


class ObservationNoise(gym.ObservationWrapper):
    """Adds N(0, `sigma`^2) to each component, from a stream apart from the env's own."""

    def __init__(self, env: gym.Env, sigma: float) -> None:
        super().__init__(env)
        self.observation_space = noisy_space(env.observation_space)
        self._sigma = sigma
        self._generator = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self._generator = np.random.default_rng(derive_seed(seed, "observation noise"))
        return super().reset(seed=seed, options=options)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return self._generator.normal(observation, self._sigma).astype(np.float32)


class KeepComponents(gym.ObservationWrapper):
    """Shows only the given `indices` of a vector, which makes a task partly observed."""

    def __init__(self, env: gym.Env, indices: list[int]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not (isinstance(space, gym.spaces.Box) and len(space.shape) == 1):
            raise InputError(f"KeepComponents needs a Box with one axis, not {space}")
        size = space.shape[0]
        kept = self._kept = np.ravel(indices)
        if kept.dtype.kind != "i" or not np.isin(kept, range(size)).all():
            raise InputError(f"KeepComponents needs indices from 0 to {size - 1}, not {indices}")
        self.observation_space = gym.spaces.Box(
            space.low[kept], space.high[kept], dtype=space.low.dtype.type
        )

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.asarray(observation)[self._kept]
