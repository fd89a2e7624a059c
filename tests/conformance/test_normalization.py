"""`auto` normalisation: it follows the run's own data, at any scale, and keeps masks intact."""

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from gymnasium import spaces

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import PPO
from lightning_rl.config import list_presets, read_config
from lightning_rl.core.rewards import RewardUnits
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
    assert run.result.fast_path == "native" or not case.is_capturable


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_rewards_of_a_usual_size_are_left_exactly_as_they_are(name):
    config = {"algorithm": name, "env": "CartPole-v1", "total_steps": 1100}
    auto, off = train(config), train(config, {"algorithm.normalize_rewards": False})
    assert differing(off.weights, {key: auto.weights[key] for key in off.weights}) == []


@pytest.mark.parametrize("scale", [1e-20, 1e-9, 1e-6, 1e12])
def test_a_network_sees_the_same_numbers_in_any_units(scale):
    def seen(scale):
        env = {"id": "CartPole-v1", "wrappers": rescaled(scale=scale, shift=3)}
        run = train(algorithm="dqn", env=env, total_steps=256)  # all of them random steps
        return run.agent.policy.prepare(run.rollouts[-1].observation)

    standard = seen(1e3)
    assert 0.3 < standard.std() < 3
    torch.testing.assert_close(seen(scale), standard, atol=1e-3, rtol=0)


class CountsSteps(gym.Wrapper):
    """Stands for a simulator that accepts one connection."""

    open_copies = steps = 0

    def __init__(self, env):
        super().__init__(env)
        assert not CountsSteps.open_copies, "the simulator is in use"
        CountsSteps.open_copies += 1

    def step(self, action):
        CountsSteps.steps += 1
        return super().step(action)

    def close(self):
        CountsSteps.open_copies -= 1


@pytest.mark.parametrize("algorithm", [{"name": "a2c"}, {"name": "dqn", "learning_starts": 8}])
def test_one_copy_is_open_at_a_time_and_takes_only_the_steps_asked_for(algorithm):
    CountsSteps.open_copies = CountsSteps.steps = 0
    env = {"id": "CartPole-v1", "num_envs": 1, "wrappers": [CountsSteps]}
    path = train(algorithm=algorithm, env=env, total_steps=40).result.last_checkpoint
    assert (CountsSteps.steps, CountsSteps.open_copies) == (40, 0)
    assert train(resume=path, total_steps=80).result.env_steps == 80
    assert lightning_rl.evaluate(path, episodes=3).episodes == 3


class LateSensor(Probe):
    """Reads 0 for 40 steps, and then 5,000 or 10,000. The high action is right for the latter."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self):
        super().__init__(length=80)

    def observe(self):
        self.is_up = bool(self.np_random.integers(2))
        return np.float32([(self.t >= 40) * (5000 + 5000 * self.is_up)])

    def step(self, action):
        reward = float(self.t >= 40 and self.is_high(action) == self.is_up)
        observation, _, *rest = super().step(action)
        return observation, reward, *rest


@pytest.mark.parametrize(("name", "steps"), [("ppo", 12_000), ("dqn", 4_000)])
def test_a_sensor_that_wakes_late_is_learned_from(name, steps):
    run = train(algorithm={"name": name, "gamma": 0.5}, env={"id": LateSensor}, total_steps=steps)
    assert lightning_rl.evaluate(run.result, episodes=2).return_mean == 40


class PaddedSet(Probe):
    observation_space = spaces.Dict(
        items=spaces.Box(-np.inf, np.inf, (12, 2)),
        mask=spaces.Box(0, 1, (12,)),
        kinds=spaces.Box(0, 99, (12,), np.int64),
        clock=spaces.Box(0, np.inf, (1,)),
    )

    def observe(self):
        mask = np.float32(np.arange(12) < self.np_random.integers(1, 13))
        items = np.float32(self.np_random.normal([500, 0], [100, 1e-3], (12, 2))) * mask[:, None]
        clock = np.float32([self.np_random.uniform(0, 900)])
        return {"items": items, "mask": mask, "kinds": np.arange(12) + 50, "clock": clock}


class SetEncoder(torch.nn.Module):
    takes_dict = True

    def __init__(self, space):
        super().__init__()
        self.item = torch.nn.Linear(2, 4)

    def forward(self, parts):
        SetEncoder.seen = parts
        return (self.item(parts["items"]) * parts["mask"][..., None]).sum(1)


def seen_by_the_encoder(**network):
    run = train(
        algorithm="a2c",
        env={"id": PaddedSet},
        network={"encoder": SetEncoder, **network},
        total_steps=400,
    )
    mask = np.float32(np.arange(12) < 7)
    items = np.float32([[600, 1e-3]] * 12)
    observation = {
        "items": items,
        "mask": mask,
        "kinds": np.full(12, 77),
        "clock": np.float32([800]),
    }
    lightning_rl.Agent(run.algorithm.policy).act(observation)
    return {name: part[0] for name, part in SetEncoder.seen.items()}


def test_a_padded_set_keeps_its_mask_its_ids_and_the_equality_of_its_items():
    seen = seen_by_the_encoder()
    assert seen["mask"].tolist() == [1] * 7 + [0] * 5
    assert seen["kinds"].tolist() == [77] * 12
    assert (seen["items"] == seen["items"][0]).all()
    assert ((seen["items"][0] > 0.5) & (seen["items"][0] < 3)).all()
    assert 0.5 < seen["clock"] < 3


def test_it_can_be_set_for_each_key():
    seen = seen_by_the_encoder(normalize_observations={"clock": False, "mask": True})
    assert seen["clock"].item() == 800
    assert seen["mask"][6] not in (0, 1)
    assert seen["items"].abs().max() < 3
    with pytest.raises(InputError, match=r"no 'clok' \(did you mean 'clock'"):
        seen_by_the_encoder(normalize_observations={"clok": False})


@pytest.mark.parametrize(("largest", "expected"), [(255, [0, 1]), (3, [0, 3 / (14 / 3) ** 0.5])])
def test_bytes_are_scaled_as_pixels_or_as_codes_by_what_they_hold(largest, expected):
    class Grid(Probe):
        observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)

        def observe(self):
            return self.np_random.integers(0, largest + 1, (7, 7, 3)).astype(np.uint8)

    policy = train(algorithm="a2c", env={"id": Grid}, total_steps=80).algorithm.policy
    shown = [policy.prepare(torch.full((1, 7, 7, 3), x, dtype=torch.uint8)) for x in (0, largest)]
    assert [x.unique().item() for x in shown] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", ["a2c", "sac"])
@pytest.mark.parametrize("input_range", [None, {"low": [0], "high": [2]}])
def test_what_only_the_critic_sees_is_normalised_too(name, input_range):
    class InCents(HiddenPrize):
        def reset(self, **kwargs):
            observation, info = super().reset(**kwargs)
            return observation | {"critic": observation["critic"] + 1000}, info

    env = {"id": InCents, "num_envs": 4, "kwargs": {"actions": "box"}}
    run = train(algorithm=name, env=env, total_steps=80, network={"input_range": input_range})
    seen = torch.cat([rollout.critic_observation.flatten(0, 1) for rollout in run.rollouts])
    assert seen.max() > 999
    assert run.algorithm.policy.critic_input(seen).mean().abs() < 0.5


def test_the_baseline_is_the_value_of_the_steps_so_far():
    """1000 a step for ever is worth 1000 / (1 - 0.9), and so is all taken out of the reward."""
    env = {"id": OneState, "max_episode_steps": 3, "wrappers": rescaled(reward_scale=1000)}
    run = train(algorithm={"name": "dqn", "gamma": 0.9}, env=env, total_steps=64)
    assert run.algorithm.normalization.baseline.item() == pytest.approx(10_000)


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
    model = PPO(env, network=network, reward_scale=1e-3)
    assert (model.normalization, model.policy.normalizer) == (None, None)


def test_a_new_run_from_weights_keeps_the_units_that_they_were_trained_in():
    config = {"algorithm": {"name": "dqn"}, "env": {"id": Drift}, "total_steps": 64}
    fixed = {"algorithm.normalize_rewards": {"baseline": 5, "spread": 2}}
    first = train(config, fixed, network={"normalize_observations": False})
    second = train(config, init_from=first.result.last_checkpoint)
    third = train(resume=second.result.last_checkpoint, total_steps=128).algorithm
    assert third.settings.normalize_rewards == RewardUnits(baseline=5, spread=2)
    assert third.policy.normalizer is None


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


class Settlement(Probe):
    """One large reward at the end of a long episode, if its last action was the high one."""

    def observe(self):
        return np.float32([self.t])

    def pay(self, action):
        return 1e6 * (self.t == self.length and self.is_high(action))


def test_a_large_reward_that_comes_late_is_scaled_when_it_comes():
    env = {"id": Settlement, "num_envs": 4, "kwargs": {"length": 300}}
    run = train(algorithm={"name": "dqn", "learning_starts": 5000}, env=env, total_steps=4800)
    reward = run.algorithm.normalization(torch.tensor([0, 1e6]), torch.zeros(2))
    assert 1 <= reward[1] - reward[0] <= 12


def test_no_tuned_preset_leaves_it_to_auto():
    untuned = {"ppo/deep_sea_rnd", "ppo/door_key_rnd", "ppo/nearest_point", "ppo/reachable"}
    assert untuned <= list_presets().keys()  # these exist to show what the default settings learn
    for preset in list_presets().keys() - untuned:
        config = read_config([preset]).resolve()
        if config.algorithm_class.custom_evaluator:
            continue
        assert config.network.normalize_observations != "auto", preset
        assert getattr(config.algorithm, "normalize_rewards", None) != "auto", preset  # bc has none


@pytest.mark.parametrize("name", ["dqn", "a2c"])
def test_steps_held_back_from_the_statistics_are_all_counted_and_survive_a_resume(name):
    env = {"id": "CartPole-v1", "num_envs": 2, "wrappers": rescaled(scale=1e3, reward_scale=1e3)}
    config = {"algorithm": {"name": name, "rollout_steps": 4}, "env": env, "total_steps": 1280}
    whole, stopped = train(config), train(config, stop_at=1200)
    assert stopped.weights["policy.normalizer.count"][0] < stopped.result.env_steps
    assert whole.weights["policy.normalizer.count"][0] >= 1280
    assert whole.weights["normalization.sums"][0] == 1280
    assert not differing(train(resume=stopped.result.last_checkpoint).weights, whole.weights)


def test_a_vector_of_bytes_is_standardised_like_any_reading():
    class Dial(Probe):
        observation_space = spaces.Box(0, 255, (1,), np.uint8)

        def observe(self):
            return self.np_random.integers(100, 102, 1, np.uint8)

    policy = train(algorithm="a2c", env={"id": Dial}, total_steps=400).algorithm.policy
    low, high = policy.prepare(torch.tensor([[100], [101]], dtype=torch.uint8)).flatten()
    assert -1.5 < low < -0.3 < 0.3 < high < 1.5


def test_lightnings_weight_averaging_takes_the_normaliser():
    averaging = pl.callbacks.WeightAveraging()
    config = {"algorithm": {"name": "a2c", "rollout_steps": 4}, "total_steps": 200}
    run = train(config, env={"id": Drift, "kwargs": {"offset": 1000}}, callbacks=[averaging])
    assert run.agent.policy.normalizer.mean == pytest.approx(1000, abs=5)
