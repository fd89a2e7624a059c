"""What `evaluate` prints, and its window, which here is on SDL's dummy driver."""

import json
import os
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pygame
import pytest

from lightning_rl import InputError, evaluate
from lightning_rl.cli import main
from tests.support.envs import Probe
from tests.support.runs import train


class Counting(Probe):
    """Each step's frame is redder than the last."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 1000}

    def __init__(self, render_mode=None):
        super().__init__(length=3)
        self.render_mode, self.red = render_mode, 0

    def reset(self, **options):
        self.red = 0
        return super().reset(**options)

    def pay(self, action):
        self.red += 10
        return 1.0

    def render(self):
        return np.full((10, 20, 3), [self.red, 0, 255], np.uint8)


def trained(env, **sections):
    return train(algorithm="a2c", env=env, total_steps=40, **sections).result.last_checkpoint


@pytest.fixture
def shown(monkeypatch):
    """The size and the middle pixel of each frame on the screen."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    frames, flip = [], pygame.display.flip

    def look():
        screen = pygame.display.get_surface()
        frames.append((screen.get_size(), screen.get_at(screen.get_rect().center)[:3]))
        flip()

    monkeypatch.setattr(pygame.display, "flip", look)
    return frames


def test_every_frame_of_every_episode_is_shown_also_after_a_video(shown):
    path = trained({"id": Counting})
    assert evaluate(path, episodes=2, render=True, video="a.gif") == evaluate(path, episodes=2)
    assert shown == 2 * [((400, 200), (red, 0, 255)) for red in (0, 10, 20, 30)]
    assert os.environ["SDL_VIDEODRIVER"] == "dummy"
    assert not pygame.display.get_init()


@pytest.mark.parametrize(
    ("env", "size"), [({"id": Counting}, (400, 200)), ("CartPole-v1", (600, 400))]
)
def test_closing_the_window_goes_on_to_the_score(shown, monkeypatch, capsys, env, size):
    path, look = trained(env), pygame.display.flip

    def close_at_the_second_frame():
        look()
        if len(shown) == 2:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", close_at_the_second_frame)
    assert main(["evaluate", "--checkpoint", path, "--render", "--episodes", "5"]) == 0
    assert [each for each, _ in shown] == [size, size]
    assert " over 5 " in capsys.readouterr().out


def test_a_window_that_cannot_be_seen_is_refused(monkeypatch):
    path = trained("CartPole-v1")
    with pytest.raises(InputError, match="give it a render_mode"):
        evaluate(path, env=gym.make("CartPole-v1"), render=True)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with pytest.raises(InputError, match="Probe cannot be shown in a window"):
        evaluate(trained({"id": Probe}), render=True)
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match=r"no display.*--video"):
        evaluate(path, render=True)


def test_operations_are_printed_for_a_spiking_network_or_on_request(capsys):
    def printed(path, *flags):
        assert main(["evaluate", "--checkpoint", path, "--episodes", "2", *flags]) == 0
        return capsys.readouterr().out

    dense = trained({"id": Counting})
    assert printed(dense) == (
        "Return 3 +- 0 over 2 greedy episodes of 3.0 steps on average (from 3 to 3).\n"
    )
    assert "dense_operations" in printed(dense, "--operations")
    assert json.loads(printed(dense, "--json"))["metrics"]["dense_operations"] > 0
    network = {"kind": "spiking", "spiking": {"memory": False}}
    assert "effective_accumulates" in printed(trained({"id": Counting}, network=network))
