"""Looking up one-hot observations, and the presets that explore deeply with it."""

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import lightning_rl
from lightning_rl import InputError, RunError
from lightning_rl.algorithms import DQN, Federation
from lightning_rl.nn.cost import CostMeter
from tests.conformance.cases.dqn import VARIANTS, case
from tests.support.envs import Probe, Sampled
from tests.support.runs import QUIET, differing, train


class Cavern(gym.Env):
    """Deep Sea written another way: a square of doubles, three actions, and a mapping by hash."""

    action_space = gym.spaces.Discrete(3, start=1)

    def __init__(self, size):
        self.size = size
        self.observation_space = gym.spaces.Box(0, 1, (40, 40), np.float64)  # which looks an image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.depth = self.across = 0
        return self.observe(), {}

    def step(self, action):
        is_right = action == 1 + hash((self.depth, self.across)) % 3
        self.depth, self.across = self.depth + 1, max(self.across + (1 if is_right else -1), 0)
        reward = (self.across == self.size) - 0.001 * is_right
        return self.observe(), reward, self.depth == self.size, False, {}

    def observe(self):
        grid = np.zeros((40, 40))
        grid[self.depth, self.across] = 1
        return grid


class StopAtTreasures(pl.Callback):
    treasures = 0

    def on_train_batch_start(self, trainer, algorithm, rollout, index):
        self.treasures += int((rollout.reward > 0.5).sum())
        trainer.should_stop = self.treasures >= 20


@pytest.mark.parametrize("preset", ["50", "phe_30", "langevin_20"])
def test_a_preset_finds_a_treasure_that_chance_would_not_in_another_deep_sea(preset):
    env = {"id": f"{__name__}:Cavern", "kwargs": {"size": 8}}  # one dive in 6,561 finds it
    stop = StopAtTreasures()
    sources = [f"dqn/deep_sea_{preset}", QUIET, {"env": env, "total_steps": 8 * 2000}]
    assert lightning_rl.fit(sources, callbacks=[stop]).fast_path == "native"
    assert stop.treasures >= 20


@pytest.mark.parametrize("members", [1, 3])
def test_a_look_up_gives_the_values_and_gradients_of_the_product(members):
    options = {"variant": "phe", "members": members, "one_hot": True, "network": {"hidden": []}}
    policy = DQN("lightning_rl/DeepSea-v0", **options).policy
    rows = torch.eye(101)[[5, 0, 100, 5]]  # the first column stands for a row of zeros
    weight = policy.q.readout.weight
    ours, product = policy.values(rows[:, 1:]).squeeze(2), rows @ weight
    assert torch.equal(ours, product)
    gradients = (torch.autograd.grad(x.square().sum(), weight)[0] for x in (ours, product))
    assert torch.allclose(*gradients)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_stores_positions_and_resumes_exactly(variant):
    config = case(variant).on(Sampled, observations="discrete"), {"algorithm": {"one_hot": True}}
    whole = train(*config, total_steps=96)
    assert whole.result.fast_path == "native"
    assert set(whole.algorithm.replay.sample(50).observation.tolist()) == {1, 2}
    stopped = train(*config, total_steps=96, stop_at=48).result.last_checkpoint
    assert differing(train(resume=stopped).weights, whole.weights) == []
    with pytest.raises(InputError, match="start a new run"):
        train(resume=stopped, algorithm={"one_hot": False})


def test_a_look_up_costs_one_addition_for_each_output():
    policy = DQN("FrozenLake-v1", variant="phe", one_hot=True, network={"hidden": []}).policy
    meter = CostMeter(policy)
    meter.measure(torch.eye(16), policy.initial_state(16))
    assert meter.results()["effective_accumulates"] == 10 * 4


def test_a_buffer_of_positions_is_not_refused_for_the_size_of_whole_observations():
    env = {"id": "lightning_rl/DeepSea-v0", "kwargs": {"size": 50}}
    assert DQN(env, one_hot=True, buffer_size=10**6).buffer_bytes() < 40e6  # not 20 GB


@pytest.mark.parametrize(
    ("env", "network", "message"),
    [
        ("CartPole-v1", {}, "at most a single one, and CartPole-v1 gave another"),
        ("FrozenLake-v1", {"normalize_observations": True}, "leave network.normalize_obs"),
        ("FrozenLake-v1", {"encoder": "cnn"}, "leave network.encoder out"),
    ],
)
def test_what_is_not_one_hot_is_refused_before_training(env, network, message):
    with pytest.raises(InputError, match=message):
        DQN(env, one_hot=True, network=network)


def test_noise_is_refused_wherever_the_look_up_would_hide_it():
    sea, noise = "lightning_rl/DeepSea-v0", {"observation_noise": 0.05}
    with pytest.raises(InputError, match="the env of eval gave another"):
        DQN(sea, one_hot=True, eval=noise)
    with pytest.raises(InputError, match=r"clients\.1 gave another"):
        Federation(DQN, sea, one_hot=True, federation={"clients": [{}, noise]})
    run = train(env=sea, total_steps=8, algorithm={"name": "dqn", "one_hot": True})
    with pytest.raises(InputError, match=r"trained with algorithm\.one_hot"):
        lightning_rl.evaluate(run.result.last_checkpoint, ["env.observation_noise=0.05"])
    with pytest.raises(InputError, match=r"trained with algorithm\.one_hot"):
        run.agent.act(np.ones(100, np.float32))


def test_an_env_that_stops_being_one_hot_stops_the_run():
    with pytest.raises(RunError, match="at most a single one"):
        train(case("plain").on(Probe), algorithm={"one_hot": True})  # it shows 0, 1 and then 2
