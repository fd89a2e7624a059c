import gymnasium as gym
import numpy as np
import pytest

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.errors import InputError
from lightning_rl.schema import parse


class Clock(gym.Env):
    """Shows the frame's number as its colour, in one reused array. Each frame's reward is 1."""

    metadata = {"render_fps": 60}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, 255, (40, 60, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, frames=1000, colour=(1, 1, 1)):
        self.frames, self.colour, self.actions = frames, np.array(colour), []
        self.screen = np.zeros((40, 60, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = 0
        return self.tick(), {}

    def step(self, action):
        self.actions.append(action)
        return self.tick(), 1.0, self.now > self.frames, False, {}

    def tick(self):
        self.now += 1
        self.screen[:] = self.colour * self.now % 256
        return self.screen


def make(id=Clock, pixels=None, **keys):
    return make_env(parse(EnvConfig, {"id": id, "pixels": pixels or {}, **keys}, "env"))


def test_stack_holds_every_fourth_frame_oldest_first():
    env = make()
    seen = [env.reset(seed=0)[0]] + [env.step(0)[0] for _ in range(4)]
    assert env.observation_space == gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    assert all(stack in env.observation_space for stack in seen)
    assert [stack[:, 0, 0].tolist() for stack in seen] == [
        [1, 1, 1, 1],
        [1, 1, 1, 5],
        [1, 1, 5, 9],
        [1, 5, 9, 13],
        [5, 9, 13, 17],
    ]
    assert env.metadata["render_fps"] == 15


def test_episode_that_ends_inside_a_skip_shows_its_last_frame_and_sums_the_rewards():
    env = make(kwargs={"frames": 5})
    for _ in range(2):
        env.reset(seed=0)
        assert env.step(0)[1:3] == (4, False)
        stack, *outcome, _, _ = env.step(0)
        assert (stack[:, 0, 0].tolist(), outcome) == ([1, 1, 5, 6], [1, True])


def test_grey_is_luma_and_colour_keeps_three_channels_a_frame():
    kwargs = {"colour": (200, 100, 0)}
    assert make(kwargs=kwargs).reset()[0][-1, 0, 0] == pytest.approx(0.299 * 200 + 58.7, abs=1)
    stack, _ = make(pixels={"grey": False, "stack": 2, "size": 10}, kwargs=kwargs).reset()
    assert stack.shape == (6, 10, 10)
    assert stack[:, 0, 0].tolist() == [200, 100, 0] * 2


def test_time_limit_counts_the_agents_steps():
    env = make(max_episode_steps=3)
    env.reset()
    assert [env.step(0)[3] for _ in range(3)] == [False, False, True]


def test_sticky_actions_repeat_the_last_frames_action_as_often_as_asked():
    env = make(pixels={"skip": 1, "sticky": 0.25, "size": 8})
    env.reset(seed=0)
    taken = env.unwrapped.actions
    for _ in range(900):
        env.step(1 - taken[-1] if taken else 0)
    assert np.mean(np.diff(taken) == 0) == pytest.approx(0.25, abs=0.05)


def test_env_without_an_image_is_refused_and_the_advice_works(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with pytest.raises(InputError, match=r"needs a grey or RGB image.*AddRenderObservation"):
        make("CartPole-v1")
    wrappers = ["gymnasium.wrappers.AddRenderObservation"]
    with make("CartPole-v1", wrappers=wrappers, kwargs={"render_mode": "rgb_array"}) as env:
        stack, _ = env.reset(seed=0)
    assert stack.shape == (4, 84, 84)
    assert stack.min() < stack.max() == 255


def test_second_frame_skip_in_a_wrapper_is_refused():
    with pytest.raises(InputError, match="MaxAndSkipObservation would both skip"):
        make(wrappers=["gymnasium.wrappers.MaxAndSkipObservation"])
