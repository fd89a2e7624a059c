"""Wrappers that config keys switch on, or that presets name."""

import signal
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from lightning_rl.envs.actions import Bounds, with_bounds
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError, RunError, SettingError


def with_episode_metrics(info: dict[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `info` with more episode metrics. Those that it already has are kept."""
    return {**info, "episode_metrics": {**metrics, **info.get("episode_metrics", {})}}


def noisy_space(space: gym.Space) -> gym.spaces.Box:
    """The space of observations with noise added."""
    if not (isinstance(space, gym.spaces.Box) and space.low.dtype.kind == "f"):
        raise InputError(f"observation_noise needs a Box of floats, not {space}")
    return gym.spaces.Box(-np.inf, np.inf, space.shape, ObservationCodec(space).dtype)


class ObservationNoise(gym.ObservationWrapper):
    """Adds N(0, `sigma`^2) to each component, from a random stream of its own."""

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
        return self._generator.normal(observation, self._sigma).astype(self.observation_space.dtype)


class BoundedActions(gym.Wrapper):
    """Declares `env.action_bounds`. An agent keeps to its space, so no action needs changing."""

    def __init__(self, env: gym.Env, bounds: Bounds) -> None:
        super().__init__(env)
        self.action_space = with_bounds(env.action_space, bounds)


class KeepComponents(gym.ObservationWrapper):
    """Shows only the given `indices` of a vector, which makes a task partly observed.

    Args:
        env: An env whose observation space is a `Box` with one axis.
        indices: The components to keep, in the order in which to show them.
    """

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


class _Timeout(BaseException):
    """Not an `Exception`, which an env that retries for ever would catch."""


def timeout_error(what: str, seconds: float) -> RunError:
    return RunError(f"{what} took longer than env.step_timeout={seconds:g} seconds")


def call_with_timeout(
    seconds: float | None, name: str, method: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Call a method of the env `name`. Native code is interrupted only if it handles signals."""
    if seconds is None or sys.platform == "win32":  # which has no timer signal
        return method(*args, **kwargs)
    if threading.current_thread() is not threading.main_thread():
        raise SettingError("env.step_timeout", "env.step_timeout works only in the main thread")
    handler = signal.signal(signal.SIGALRM, _interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return method(*args, **kwargs)
    except _Timeout:
        raise timeout_error(f"{name}: {method.__name__}()", seconds) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _interrupt(number: int, frame: Any) -> NoReturn:
    raise _Timeout


class StepTimeout(gym.Wrapper):
    """Raises `RunError` when a step or a reset takes longer than `env.step_timeout`."""

    def __init__(self, env: gym.Env, seconds: float, name: str) -> None:
        super().__init__(env)
        self._limit = seconds, name

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return call_with_timeout(*self._limit, self.env.reset, **kwargs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return call_with_timeout(*self._limit, self.env.step, action)
