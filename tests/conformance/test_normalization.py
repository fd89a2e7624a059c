"""`auto` normalisation: on for raw units, off for unit scale, and decided once."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from gymnasium import spaces

import lightning_rl
from lightning_rl.algorithms import DQN, PPO
from lightning_rl.algorithms.registry import find_algorithm
from lightning_rl.config import list_presets, read_config
from lightning_rl.core.normalization import Normalization
from tests.support.cases import every_algorithm
from tests.support.envs import DelayedCue, Drift, OneState, Probe
from tests.support.raw_units import rescaled
from tests.support.runs import differing, train
from tests.support.vector_envs import HiddenPrize

OFF = {"network.normalize_observations": False, "algorithm.normalize_rewards": False}


def in_units(config, **units):
    env = config["env"]
    return config | {"env": env | {"wrappers": rescaled(**units) + env.get("wrappers", [])}}


@every_algorithm(lambda case: not case.objectives)
def test_the_defaults_learn_in_raw_units(case):
    units = {"scale": 1e-3, "shift": 1000, "reward_scale": 1e6}
    config = in_units(case.on(DelayedCue), **units)
    auto = dict.fromkeys(OFF, "auto")
    run = train(config, case.learning, auto, total_steps=case.learning_steps)
    assert lightning_rl.evaluate(run.result.last_checkpoint).return_mean == pytest.approx(1e6)
    assert run.result.fast_path == "numpy" or not case.is_capturable


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_on_unit_scale_auto_trains_exactly_as_off(name):
    config = {"algorithm": name, "env": "CartPole-v1", "total_steps": 1100}
    assert differing(train(config).weights, train(config, OFF).weights) == []


@pytest.mark.parametrize(
    ("units", "observations", "rewards"),
    [
        ({"scale": 1e-3}, True, False),
        ({"scale": 1e6}, True, False),
        ({"shift": 5}, True, False),
        ({"reward_scale": 1e-3}, False, True),
        ({"reward_scale": 1e6}, False, True),
        ({"reward_scale": 1e-3, "reward_shift": 1000}, False, True),
    ],
)
def test_each_is_turned_on_by_its_own_units_for_every_seed(units, observations, rewards):
    env = {"id": DelayedCue, "wrappers": rescaled(**units)}
    (found,) = {DQN(env, seed=seed).normalization for seed in range(2)}
    assert (found.observations, found.rewards) == (observations, rewards)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_what_only_the_critic_sees_turns_it_on_too(name):
    class InCents(HiddenPrize):
        def reset(self, **kwargs):
            observation, info = super().reset(**kwargs)
            return observation | {"critic": observation["critic"] + 1000}, info

    def policy(env):
        return find_algorithm(name)({"id": env, "num_envs": 4, "kwargs": {"actions": "box"}}).policy

    assert policy(HiddenPrize).normalizers() == {}
    assert policy(InCents).critic_input.normalizer.mean == pytest.approx(1000, abs=1)


def test_the_baseline_is_the_value_of_random_play():
    """1000 a step for ever is worth 1000 / (1 - 0.9), and so is all taken out of the reward."""
    env = {"id": OneState, "max_episode_steps": 3, "wrappers": rescaled(reward_scale=1000)}
    assert DQN(env, gamma=0.9).normalization.baseline == pytest.approx(10_000)


class Overtime(Probe):
    """Costs 100 a step until it is left, which the high action does."""

    def step(self, action):
        return np.float32([0]), -100.0, bool(self.is_high(action)), False, {}


def test_taking_out_the_baseline_keeps_the_worth_of_ending_an_episode():
    algorithm = {"name": "dqn", "gamma": 0.5, "learning_starts": 100, "target_every_steps": 50}
    run = train(algorithm=algorithm, env={"id": Overtime, "num_envs": 2}, total_steps=1000)
    found = run.algorithm.normalization
    values = run.agent.policy.values(torch.zeros(1, 1)).flatten() * found.spread + found.baseline
    assert values.tolist() == pytest.approx([-150, -100], rel=0.03)


def test_chosen_units_are_left_alone():
    env = {"id": Drift, "wrappers": rescaled(scale=1e3, reward_scale=1e3)}
    network = {"input_range": {"low": 0, "high": 1e3}}
    assert PPO(env, network=network, reward_scale=1e-3).normalization == Normalization()


def test_a_resume_keeps_the_decision_and_the_config_keeps_auto():
    config = {"algorithm": "dqn", "env": {"id": Drift}, "total_steps": 64}
    first = train(in_units(config, scale=1e3, reward_scale=1e3))
    path = first.result.last_checkpoint
    second = train(resume=path, total_steps=128, env={"wrappers": rescaled(reward_scale=0.2)})
    assert second.algorithm.normalization == first.algorithm.normalization
    assert second.algorithm.normalization.spread > 100
    stored = torch.load(second.result.last_checkpoint)["lightning_rl"]["config"]
    assert stored["network"]["normalize_observations"] == "auto"
    assert stored["algorithm"]["normalize_rewards"] == "auto"


def test_a_trainer_of_ones_own_resumes_a_run_that_did_not_normalise():
    env = {"id": Drift, "kwargs": {"offset": 1000}}
    path = train(OFF, algorithm="ppo", env=env, total_steps=1024).result.last_checkpoint
    model = PPO(env, 2048, eval={"episodes": 0})
    assert model.policy.normalizer is not None
    pl.Trainer(barebones=True, max_epochs=-1).fit(model, ckpt_path=path)
    assert model.policy.normalizer is None
    assert model.env_steps == 2048


class Dashboard(Probe):
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (1, 2, 2), np.uint8),
        charge=spaces.Box(0, 4e6, (1,)),
        gear=spaces.Discrete(2),
    )

    def observe(self):
        charge = np.float32([2e6 + 1e5 * self.np_random.normal()])
        return {"camera": np.full((1, 2, 2), 51, np.uint8), "charge": charge, "gear": 1}


def test_only_measurements_are_standardised_beside_pixels_and_labels():
    policy = train(algorithm="a2c", env={"id": Dashboard}, total_steps=400).agent.policy
    shown = policy.prepare(torch.tensor([[51, 51, 51, 51, 2.1e6, 0, 1]]))[0]
    assert shown[[0, 5, 6]].tolist() == pytest.approx([0.2, 0, 1])
    assert shown[4] == pytest.approx(1, abs=0.2)


def test_an_encoder_of_ones_own_keeps_raw_units_with_a_hint(caplog):
    env = {"id": Drift, "kwargs": {"offset": 1000}}
    model = PPO(env, network={"encoder": lambda space: torch.nn.Linear(2, 4)})
    assert model.policy.normalizer is None
    assert "network.normalize_observations" in caplog.text


class Settlement(Probe):
    def pay(self, action):
        return 1e6 if self.t == self.length else 1.0


def test_a_large_reward_that_random_play_missed_draws_one_hint(caplog):
    env = {"id": Settlement, "num_envs": 1, "kwargs": {"length": 100}}
    train(algorithm="a2c", env=env, total_steps=200, tracking={"log_every_steps": 100})
    assert caplog.text.count("algorithm.reward_scale=1e-04") == 1


def test_no_preset_leaves_it_to_auto():
    for preset in list_presets():
        config = read_config([preset]).resolve()
        if config.algorithm_class.custom_evaluator:
            continue
        assert config.network.normalize_observations != "auto", preset
        assert getattr(config.algorithm, "normalize_rewards", None) != "auto", preset  # bc has none


class Harvest(Probe):
    """Pays once, later than random play looks."""

    def __init__(self):
        super().__init__(length=300)

    def pay(self, action):
        return 5000.0 * (self.t == self.length)


@pytest.mark.parametrize("algorithm", [{"name": "a2c"}, {"name": "dqn", "normalize_rewards": True}])
def test_a_large_reward_that_random_play_never_reached_draws_a_warning(algorithm, caplog):
    train(algorithm=algorithm, env={"id": Harvest, "num_envs": 1}, total_steps=320)
    assert "5e+03 an episode" in caplog.text
