"""ale-py's vector env, which emulates and preprocesses in C++ threads, as our pixel pipeline."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from lightning_rl.envs.atari import atari_pixels, is_atari
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.errors import SettingError
from lightning_rl.plugins import unshared

# The arguments that mean the same to a single game and to the vector env.
_SHARED = {"game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def vector_env_suits(config: EnvConfig) -> bool:
    """Whether the config is a game's pixels, with nothing that only single envs can do."""
    needs_single = config.wrappers or config.reward or config.kwargs.keys() - _SHARED
    return bool(config.pixels) and not needs_single and is_atari(find_env(config))


def vector_creator(config: EnvConfig, spec: EnvSpec) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The vector env's class and its arguments; unless told to, it does not clip rewards."""
    from ale_py.vector_env import AtariVectorEnv

    kwargs = {key: value for key, value in spec.kwargs.items() if key in _SHARED}
    kwargs |= {"reward_clipping": False, "autoreset_mode": AutoresetMode.SAME_STEP}
    kwargs |= {"num_threads": config.workers or 0}
    if isinstance(skip := spec.kwargs.get("frameskip"), int):
        kwargs["frameskip"] = skip
    if config.pixels:
        kwargs |= {"noop_max": 0, "use_fire_reset": False}
    kwargs |= unshared(config.kwargs)
    if config.pixels:
        pixels = atari_pixels(config.pixels, spec, config.kwargs)
        pipeline = {
            "maxpool": pixels.skip > 1,
            "grayscale": pixels.grey,
            "img_height": pixels.size,
            "img_width": pixels.size,
            "stack_num": pixels.stack,
            "autoreset_mode": AutoresetMode.SAME_STEP,
        }
        for key in pipeline.keys() & config.kwargs.keys():
            raise SettingError(f"env.kwargs.{key}", f"env.pixels sets env.kwargs.{key}; drop one")
        kwargs |= pipeline | {"frameskip": pixels.skip, "repeat_action_probability": pixels.sticky}
    if config.max_episode_steps:
        kwargs["max_num_frames_per_episode"] = config.max_episode_steps * kwargs.get("frameskip", 4)
    return AtariVectorEnv, kwargs


class StackedFrames(VectorWrapper):
    """Shows what the single pipeline shows: channels first, and a new episode's frame repeated.

    The vector env pads a new episode's stack with black frames instead.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        stack, height, width, *channels = env.single_observation_space.shape or ()
        self._shape = (stack * (channels[0] if channels else 1), height, width)
        self.single_observation_space = spaces.Box(0, 255, self._shape, np.uint8)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._ages = np.zeros(env.num_envs, np.int64)

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        frames, info = self.env.reset(**kwargs)
        self._ages[:] = 0
        return self._arrange(frames), info

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        frames, reward, terminated, truncated, info = self.env.step(actions)
        self._ages += 1
        if "final_obs" in info:
            info["final_obs"] = self._arrange(info["final_obs"])
        self._ages[terminated | truncated] = 0
        return self._arrange(frames), reward, terminated, truncated, info

    def _arrange(self, frames: np.ndarray) -> np.ndarray:
        newest = frames.shape[1] - 1
        for env in np.flatnonzero(self._ages < newest):
            first = newest - self._ages[env]
            frames[env, :first] = frames[env, first]
        if frames.ndim == 5:
            frames = frames.transpose(0, 1, 4, 2, 3)
        return frames.reshape(-1, *self._shape)
