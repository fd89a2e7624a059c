"""Atari games: single ones set up for the pixel pipeline, and ale-py's vector env made to match."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from lightning_rl.envs.attributes import layers
from lightning_rl.envs.config import EnvConfig, PixelsConfig
from lightning_rl.errors import SettingError
from lightning_rl.plugins import copy_arguments

# The pipeline skips frames and makes actions stick, so the emulator must do neither.
PLAIN_EMULATOR = {"frameskip": 1, "repeat_action_probability": 0.0}
FRAMES_IN_A_GAME = 108_000
# The arguments that mean the same to a single game and to the vector env.
_SHARED_KWARGS = {
    "game",
    "repeat_action_probability",
    "full_action_space",
    "max_num_frames_per_episode",
}


def is_atari(source: object) -> TypeGuard[EnvSpec]:
    """Whether what `find_env` returned is the spec of an Atari game."""
    return isinstance(source, EnvSpec) and str(source.entry_point).startswith("ale_py")


def is_atari_env(env: gym.Env) -> bool:
    """Whether this is an Atari game, however it was built."""
    return any(kind.__module__.startswith("ale_py") for kind in type(env.unwrapped).__mro__)


def disable_frame_skip(env: gym.Env) -> None:
    """Stop the frame skipping of a game that a function has built. ale-py has no setter."""
    env.unwrapped._frameskip = 1  # type: ignore[attr-defined]


def standard_time_limit(env: gym.Env, pixels: PixelsConfig | None) -> int:
    """Thirty minutes of play, in the agent's steps."""
    frameskip = env.unwrapped._frameskip  # type: ignore[attr-defined]
    return FRAMES_IN_A_GAME // (pixels.skip if pixels else int(np.min(frameskip)))


def is_deterministic(env: gym.Env) -> bool:
    """Whether a game has no sticky actions, so that a greedy agent always plays one episode."""
    sticky = env.get_wrapper_attr("ale").getFloat("repeat_action_probability")
    return not (sticky or any(isinstance(x, gym.wrappers.StickyAction) for x in layers(env)))


class NoopStarts(gym.Wrapper):
    """Waits for 1 to 30 frames before each episode (Mnih et al., 2015)."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, 31)):
            observation, _, _, _, info = self.env.step(0)
        return observation, info


def atari_pixels(pixels: PixelsConfig, spec: EnvSpec, kwargs: dict[str, Any]) -> PixelsConfig:
    """Return `pixels`, with the game's own probability of a sticky action if it sets none."""
    if kwargs.get("frameskip", 1) != 1:
        raise SettingError(
            "env.kwargs.frameskip",
            "env.kwargs.frameskip and env.pixels would both skip frames; set env.pixels.skip alone",
        )
    if pixels.sticky is not None:
        return pixels
    sticky = {**spec.kwargs, **kwargs}.get("repeat_action_probability", 0.25)
    return dataclasses.replace(pixels, sticky=sticky)


class QuickReseed(gym.Wrapper):
    """Seeds a game that draws no random numbers of its own, without reloading its ROM.

    The emulator reloads the ROM for each seed, which takes as long as a thousand frames. Going back
    to a snapshot taken just after loading leads to the same state.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.metadata = {**env.metadata, "render_fps": 60}
        self._ale = env.get_wrapper_attr("ale")
        self._loaded = self._ale.cloneState(include_rng=True)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self._ale.restoreState(self._loaded)
            self.np_random = np.random.default_rng(seed)
        return self.env.reset(options=options)


def can_use_vector_env(config: EnvConfig, source: object) -> bool:
    """Whether the config asks for a game's pixels, and for nothing that needs single envs."""
    needs_single = config.wrappers or config.reward or config.kwargs.keys() - _SHARED_KWARGS
    return bool(config.pixels) and not needs_single and is_atari(source)


def vector_creator(config: EnvConfig, spec: EnvSpec) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return the class of ale-py's vector env, and the arguments that match our pipeline."""
    from ale_py.vector_env import AtariVectorEnv

    kwargs = {key: value for key, value in spec.kwargs.items() if key in _SHARED_KWARGS}
    kwargs |= {"reward_clipping": False, "autoreset_mode": AutoresetMode.SAME_STEP}
    kwargs |= {"num_threads": config.workers or 0}
    if isinstance(spec.kwargs.get("frameskip"), int):
        kwargs["frameskip"] = spec.kwargs["frameskip"]
    if config.pixels:
        kwargs |= {"noop_max": 0, "use_fire_reset": False}
    kwargs |= copy_arguments(config.kwargs)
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
        self.single_observation_space = gym.spaces.Box(0, 255, self._shape, np.uint8)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._episode_steps = np.zeros(env.num_envs, np.int64)

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        frames, info = self.env.reset(**kwargs)
        self._episode_steps[:] = 0
        return self._arrange(frames), info

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        frames, reward, terminated, truncated, info = self.env.step(actions)
        self._episode_steps += 1
        if "final_obs" in info:
            info["final_obs"] = self._arrange(info["final_obs"])
        self._episode_steps[terminated | truncated] = 0
        return self._arrange(frames), reward, terminated, truncated, info

    def _arrange(self, frames: np.ndarray) -> np.ndarray:
        newest = frames.shape[1] - 1
        for env in np.flatnonzero(self._episode_steps < newest):
            first = newest - self._episode_steps[env]
            frames[env, :first] = frames[env, first]
        if frames.ndim == 5:
            frames = frames.transpose(0, 1, 4, 2, 3)
        return frames.reshape(-1, *self._shape)
