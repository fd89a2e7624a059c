"""The pixel pipeline: skip, grey, resize and stack."""

import functools
from collections.abc import Sequence
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.attributes import layers
from lightning_rl.envs.config import PixelsConfig
from lightning_rl.envs.observed_space import pick_keys
from lightning_rl.envs.spaces import Path, leaves
from lightning_rl.errors import SettingError, require_extra

_SKIPPING_WRAPPERS = (gym.wrappers.AtariPreprocessing, gym.wrappers.MaxAndSkipObservation)


def add_pixel_pipeline(env: gym.Env, config: PixelsConfig, flickers: bool = False) -> gym.Env:
    """Wrap `env` to show bytes `[stack * channels, size, size]`, the oldest frame first.

    A game that `flickers` draws some objects only every other frame.
    """
    require_extra("atari", "cv2", "env.pixels")
    _check_skips_once(env)
    find_frames(env.observation_space, ())
    if config.sticky:
        env = gym.wrappers.StickyAction(env, config.sticky)
    env = SmallFrames(SkipFrames(env, config.skip, flickers), config.size, config.grey)
    env = gym.wrappers.FrameStackObservation(env, config.stack)
    return gym.wrappers.ReshapeObservation(env, config.shape)


def show_one_part(env: gym.Env, keys: Sequence[str]) -> gym.Env:
    """Wrap `env` to show only the frames that `env.observation_keys` picks, if it is set."""
    if not keys:
        return env
    path, space = find_frames(env.observation_space, keys)
    pick = functools.partial(functools.reduce, getitem, path)
    return gym.wrappers.TransformObservation(env, pick, space)


def find_frames(whole: gym.Space, keys: Sequence[str]) -> tuple[Path, gym.Space]:
    """Return where an observation has the frames for `env.pixels`, and their space."""
    picked = pick_keys(whole, keys)
    parts = list(leaves(picked))
    path, space = parts[0] if keys and len(parts) == 1 else ((), picked)
    shape = space.shape or ()
    if not (space.dtype == np.uint8 and len(shape) >= 2 and shape[2:] in ((), (1,), (3,))):
        raise SettingError(
            "env.pixels",
            f"env.pixels needs a grey or RGB image of bytes, [height, width, 3], not {space}; "
            "env.observation_keys picks one out of a Dict, and "
            "gymnasium.wrappers.AddRenderObservation in env.wrappers makes one",
        )
    return path, space


def stack_frames(frames: np.ndarray, config: PixelsConfig) -> np.ndarray:
    """Turn an episode's frames, one for each of the agent's steps, into what the pipeline shows."""
    small = np.array([_small_frame(frame, config.size, config.grey) for frame in frames])
    shown = np.arange(len(frames))[:, None] + np.arange(1 - config.stack, 1)
    return small[shown.clip(min=0)].reshape(len(frames), *config.shape)


def _check_skips_once(env: gym.Env) -> None:
    for layer in layers(env):
        if isinstance(layer, _SKIPPING_WRAPPERS):
            raise SettingError(
                "env.pixels",
                f"env.pixels and {type(layer).__name__} would both skip frames; drop one of them",
            )


class SkipFrames(gym.Wrapper):
    """Holds an action for `skip` frames and sums their rewards.

    Shows the last frame, or with `pool` the brighter of the last two. Gymnasium's wrappers for this
    show an older frame when an episode ends early, even one from the episode before.
    """

    def __init__(self, env: gym.Env, skip: int, pool: bool) -> None:
        super().__init__(env)
        self._skip, self._pool = skip, pool
        if env.metadata.get("render_fps"):  # keeps videos at the game's own speed
            self.metadata = {**env.metadata, "render_fps": env.metadata["render_fps"] / skip}

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        total: Any = 0.0
        frame: Any = None
        for _ in range(self._skip):
            before = frame
            frame, reward, terminated, truncated, info = self.env.step(action)
            total = total + reward
            if terminated or truncated:
                break
        if self._pool and before is not None:
            frame = np.maximum(before, frame)
        return frame, total, terminated, truncated, info


class SmallFrames(gym.ObservationWrapper):
    """Frames as `[channels, size, size]`.

    Gymnasium's grey-scale wrapper works in doubles, which is slower than the emulator itself.
    """

    def __init__(self, env: gym.Env, size: int, grey: bool) -> None:
        super().__init__(env)
        self._size, self._grey = size, grey
        self.observation_space = gym.spaces.Box(0, 255, (1 if grey else 3, size, size), np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return _small_frame(observation, self._size, self._grey)


def _small_frame(frame: np.ndarray, size: int, grey: bool) -> np.ndarray:
    import cv2

    if grey and frame.shape[2:] == (3,):
        frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    frame = cv2.resize(frame, (size, size), interpolation=cv2.INTER_AREA)
    if frame.ndim == 3:
        return frame.transpose(2, 0, 1)
    return np.broadcast_to(frame, (1 if grey else 3, size, size))
