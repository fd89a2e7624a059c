"""The frames of an agent's episodes, and recording them on video."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import torch

from lightning_rl.data.collector import Collector
from lightning_rl.envs.adapters.building import build_vector_env
from lightning_rl.envs.adapters.pettingzoo import TurnBasedGame
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.atari import is_atari
from lightning_rl.envs.attributes import attribute
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env, make_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import InputError
from lightning_rl.experiment.agent import Agent, TeamAgent
from lightning_rl.files import VIDEO_SUFFIXES, atomic_write, check_output

_MOST_FRAMES = 10_000
_FASTEST_GIF = 50  # frames a second; viewers slow down anything faster


class Camera(NamedTuple):
    """The frames of the episode that starts from a seed, and how many to show in a second."""

    frames: Callable[[int], Iterator[np.ndarray]]
    fps: float


def record_video(
    agent: Agent, config: EnvConfig, interface: EnvInterface, path: Path, seed: int, greedy: bool
) -> None:
    """Write one episode to `path`, a GIF or an MP4."""
    check_output(path, *VIDEO_SUFFIXES)
    refusal = f"{config.name} cannot be recorded on video"
    with _offscreen(), camera(agent, config, interface, greedy, refusal, seed) as own:
        _write(own.frames(seed), own.fps, path)


@contextmanager
def camera(
    agent: Agent,
    config: EnvConfig,
    interface: EnvInterface,
    greedy: bool,
    refusal: str,
    build_seed: int = 0,
) -> Iterator[Camera]:
    """Open an env that renders frames. If it cannot, the error starts with `refusal`."""

    def fps(env: Any) -> float:
        return (attribute(env, "metadata") or {}).get("render_fps") or 30

    # ale-py's vector env cannot draw, and under `env.pixels` a single game shows the same.
    if interface.is_batched and not (config.pixels and is_atari(find_env(config))):
        device = agent.policy.device
        built = build_vector_env(
            config, 1, device, build_seed, borrow=True, render_mode="rgb_array"
        )
        with closing(VectorEnvs(built, config, with_critic=False, warns=False)) as envs:

            def vector_frames(seed: int) -> Iterator[np.ndarray]:
                for _ in _play_first_env(agent, envs, config, seed, greedy):
                    yield _frame(envs.env, refusal)

            yield Camera(vector_frames, fps(envs.env))
    else:
        with rendering_env(config, "rgb_array", refusal) as env:

            def frames(seed: int) -> Iterator[np.ndarray]:
                for _ in play_episode(agent, env, config, seed, greedy):
                    yield _frame(env, refusal)

            yield Camera(frames, fps(env))


@contextmanager
def _offscreen() -> Iterator[None]:
    """Frames need no screen and no sound card. A window that is opened later does."""
    drivers = {"SDL_AUDIODRIVER": os.environ.get("SDL_AUDIODRIVER", "dummy")}
    # Some envs draw nothing under the driver `dummy`. pygame for Windows has no `offscreen`, and
    # the system's own driver serves there.
    if sys.platform == "linux" and os.environ.get("SDL_VIDEODRIVER", "dummy") == "dummy":
        drivers["SDL_VIDEODRIVER"] = "offscreen"
    before = {name: os.environ[name] for name in drivers if name in os.environ}
    os.environ.update(drivers)
    try:
        yield
    finally:
        for name in drivers:
            os.environ.pop(name, None)
        os.environ.update(before)
        display = sys.modules.get("pygame.display")
        if display and display.get_init() and display.get_driver() == "offscreen":
            display.quit()  # the env has left it open


def _write(frames: Iterator[np.ndarray], fps: float, path: Path) -> None:
    frames = itertools.islice(frames, _MOST_FRAMES)
    with atomic_write(path) as scratch:
        if path.suffix.lower() == ".gif":
            timing = {"duration": 1000 / min(fps, _FASTEST_GIF), "loop": 0}
            imageio.mimsave(scratch, list(frames), format="GIF", **timing)
        else:
            with imageio.get_writer(scratch, format="FFMPEG", fps=fps, macro_block_size=2) as video:
                for frame in frames:
                    video.append_data(frame)


def rendering_env(config: EnvConfig, mode: str, refusal: str) -> gym.Env:
    """Build the env in this render mode, or raise an error that starts with `refusal`."""
    try:
        return make_env(config, render_mode=mode)
    except Exception as error:  # the same env has just been built with no render mode
        cause = str(error) or type(error).__name__
        raise InputError(f"{refusal}: it does not take render_mode='{mode}' ({cause})") from None


def play_episode(
    agent: Agent, env: gym.Env, config: EnvConfig, seed: int, greedy: bool
) -> Iterator[None]:
    """Play one episode, and pause after its reset and after each step."""
    observation, info = env.reset(seed=seed)
    if isinstance(env.unwrapped, TurnBasedGame):
        yield from _play_game(TeamAgent(agent.policy), env, config, seed, greedy)
        return
    agent.reset(seed)
    yield
    terminated = truncated = False
    while not (terminated or truncated):
        mask = info.get("action_mask") if config.use_action_mask else None
        action = agent.act(observation, action_mask=mask, greedy=greedy)
        observation, _, terminated, truncated, info = env.step(action)
        yield


def _play_game(
    agent: TeamAgent, env: Any, config: EnvConfig, seed: int, greedy: bool
) -> Iterator[None]:
    """The agent takes every seat, with a hidden state for each, until one is at the time limit."""
    agent.reset(seed)
    yield
    moves: Counter[str] = Counter()
    while turn := env.unwrapped.current_turn():
        name, observation, mask = turn
        player = str(name)
        if moves[player] == config.max_episode_steps:
            return
        moves[player] += 1
        masks = {player: mask} if config.use_action_mask else None
        env.step(agent.act({player: observation}, action_mask=masks, greedy=greedy))
        yield


def _play_first_env(
    agent: Agent, envs: VectorEnvs, config: EnvConfig, seed: int, greedy: bool
) -> Iterator[None]:
    """As `play_episode`, but not after the last step, whose state a reset may have replaced."""
    generator = None if greedy else torch.Generator(agent.policy.device).manual_seed(seed)
    indices = range(envs.num_envs)
    collector = Collector(
        envs, agent.policy, seed=seed, indices=indices, name=config.name, generator=generator
    )
    yield
    for transition in collector.play_episodes(range(config.max_episode_steps or _MOST_FRAMES), 1):
        if transition.step.done is None or not transition.step.done[0]:
            yield


def _frame(env: Any, refusal: str) -> np.ndarray:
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
        raise InputError(f"{refusal}: it does not render as 'rgb_array'")
    return frame.copy()
