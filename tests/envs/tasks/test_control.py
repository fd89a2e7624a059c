"""The drone landing task, and CartPole with a time step."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from lightning_rl import InputError
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env

DRONE, CARTPOLE = "lightning_rl/DroneLanding-v0", "lightning_rl/TimedCartPole-v0"


def make(name, render_mode=None, max_episode_steps=None, **kwargs):
    config = EnvConfig(id=name, kwargs=kwargs, max_episode_steps=max_episode_steps)
    return make_env(config, render_mode)


def fly(controller, **kwargs):
    """The return, the length, and whether the landing was soft."""
    env, rewards = make(DRONE, **kwargs), []
    observation, _ = env.reset(seed=0)
    while True:
        observation, reward, terminated, truncated, info = env.step(controller(*observation))
        assert env.observation_space.contains(observation)
        rewards.append(reward)
        if terminated or truncated:
            return sum(rewards), len(rewards), info["episode_metrics"]["soft_landing"]


def descend(last_speed):
    def controller(height, velocity):
        wanted = -last_speed - 2 * (height - 0.1)
        return int(np.clip(5 + round(10 * (wanted - velocity)), 0, 9))

    return controller


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        (CARTPOLE, {"dt": 0.05}),
        (DRONE, {}),
        (DRONE, {"observe_velocity": "critic"}),
        (DRONE, {"continuous": True, "observe_velocity": False, "start_height": [1, 2]}),
    ],
)
def test_the_task_passes_the_checker_and_its_picture_moves(name, kwargs, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    env = make(name, "rgb_array", **kwargs)
    check_env(env.unwrapped)
    env.reset(seed=0)
    first = env.render()
    for _ in range(4):
        env.step(np.float32([-15]) if kwargs.get("continuous") else 0)
    assert (env.render() != first).any()


def test_the_time_step_reaches_the_physics_and_the_cap_ends_the_episode():
    env = make(CARTPOLE, dt=0.001, max_episode_steps=7)
    env.reset(seed=0)
    env.unwrapped.state = np.array([0, 2.0, 0, 0])
    assert env.step(0)[0][0] == pytest.approx(2.0 * 0.001)
    assert [env.step(step % 2)[3] for step in range(6)] == [False] * 5 + [True]


def test_the_default_time_step_is_cartpole_v1():
    ours, theirs = make(CARTPOLE), gym.make("CartPole-v1")
    ours.reset(seed=3), theirs.reset(seed=3)
    assert np.array_equal(ours.step(1)[0], theirs.step(1)[0])
    assert ours.spec.max_episode_steps == 500


@pytest.mark.parametrize(("continuous", "actions"), [(False, [0, 9]), (True, [[-99], [12]])])
def test_the_motors_lag_and_forget_at_a_reset(continuous, actions):
    env = make(DRONE, dt=0.1, continuous=continuous)
    for _ in range(2):
        assert env.reset(seed=0)[0].tolist() == [2, 0]
        observation, reward, *_ = env.step(actions[0])
        assert observation == pytest.approx([2 - 0.105, -1.05])  # 0.7 * -15 for 0.1 s
        assert reward == pytest.approx(-(1.895 + 1.05) * 0.1)
        assert env.step(actions[1])[0][1] == pytest.approx(-1.05 + 0.1 * (0.7 * 12 - 0.3 * 15))


@pytest.mark.parametrize("graded", [False, True])
def test_a_soft_landing_is_the_best_outcome(graded):
    soft = fly(descend(0.04), graded_landings=graded)
    hard, hover, away, fall = others = [
        fly(controller, graded_landings=graded)
        for controller in (descend(0.2), lambda *_: 5, lambda *_: 9, lambda *_: 0)
    ]
    assert soft[2]
    assert not any(other[2] for other in others)
    assert 95 < soft[0] < 100
    assert hover[:2] == (pytest.approx(-2 * 10), 1000)
    assert max(away[0], fall[0]) < -100
    assert hard[0] - soft[0] == pytest.approx((50 * 0.8 if graded else -100) - 100, abs=4)


def test_the_log_scale_changes_only_what_is_shown():
    plain, logged = make(DRONE, dt=0.1), make(DRONE, dt=0.1, log_scale=True)
    plain.reset(seed=0), logged.reset(seed=0)
    (observation, *rest), (shown, *same) = plain.step(0), logged.step(0)
    assert np.sinh(shown + np.array([3, 0])) * [0.01, 0.1] + [0.1, 0] == pytest.approx(observation)
    assert rest == same


def test_a_truncated_episode_counts_as_no_soft_landing():
    assert fly(descend(0.04), max_episode_steps=5)[1:] == (5, False)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        (CARTPOLE, {"dt": 0}),
        (DRONE, {"dt": "fast"}),
        (DRONE, {"continuous": "yes please"}),
        (DRONE, {"start_height": 3}),
        (DRONE, {"start_height": [2, 1]}),
    ],
)
def test_a_bad_argument_is_refused_by_name(name, kwargs):
    with pytest.raises(InputError, match=f"env.kwargs.{next(iter(kwargs))}"):
        make(name, **kwargs)
