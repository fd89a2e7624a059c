"""Super Mario Bros., from the gym-super-mario-bros package."""

import importlib
import sys
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from lightning_rl.errors import InputError, require_extra
from lightning_rl.schema import PositiveInt
from lightning_rl.schema.convert import convert

PACKAGE = "gym_super_mario_bros"
_BUTTONS = {"right": "RIGHT_ONLY", "simple": "SIMPLE_MOVEMENT", "complex": "COMPLEX_MOVEMENT"}


def register_mario(name: str) -> None:
    """Make the Mario ids known, or say what the env called `name` needs."""
    if sys.version_info < (3, 13):
        raise InputError(
            f"{name} needs Python 3.13 or later, and this is Python {sys.version.split()[0]}; "
            'in a clone of lightning_rl, run pip install ".[mario]" with Python 3.13'
        )
    require_extra("mario", PACKAGE, name)
    importlib.import_module(PACKAGE)


def make_mario(
    name: str,
    /,
    *,
    movement: str = "simple",
    patience: int | None = None,
    render_mode: str | None = None,
) -> gym.Env:
    """The level or game `name`, with one action for each button combination of `movement`."""
    from gym_super_mario_bros import actions
    from nes_py.wrappers import JoypadSpace

    movement = convert(Literal["right", "simple", "complex"], movement, "env.kwargs.movement")
    patience = convert(PositiveInt | None, patience, "env.kwargs.patience")
    game = gym.make(name, render_mode=render_mode).unwrapped  # its time limit is a placeholder
    return MarioProgress(JoypadSpace(game, getattr(actions, _BUTTONS[movement])), patience)


class MarioProgress(gym.Wrapper):
    """Reports how far Mario got, and truncates after `patience` frames of getting no further."""

    def __init__(self, env: gym.Env, patience: int | None) -> None:
        super().__init__(env)
        self._patience = patience

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed, options=options)
        self._furthest, self._frames_stuck = info["progress_max"], 0
        return screen, info

    def step(self, action: int) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        screen, reward, terminated, truncated, info = self.env.step(action)
        self._frames_stuck = self._frames_stuck + 1 if info["progress_max"] == self._furthest else 0
        self._furthest = info["progress_max"]
        # On every step, since a time limit further out may end the episode.
        info["episode_metrics"] = {"x_position": self._furthest, "flag": info["clear"]}
        return screen, reward, terminated, truncated or self._frames_stuck == self._patience, info
