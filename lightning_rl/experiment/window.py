"""Showing an agent live, in a window."""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image, ImageSequence

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import InputError
from lightning_rl.experiment import video
from lightning_rl.experiment.agent import Agent

_SMALLEST_SIDE = 400  # pixels; smaller frames are enlarged


def check_can_show(env: object) -> None:
    """Refuse to go on if nothing could be seen. `env` is what the user gave `evaluate`, if any."""
    if isinstance(env, gym.Env) and env.render_mode is None:
        raise InputError("to show an env that you have built, give it a render_mode")
    variables = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    if sys.platform == "linux" and not any(map(os.environ.get, variables)):
        raise InputError(
            "there is no display for a window, as DISPLAY is not set; record the episode instead, "
            "with --video episode.gif"
        )


def show_episodes(
    agent: Agent, config: EnvConfig, interface: EnvInterface, seeds: Iterable[int], greedy: bool
) -> None:
    """Play an episode from each seed at the env's frame rate, or until the window is closed.

    An env that has the render mode `human` opens its own window. Any other's frames go to ours.
    """
    refusal = f"{config.name} cannot be shown in a window"
    if not interface.is_batched and _has_own_window(config):
        with video.rendering_env(config, "human", refusal) as env:
            _play_in_own_window(agent, env, config, seeds, greedy)
        return
    with video.camera(agent, config, interface, greedy, refusal) as camera:
        frames = (frame for seed in seeds for frame in camera.frames(seed))
        _show(((frame, camera.fps) for frame in frames), config.name)


def show_recordings(record: Callable[[int, Path], None], seeds: Iterable[int], title: str) -> None:
    """Show the episodes of an evaluator that can only `record` a GIF from each seed."""

    def frames(path: Path) -> Generator[tuple[np.ndarray, float], None, None]:
        for seed in seeds:
            record(seed, path)
            with Image.open(path) as gif:
                for image in ImageSequence.Iterator(gif):
                    yield np.asarray(image.convert("RGB")), 1000 / (image.info["duration"] or 100)

    with tempfile.TemporaryDirectory() as folder, closing(frames(Path(folder, "a.gif"))) as shown:
        _show(shown, title)


def _has_own_window(config: EnvConfig) -> bool:
    with make_env(config) as env:
        modes = (env.metadata or {}).get("render_modes") or ()
        mode = env.render_mode  # which an instance from the user keeps
    return "human" in modes and mode in (None, "human")


def _play_in_own_window(
    agent: Agent, env: gym.Env, config: EnvConfig, seeds: Iterable[int], greedy: bool
) -> None:
    for seed in seeds:
        for _ in video.play_episode(agent, env, config, seed, greedy):  # the env draws each step
            if _was_closed():
                return


def _show(frames: Iterable[tuple[np.ndarray, float]], title: str) -> None:
    """Draw each frame, and wait as long as its number of frames a second says."""
    import pygame

    clock, screen = pygame.time.Clock(), None
    try:
        for frame, fps in frames:
            rgb = np.asarray(Image.fromarray(frame.astype(np.uint8).squeeze()).convert("RGB"))
            image = pygame.surfarray.make_surface(rgb.swapaxes(0, 1))
            image = pygame.transform.scale_by(image, math.ceil(_SMALLEST_SIDE / max(rgb.shape)))
            if screen is None or screen.get_size() != image.get_size():
                screen = pygame.display.set_mode(image.get_size())
                pygame.display.set_caption(title)
            screen.blit(image, (0, 0))
            pygame.display.flip()
            if _was_closed():
                return
            clock.tick(fps)
    except pygame.error as error:
        raise InputError(f"cannot open a window: {error}; record with --video instead") from None
    finally:
        pygame.display.quit()


def _was_closed() -> bool:
    """Whether the user has closed a pygame window. Gymnasium's own envs ignore that."""
    pygame = sys.modules.get("pygame")
    return bool(pygame and pygame.display.get_init() and pygame.event.get(pygame.QUIT))
