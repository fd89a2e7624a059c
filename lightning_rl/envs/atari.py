"""Atari games, set up for the pixel pipeline."""

import dataclasses
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from lightning_rl.envs.config import PixelsConfig
from lightning_rl.errors import SettingError

# The pipeline skips frames and makes actions stick, so the emulator must do neither.
PLAIN_EMULATOR = {"frameskip": 1, "repeat_action_probability": 0.0}


def is_atari(source: Any) -> TypeGuard[EnvSpec]:
    return isinstance(source, EnvSpec) and str(source.entry_point).startswith("ale_py")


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
