"""Recording an agent on video."""

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import torch

from lightning_rl.data.collector import Collector
from lightning_rl.envs.adapters.building import build_vector_env
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.atari import is_atari
from lightning_rl.envs.attributes import attribute
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env, make_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import InputError
from lightning_rl.experiment.agent import Agent
from lightning_rl.files import VIDEO_SUFFIXES, atomic_write, check_output

_MOST_FRAMES = 10_000
_FASTEST_GIF = 50  # frames a second; viewers slow down anything faster


def record_video(
    agent: Agent, config: EnvConfig, interface: EnvInterface, path: Path, seed: int, greedy: bool
) -> None:
    """Write one episode to `path`, a GIF or an MP4."""
    check_output(path, *VIDEO_SUFFIXES)
    # Frames need no screen and no sound card. Some envs draw nothing under the driver `dummy`.
    # pygame for Windows has no `offscreen`, and the system's own driver serves there.
    if sys.platform == "linux" and os.environ.get("SDL_VIDEODRIVER", "dummy") == "dummy":
        os.environ["SDL_VIDEODRIVER"] = "offscreen"
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    # ale-py's vector env cannot draw, and under `env.pixels` a single game shows the same.
    if interface.is_batched and not (config.pixels and is_atari(find_env(config))):
        device = agent.policy.device
        built = build_vector_env(config, 1, device, seed, borrow=True, render_mode="rgb_array")
        with closing(VectorEnvs(built, config, with_critic=False, warns=False)) as envs:
            _write(_vector_frames(agent, envs, config, seed, greedy), envs.env, path)
    else:
        with _rendering_env(config) as env:
            _write(_frames(agent, env, config, seed, greedy), env, path)


def _write(frames: Iterator[np.ndarray], env: Any, path: Path) -> None:
    fps = (attribute(env, "metadata") or {}).get("render_fps") or 30
    frames = itertools.islice(frames, _MOST_FRAMES)
    with atomic_write(path) as scratch:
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
    except Exception as error:  # the same env has just been built with no render mode
        cause = str(error) or type(error).__name__
        raise InputError(
            f"{config.name} cannot be recorded on video: it does not take "
            f"render_mode='rgb_array' ({cause})"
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


def _vector_frames(
    agent: Agent, envs: VectorEnvs, config: EnvConfig, seed: int, greedy: bool
) -> Iterator[np.ndarray]:
    """The first env's episode, without its last frame, which a reset may already have replaced."""
    generator = None if greedy else torch.Generator(agent.policy.device).manual_seed(seed)
    indices = range(envs.num_envs)
    collector = Collector(
        envs, agent.policy, seed=seed, indices=indices, name=config.name, generator=generator
    )
    yield _frame(envs.env, config)
    for transition in collector.play_episodes(range(config.max_episode_steps or _MOST_FRAMES), 1):
        if transition.step.done is None or not transition.step.done[0]:
            yield _frame(envs.env, config)


def _frame(env: Any, config: EnvConfig) -> np.ndarray:
    """A vector env may draw one picture, or one for each of its members."""
    try:
        frame = env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        frame = None
    if (isinstance(frame, list | tuple) and frame) or getattr(frame, "ndim", 0) == 4:
        frame = frame[0]  # type: ignore[index]
    if isinstance(frame, torch.Tensor):
        frame = frame.numpy(force=True)
    if not (isinstance(frame, np.ndarray) and frame.ndim in (2, 3)):
        raise InputError(
            f"{config.name} cannot be recorded on video: it does not render as 'rgb_array'"
        )
    return frame.copy()
