from pathlib import Path

import numpy as np
import pytest

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import inspect_env
from lightning_rl.errors import InputError
from lightning_rl.plugins import Plugin
from lightning_rl.schema.scalars import Reference
from tests.support.envs import Probe

pytestmark = pytest.mark.quick

OWN_ENV = """
import gymnasium as gym
from tests.support.envs import Probe
gym.register("Own-v0", Probe, kwargs={"length": 5})
def make(length=4):
    return Probe(length=length)
def broken():
    return {}["a bug"]
"""


@pytest.mark.parametrize(
    ("id", "message"),
    [
        ("LunarLander-v2", "use 'LunarLander-v3'"),
        ("Cartpole-v1", "use 'CartPole-v1'"),
        ("Ant-v3", "use 'Ant-v5'"),
        ("Pendulm-v1", "did you mean 'Pendulum-v1'"),
        ("no_such_module:make", "no module 'no_such_module'"),
        ("tests.support.envs:Prob", "did you mean 'Probe'"),
        ("pathlib:Path", "not a gymnasium.Env"),
    ],
)
def test_a_wrong_id_names_the_way_out(id, message):
    with pytest.raises(InputError, match=message):
        make_env(EnvConfig(id=id))


@pytest.mark.parametrize(("id", "length"), [("own.py:make", 4), ("own.py:Own-v0", 5)])
def test_an_env_comes_from_the_users_file(id, length):
    Path("own.py").write_text(OWN_ENV)
    assert make_env(EnvConfig(id=id)).unwrapped.length == length


def test_a_bug_in_the_users_code_is_not_called_bad_input():
    Path("own.py").write_text(OWN_ENV)
    with pytest.raises(KeyError, match="a bug"):
        make_env(EnvConfig(id="own.py:broken"))


def test_a_misspelt_argument_is_named():
    with pytest.raises(InputError, match="did you mean 'gravity'"):
        make_env(EnvConfig(id="LunarLander-v3", kwargs={"gravty": -5}))


def test_each_copy_has_its_own_lists_and_dicts_and_shares_other_objects():
    table, given = np.zeros(3), []

    def take_a_goal(env=None, *, level):
        given.append((level["goals"].pop(), level.pop("table")))
        return env or Probe()

    arguments = {"level": {"goals": [1, 2], "table": table}}
    config = EnvConfig(
        id=take_a_goal, kwargs=arguments, wrappers=[Plugin(Reference.to(take_a_goal), arguments)]
    )
    make_env(config)
    make_env(config)
    assert [(goal, own is table) for goal, own in given] == [(2, True)] * 4


def test_a_missing_extra_comes_with_its_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install ".\[box2d\]"'):
        make_env(EnvConfig(id="LunarLander-v3"))


def test_an_env_written_for_the_old_gym_is_refused():
    class Old(Probe):
        def reset(self, seed=None):
            return super().reset(seed=seed)[0]

    with pytest.raises(InputError, match=r"reset\(\) must return"):
        inspect_env(EnvConfig(id=Old))


def test_noise_has_its_sigma_and_follows_the_seed():
    env = make_env(EnvConfig(id=Probe, observation_noise=0.3))
    noise = np.array([env.reset(seed=seed)[0] for seed in range(1000)])
    assert noise.std() == pytest.approx(0.3, rel=0.1)
    assert env.reset(seed=7)[0] == noise[7]


@pytest.mark.parametrize("limit", [None, 5])
def test_a_reset_that_takes_no_seed_is_refused(limit):
    class Seedless(Probe):
        def reset(self):
            return super().reset()

    with pytest.raises(InputError, match=r"Seedless: reset\(\) must take seed"):
        inspect_env(EnvConfig(id=Seedless, max_episode_steps=limit))
