"""The env that is scored is the one that was meant, and the one that is filmed."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
import pytorch_lightning as pl
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit, TransformReward

import lightning_rl
from lightning_rl import InputError, evaluate
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from tests.support.datasets import write_with_minari
from tests.support.runs import differing, train


class Steady(gym.Env):
    """Gives a reward of 1 at every step, for ever."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


class Repeat(gym.Wrapper):
    def __init__(self, env, times=1):
        super().__init__(env)
        self.times = times

    def step(self, action):
        total = 0.0
        for _ in range(self.times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class RecordedRepeat(Repeat, gym.utils.RecordConstructorArgs):
    def __init__(self, env, times=1):
        gym.utils.RecordConstructorArgs.__init__(self, times=times)
        super().__init__(env, times)


class Double(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Bonus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1


def doubled(env):
    return Double(env)


def tripled(env):
    return TransformReward(env, lambda reward: 3 * reward)


def limited():
    return TimeLimit(Steady(), 4)


def fit(*wrappers, **keys):
    env = {"id": Steady, "max_episode_steps": 4, "wrappers": list(wrappers)} | keys
    return train(algorithm="a2c", env=env, total_steps=40).agent


@pytest.mark.parametrize(
    ("wrappers", "make", "expected"),
    [
        ([doubled], Steady, 8),
        ([doubled], lambda: Double(Steady()), 8),
        ([Double], lambda: doubled(Steady()), 8),
        ([tripled], lambda: tripled(Steady()), 12),
        ([Double, Double], lambda: Double(Steady()), 16),
        ([Bonus, Double], lambda: Double(Steady()), 16),
        ([Bonus, doubled], lambda: Bonus(Steady()), 16),
        ([{"class_path": Repeat, "init_args": {"times": 2}}], lambda: Repeat(Steady(), 2), 4),
    ],
)
def test_each_wrapper_is_applied_once_and_in_order_however_it_was_given(wrappers, make, expected):
    agent, instance = fit(*wrappers), make()
    before = str(instance)
    for env in (None, instance, make):
        assert evaluate(agent, env=env, episodes=2).return_mean == expected
    assert str(instance) == before


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_the_members_of_a_vector_env_may_have_the_wrappers(kind):
    envs = kind([lambda: Double(limited())] * 2)
    assert evaluate(fit(Double), env=envs, episodes=2).return_mean == 8
    envs.close()


def test_an_env_built_from_the_config_is_played_as_it_is():
    keys = {"reward": [{"reward": 3.0}]}
    env = make_env(EnvConfig(id=limited).overlaid(keys | {"wrappers": [Double]}, "env"))
    assert evaluate(fit(Double, **keys), env=env, episodes=1).return_mean == 24


def test_a_wrapper_that_may_or_may_not_be_the_same_is_refused():
    agent, env = fit(tripled), TransformReward(limited(), partial(np.multiply, 5))
    with pytest.raises(InputError, match=r"env\.wrappers=\[\]"):
        evaluate(agent, env=env)
    assert evaluate(agent, ["env.wrappers=[]"], env=env).return_mean == 20


def cloned_score(env, /, **sections):
    name = write_with_minari(f"steps-v{len(os.listdir())}", env, 1)  # noqa: PTH208
    run = train(sections, algorithm="bc", dataset=name, total_steps=1, eval={"episodes": 1})
    return run.result.eval_return_mean


def made(limit):
    return gym.make(EnvSpec("Steady-v0", f"{__name__}:Steady", max_episode_steps=limit))


def test_a_datasets_wrapper_is_never_rebuilt_with_other_arguments(caplog):
    assert cloned_score(Repeat(made(8), 4)) is None
    assert "does not record the arguments of its wrapper" in caplog.text
    given = {"wrappers": [{"class_path": Repeat, "init_args": {"times": 4}}, Bonus]}
    assert cloned_score(Repeat(made(8), 4), env=given) == 10
    assert cloned_score(Bonus(RecordedRepeat(made(8), 4))) == 10


def test_a_datasets_time_limit_stays_outside_a_wrapper_that_repeats():
    assert cloned_score(TimeLimit(RecordedRepeat(made(None), 4), 3)) == 12


class Drawn(Steady):
    """Draws nothing under SDL's `dummy` driver, as highway-env does."""

    def __init__(self, render_mode=None, modes=("rgb_array",)):
        assert render_mode is None or render_mode in modes

    def render(self):
        return np.full((8, 8, 3), 200 * (os.environ["SDL_VIDEODRIVER"] != "dummy"), np.uint8)


def test_a_video_is_drawn_without_a_screen_or_refused(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    agent = fit(id=Drawn)
    evaluate(agent, episodes=1, video="episode.gif")
    assert imageio.mimread("episode.gif")[0].max() >= 200
    with pytest.raises(InputError, match="Drawn cannot be recorded on video"):
        evaluate(agent, ["env.kwargs.modes=[ansi]"], video="text.gif")


def test_a_fit_in_a_second_thread_is_refused_and_leaves_the_first_alone():
    config = {"algorithm": "a2c", "env": "CartPole-v1", "total_steps": 80}

    class Intruder(pl.Callback):
        def on_train_batch_end(self, *arguments):
            with ThreadPoolExecutor() as pool, pytest.raises(InputError, match="use processes"):
                pool.submit(lightning_rl.fit, config).result()

    disturbed = train(config, callbacks=[Intruder()])
    with ThreadPoolExecutor() as pool:
        assert differing(pool.submit(train, config).result().weights, disturbed.weights) == []
