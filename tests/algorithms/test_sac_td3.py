"""What SAC and TD3 promise beyond the conformance suite."""

import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import SAC, TD3
from tests.conformance.cases.continuous import CASES
from tests.support.envs import Drift, OneState
from tests.support.runs import differing, retrained, snapshot, train

SAC_CASE, TD3_CASE, *_ = CASES
both = pytest.mark.parametrize("case", [SAC_CASE, TD3_CASE], ids=lambda case: case.id)


class Target(OneState):
    """One step, which pays most for the action (4, -0.5)."""

    def __init__(self, actions="box"):
        super().__init__(actions, length=1)

    def pay(self, action):
        return -float(np.square((action - [4, -0.5]) / [2.5, 1]).sum())


def learn(case, env, steps=1200, network=None, **settings):
    section = {"id": env, "num_envs": 4, "kwargs": {"actions": "box"}}
    sections = {"env": section, "network": network or {}, "algorithm": settings}
    return train(case.config, case.learning, sections, total_steps=steps)


class AfterEachRollout(pl.Callback):
    def __init__(self):
        self.weights = []

    def on_train_batch_end(self, trainer, algorithm, *_):
        self.weights.append(snapshot(algorithm))


def weights_after_each_update(case, **settings):
    watcher, settings = AfterEachRollout(), {"updates_per_rollout": 1, **settings}
    run = train(case.on(Drift), algorithm=settings, total_steps=128, callbacks=[watcher])
    return [run.initial, *watcher.weights]


def test_td3_finds_the_best_action_inside_an_uneven_box():
    # A smooth critic: a piecewise linear one misplaces the top of the hill.
    run = learn(
        TD3_CASE, Target, 1600, {"critic_hidden": [64], "activation": "gelu"}, batch_size=128
    )
    assert run.agent.act([1.0]) == pytest.approx([4, -0.5], abs=0.3)


@pytest.mark.parametrize(("target", "start"), [(-1, 0.2), (0.5, 0.1)])
def test_the_temperature_brings_the_entropy_to_its_target(target, start):
    settings = {"initial_temperature": start, "batch_size": 128, "lr": 0.03}
    run = learn(SAC_CASE, Target, 1000, target_entropy=target, **settings)
    draw = torch.randn(4000, 2, generator=torch.Generator().manual_seed(0))
    _, log_prob = run.agent.policy.sample(torch.ones(4000, 1), draw)
    assert -log_prob.mean().item() == pytest.approx(target, abs=0.2)
    assert run.agent.act([1.0]) == pytest.approx([4, -0.5], abs=0.5)


def test_the_default_target_entropy_is_minus_one_a_dimension():
    assert SAC(lambda: OneState("box")).target_entropy == -2


def test_sac_counts_future_entropy_as_reward():
    run = learn(SAC_CASE, OneState, 600, gamma=0.5, learn_temperature=False, initial_temperature=1)
    entropy = math.log(4)  # of the uniform policy on [-1, 1]^2; a squashed Gaussian comes close
    expected = (1 + 0.5 * entropy) / (1 - 0.5)
    assert SAC_CASE.value(run.agent, [1.0]) == pytest.approx(expected, rel=0.03)


def test_a_resumed_run_may_move_a_fixed_temperature_but_not_start_to_learn_it():
    fixed = train(SAC_CASE.on(Drift), algorithm={"learn_temperature": False}, total_steps=32)
    path = fixed.result.last_checkpoint
    with pytest.raises(InputError, match="change what is learned"):
        train(resume=path, algorithm={"learn_temperature": True}, total_steps=64)
    resumed = train(resume=path, algorithm={"initial_temperature": 0.5}, total_steps=64)
    assert resumed.logged("policy/temperature")[-1][1] == pytest.approx(0.5)


def test_td3_moves_its_actor_and_targets_once_in_every_delay():
    weights = weights_after_each_update(TD3_CASE, policy_delay=3)
    moved = [
        {key.removeprefix("policy.").split(".")[0] for key in retrained(*pair)} - {"_extra_state"}
        for pair in itertools.pairwise(weights)
    ]
    everything = {"critics", "actor", "target_critics", "target_actor"}
    assert moved == [{"critics"}, {"critics"}, everything, {"critics"}]


@both
def test_the_target_critics_trail_by_tau(case):
    *_, before, after = weights_after_each_update(case, tau=0.25)
    old, new = (weights["target_critics.members.0.weight"] for weights in (before, after))
    torch.testing.assert_close(new, 0.75 * old + 0.25 * after["policy.critics.members.0.weight"])


@both
def test_the_actors_loss_sends_no_gradient_to_the_critics(case):
    algorithm = train(case.on(Drift), total_steps=1).algorithm
    algorithm.zero_grad()
    action = torch.zeros(3, 2, requires_grad=True)
    algorithm.action_values(torch.ones(3, 2), action).sum().backward()
    assert action.grad.all()
    assert all(p.grad is None and p.requires_grad for p in algorithm.policy.critics.parameters())


@both
def test_targets_follow_the_most_pessimistic_critic(case):
    algorithm = train(case.on(Drift), algorithm={"critics": 3}, total_steps=1).algorithm
    readout, next_values = algorithm.target_critics.members[-1], []
    readout.weight.zero_()
    readout.bias.copy_(torch.tensor([50.0, -50, 10]).view(3, 1, 1))
    fit = algorithm.critic_loss
    algorithm.critic_loss = lambda *args: next_values.append(args[-1]) or fit(*args)
    algorithm.gradient_step = lambda loss: None
    algorithm.update(algorithm.replay.sample(algorithm.settings.batch_size))
    assert next_values[0].tolist() == pytest.approx([-50] * 16, abs=0.5)


@pytest.mark.parametrize(("noise", "expected"), [(0, {0.5}), (1e6, {0.25, 0.75})])
def test_td3_values_the_target_actors_action_under_clipped_noise(noise, expected):
    settings = {"target_noise": noise, "target_noise_clip": 0.25}
    algorithm = train(TD3_CASE.on(Drift), algorithm=settings, total_steps=1).algorithm
    readout, actions = algorithm.target_actor[-1], []
    readout.weight.zero_()
    readout.bias.fill_(math.atanh(0.5))
    algorithm.target_critics.register_forward_pre_hook(lambda _, given: actions.append(given[1]))
    algorithm.gradient_step = lambda loss: None
    algorithm.update(algorithm.replay.sample(algorithm.settings.batch_size))
    assert {round(x, 4) for x in actions[0].flatten().tolist()} == expected


def test_the_critics_are_no_part_of_an_agents_footprint():
    path = train(TD3_CASE.on(Drift), total_steps=1).result.last_checkpoint
    actor_weights = (2 * 16 + 16) + (16 * 2 + 2)
    assert lightning_rl.evaluate(path, episodes=1).metrics["footprint_bytes"] == 4 * (
        actor_weights + 2 * 2
    )


@both
def test_prioritised_n_step_replay_resumes_exactly(case):
    config = case.on(Drift), {"algorithm": {"prioritized": True, "n_step": 3, "critic_lr": 0.01}}
    resumed = train(resume=train(*config, stop_at=64).result.last_checkpoint)
    assert differing(resumed.weights, train(*config).weights) == []


@pytest.mark.parametrize("algorithm", [SAC, TD3])
@pytest.mark.parametrize("high", [np.inf, np.finfo(np.float32).max])
def test_a_box_with_one_open_side_is_refused_by_name(algorithm, high):
    def make():
        env = OneState()
        env.action_space = gym.spaces.Box(np.float32([0, 0]), np.float32([1, high]))
        return env

    with pytest.raises(InputError, match=r"finite bounds .* Box\(0"):
        algorithm(make)


@pytest.mark.parametrize("algorithm", [SAC, TD3])
@pytest.mark.parametrize("network", [{"kind": "lstm"}, {"shared": True}], ids=str)
def test_a_network_that_cannot_be_trained_is_refused_by_key(algorithm, network):
    with pytest.raises(InputError, match=f"network.{next(iter(network))}"):
        algorithm("Pendulum-v1", network=network)
