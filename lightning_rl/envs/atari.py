"""Atari games, set up for the pixel pipeline."""

import dataclasses
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from lightning_rl.envs.adapters.conventions import layers
from lightning_rl.envs.config import PixelsConfig
from lightning_rl.errors import SettingError

# The pipeline skips frames and makes actions stick, so the emulator must do neither.
PLAIN_EMULATOR = {"frameskip": 1, "repeat_action_probability": 0.0}
FRAMES_IN_A_GAME = 108_000


def is_atari(source: Any) -> TypeGuard[EnvSpec]:
    return isinstance(source, EnvSpec) and str(source.entry_point).startswith("ale_py")


def is_game(env: gym.Env) -> bool:
    """Whether this is an Atari game, however it was built."""
    return any(kind.__module__.startswith("ale_py") for kind in type(env.unwrapped).__mro__)


def show_every_frame(env: gym.Env) -> None:
    """Stop the frame skipping of a game that a function has built. ale-py has no setter."""
    env.unwrapped._frameskip = 1  # type: ignore[attr-defined]


def standard_time_limit(env: gym.Env, pixels: PixelsConfig | None) -> int:
    """Thirty minutes of play, in the agent's steps."""
    own = env.unwrapped._frameskip  # type: ignore[attr-defined]
    return FRAMES_IN_A_GAME // (pixels.skip if pixels else int(np.min(own)))


def repeats_itself(env: gym.Env) -> bool:
    """Whether a game has no sticky actions, so that a greedy agent always plays one episode."""
    own = env.get_wrapper_attr("ale").getFloat("repeat_action_probability")
    return not (own or any(isinstance(x, gym.wrappers.StickyAction) for x in layers(env)))


class NoopStarts(gym.Wrapper):
    """Waits for 1 to 30 frames before each episode (Mnih et al., 2015)."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, 31)):
            observation, _, _, _, info = self.env.step(0)
        return observation, info


def atari_pixels(pixels: PixelsConfig, spec: EnvSpec, kwargs: dict[str, Any]) -> PixelsConfig:
    """`pixels`, with the game's own chance of a sticky action unless it names one."""
    if kwargs.get("frameskip", 1) != 1:
        raise SettingError(
            "env.kwargs.frameskip",
            "env.kwargs.frameskip and env.pixels would both skip frames; set env.pixels.skip alone",
        )
    if pixels.sticky is not None:
        return pixels
    own = {**spec.kwargs, **kwargs}.get("repeat_action_probability", 0.25)
    return dataclasses.replace(pixels, sticky=own)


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
