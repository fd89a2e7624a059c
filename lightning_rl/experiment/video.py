"""Recording an agent on video."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.errors import InputError, SettingError
from lightning_rl.experiment.agent import Agent
from lightning_rl.files import check_output, replacing

_MOST_FRAMES = 10_000
_FASTEST_GIF = 50  # frames a second; viewers slow down anything faster


def record_video(agent: Agent, config: EnvConfig, path: Path, seed: int, greedy: bool) -> None:
    """Write one episode to `path`, a GIF or an MP4."""
    check_output(path, ".gif", ".mp4")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # frames need no screen and no sound card
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with _rendering_env(config) as env, replacing(path) as scratch:
        fps = env.metadata.get("render_fps") or 30
        frames = itertools.islice(_frames(agent, env, config, seed, greedy), _MOST_FRAMES)
        if path.suffix.lower() == ".gif":
            timing = {"duration": 1000 / min(fps, _FASTEST_GIF), "loop": 0}
            imageio.mimsave(scratch, list(frames), format="GIF", **timing)
        else:
            with imageio.get_writer(scratch, format="FFMPEG", fps=fps, macro_block_size=2) as video:
                for frame in frames:
                    video.append_data(frame)


def _rendering_env(config: EnvConfig) -> gym.Env:
    try:
        return make_env(config, render_mode="rgb_array")
    except SettingError as error:
        if "'render_mode'" not in error.message:
            raise
        raise InputError(
            f"{config.name} cannot be recorded on video: it takes no render_mode"
        ) from None


def _frames(
    agent: Agent, env: gym.Env, config: EnvConfig, seed: int, greedy: bool
) -> Iterator[np.ndarray]:
    observation, info = env.reset(seed=seed)
    agent.reset(seed)
    yield _frame(env, config)
    terminated = truncated = False
    while not (terminated or truncated):
        mask = info.get("action_mask") if config.use_action_mask else None
        action = agent.act(observation, action_mask=mask, greedy=greedy)
        observation, _, terminated, truncated, info = env.step(action)
        yield _frame(env, config)


def _frame(env: gym.Env, config: EnvConfig) -> np.ndarray:
    try:
        frame: object = env.render()
    except NotImplementedError:
        frame = None
    if not isinstance(frame, np.ndarray):
        raise InputError(
            f"{config.name} cannot be recorded on video: it does not render as 'rgb_array'"
        )
    return frame.copy()
