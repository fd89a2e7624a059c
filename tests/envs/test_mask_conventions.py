"""Masks are obeyed wherever the field's libraries put them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import lightning_rl
from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from tests.support.envs import Probe
from tests.support.runs import train


class Strict(Probe):
    """Allows one choice in each dimension, which it does not show, and asserts that it is taken."""

    def __init__(self, place, name, actions="discrete"):
        super().__init__(actions, length=4)
        self.place, self.name = place, name
        self.codec = ActionCodec.of(self.action_space)
        if place == "observation":
            mask = spaces.MultiBinary(sum(self.codec.choices))
            self.observation_space = spaces.Dict({"obs": Probe.observation_space, name: mask})
        if place == "method":
            setattr(self, name, lambda: list(self.mask))

    def reset(self, **options):
        return self.deal(*super().reset(**options))

    def step(self, action):
        assert np.array_equal(action, self.allowed)
        observation, *rest, info = super().step(action)
        observation, info = self.deal(observation, info)
        return observation, *rest, info

    def deal(self, observation, info):
        choice = self.np_random.integers(self.codec.choices)
        self.allowed = self.codec.decode(choice[None])[0]
        pairs = zip(self.codec.choices, choice, strict=True)
        self.mask = np.concatenate([np.arange(count) == one for count, one in pairs])
        if self.name.startswith("legal"):
            self.mask = [self.allowed]
        if self.place == "observation":
            observation = {"obs": observation, self.name: self.mask.astype(np.int8)}
        return observation, {self.name: self.mask} if self.place == "info" else info


def fit(algorithm, env):
    settings = {"name": algorithm} | ({"learning_starts": 16} if algorithm == "dqn" else {})
    run = train(algorithm=settings, env=env | {"num_envs": 2}, total_steps=40, eval={"episodes": 2})
    assert run.result.eval_return_mean == 4
    assert run.algorithm.interface.has_action_mask
    return run


@pytest.mark.parametrize(
    ("algorithm", "place", "name", "actions"),
    [
        ("dqn", "method", "action_masks", "discrete"),
        ("a2c", "method", "action_masks", "multi_discrete"),
        ("a2c", "method", "action_masks", "multi_binary"),
        ("a2c", "method", "legal_actions", "discrete"),
        ("a2c", "info", "legal_moves", "discrete"),
        ("a2c", "info", "action_masks", "multi_discrete"),
        ("a2c", "observation", "mask", "discrete"),
    ],
)
def test_training_and_evaluation_obey_it(algorithm, place, name, actions):
    fit(algorithm, {"id": Strict, "kwargs": {"place": place, "name": name, "actions": actions}})


def test_a_loaded_agent_reads_a_mask_in_its_observation():
    kwargs = {"place": "observation", "name": "action_mask"}
    run = fit("a2c", {"id": Strict, "kwargs": kwargs, "vectorization": "subprocess", "workers": 1})
    env, agent = Strict(**kwargs), run.agent
    for seed in range(8):
        assert agent.act(env.reset(seed=seed)[0]) == env.allowed
    assert lightning_rl.evaluate(agent, env=env).return_mean == 4


def strict_vector(num_envs, place, name, mode):
    makers = [lambda: Strict(place, name)] * num_envs
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("place", ["method", "observation", "info"])
def test_a_vector_env_is_obeyed_too(place, mode):
    kwargs = {"place": place, "name": "action_masks", "mode": mode}
    fit("a2c", {"id": strict_vector, "kwargs": kwargs})


def test_it_can_be_ignored():
    env = {"id": Strict, "kwargs": {"place": "method", "name": "action_masks"}}
    with pytest.raises(AssertionError):
        train(algorithm="a2c", env=env | {"use_action_mask": False}, total_steps=40)


class Lenient(Probe):
    def offer_masks(self):
        return [True, False]


def test_a_run_that_began_without_reading_the_mask_resumes(monkeypatch):
    algorithm = {"name": "dqn", "learning_starts": 16}
    path = train(algorithm=algorithm, env={"id": Lenient}, total_steps=64).result.last_checkpoint
    monkeypatch.setattr(Lenient, "action_masks", Lenient.offer_masks, raising=False)
    assert train(resume=path, total_steps=128).result.env_steps == 128


@pytest.mark.parametrize(("place", "name"), [("method", "legal_actions"), ("observation", "mask")])
def test_make_env_puts_the_mask_in_info(place, name):
    env = make_env(EnvConfig(id=Strict, kwargs={"place": place, "name": name}))
    _, info = env.reset(seed=0)
    for _ in range(3):
        (action,) = np.flatnonzero(info["action_mask"]) + env.action_space.start
        assert action == env.unwrapped.allowed
        info = env.step(action)[4]


def test_looking_for_a_mask_leaves_a_spec_that_gymnasium_can_rebuild():
    assert gym.make(make_env(EnvConfig(id="CartPole-v1")).spec).spec.id == "CartPole-v1"
