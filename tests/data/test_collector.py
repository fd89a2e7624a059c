import dataclasses
import random
from contextlib import closing

import numpy as np
import pytest
import torch

from lightning_rl.data.collector import Collector
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.vectorize import make_training_envs
from lightning_rl.errors import InputError, RunError
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from tests.support.envs import Drift, Faulty, OneState, Probe
from tests.support.runs import train_on

pytestmark = pytest.mark.quick


def collector(id, **env):
    config = EnvConfig(id=id, **env)
    interface = inspect_env(config)
    generator = torch.manual_seed(0)
    policy = ActorCriticPolicy(interface.observation_space, interface.action_space, NetworkConfig())
    envs = make_training_envs(config, interface, 5)
    return Collector(envs, policy, seed=0, indices=range(5), name=config.name, generator=generator)


def test_in_process_and_subprocess_envs_give_the_same_experience():
    def experience(**env):
        source = collector("CartPole-v1", max_episode_steps=20, **env)
        with closing(source.envs):
            rollouts = [source.collect_episodes(), source.collect(50)]
        assert rollouts[1].terminated.any()
        assert rollouts[1].truncated.any()
        return [dataclasses.asdict(rollout) for rollout in rollouts]

    torch.testing.assert_close(experience(vectorization="subprocess", workers=2), experience())


def test_an_env_that_has_finished_its_episode_is_not_stepped():
    source = collector(Drift)
    rollout = source.collect_episodes()
    lengths = {episode.env: episode.length for episode in source.take_episodes()}
    assert rollout.valid.sum(0).tolist() == [lengths[env] for env in range(5)]
    assert rollout.num_steps == sum(lengths.values()) < rollout.valid.numel()
    assert source.collect(1).starts.all()


def test_no_two_seeds_ranks_or_episodes_share_an_env_seed():
    class ShowsSeed(Probe):
        def reset(self, *, seed=None, options=None):
            return np.float32([seed % 2**24]), super().reset(seed=seed)[1]

    config = {"total_steps": 48, "env": {"id": ShowsSeed, "num_envs": 4}}
    config["algorithm"] = {"name": "a2c", "rollout_steps": 12}
    rollouts = [run.rollouts[0] for seed in (0, 1) for run in train_on(2, config, seed=seed)]
    seeds = torch.cat([rollout.observation[rollout.starts] for rollout in rollouts])
    assert len(seeds.unique()) == len(seeds) == 2 * 4 * 4


def test_an_env_that_cannot_be_replayed_says_so_and_starts_afresh(caplog):
    class Unrepeatable(OneState):
        def observe(self):
            return np.float32([np.random.default_rng().random()])

    first, second = collector(Unrepeatable), collector(Unrepeatable)
    first.collect(3)
    second.load_state_dict(first.state_dict())
    assert "Unrepeatable cannot be restored" in caplog.text
    assert second.collect(1).starts.all()


def test_an_endless_episode_is_remembered_only_up_to_a_limit(monkeypatch, caplog):
    monkeypatch.setattr("lightning_rl.envs.adapters.single.LONGEST_EPISODE", 10)
    source = collector(OneState)
    source.collect(30)
    assert len(source.state_dict()["actions"]) == 10
    source.load_state_dict(source.state_dict())
    assert "more than 10 steps" in caplog.text
    with pytest.raises(RunError, match=r"need env\.max_episode_steps"):
        source.collect_episodes()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exception", r"(?s)envs\.py.*in step.*a bug in the user's env"),
        pytest.param("death", "status -9", marks=pytest.mark.posix),
    ],
)
def test_a_worker_that_fails_ends_the_run_with_its_error(fault, message):
    kwargs = {"fault": fault, "at": 3}
    source = collector(Faulty, kwargs=kwargs, vectorization="subprocess", workers=2)
    with closing(source.envs), pytest.raises(RunError, match=message):
        source.collect(5)


@pytest.mark.parametrize(
    "draw", [lambda: np.random.rand(), lambda: random.random()], ids=["numpy", "python"]
)
def test_workers_draw_their_own_repeatable_numbers_from_the_global_generators(draw):
    class Careless(Probe):
        def pay(self, action):
            return draw()

    def rewards():
        source = collector(Careless, vectorization="subprocess", workers=2)
        with closing(source.envs):
            return source.collect(1).reward[0].tolist()

    first = rewards()
    assert len(set(first)) == 5
    assert rewards() == first


def test_one_env_object_is_not_stepped_as_if_it_were_several():
    env = Probe()
    with pytest.raises(InputError, match="same env twice"):
        collector(lambda: env, max_episode_steps=5)


def test_an_info_that_is_not_a_dict_is_named():
    class NoInfo(Probe):
        def step(self, action):
            return *super().step(action)[:4], None

    with pytest.raises(InputError, match=r"NoInfo: step.*info dict"):
        collector(NoInfo).collect(1)
