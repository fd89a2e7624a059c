"""Recurrent policies in A2C and PPO, from collection to the loaded agent."""

import numpy as np
import pytest
import torch

import lightning_rl
from tests.support.envs import Drift, Probe
from tests.support.runs import train


class Recall(Probe):
    """Shows a cue, then blanks; the third action is paid if it matches the cue."""

    def observe(self):
        if self.t == 0:
            self.cue = self.np_random.choice([-1, 1])
        return np.float32([self.cue if self.t == 0 else 0])

    def pay(self, action):
        return float(self.t == 3 and self.is_high(action) == (self.cue > 0))


def fit(env, algorithm, network, steps):
    return train(
        env={"id": env, "num_envs": 16},
        algorithm={"lr": 0.02, "rollout_steps": 4, **algorithm},  # cuts episodes of Recall
        network={"hidden": [8], **network},
        total_steps=steps,
    )


def last_actions(agent):
    actions = []
    for cue in (-1, 1, 1, -1):
        agent.reset()
        actions.append([agent.act([x]) for x in (cue, 0, 0)][-1])
    return actions


@pytest.mark.parametrize(
    ("algorithm", "kind"),
    [({"name": "ppo", "epochs": 2}, "lstm"), ({"name": "a2c"}, "gru")],
    ids=["ppo-lstm", "a2c-gru"],
)
def test_an_agent_with_a_memory_recalls_a_cue(algorithm, kind):
    run = fit(Recall, algorithm, {"kind": kind}, steps=4000)
    assert last_actions(lightning_rl.load(run.result.last_checkpoint)) == [10, 11, 11, 10]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("whole_episodes", [False, True])
def test_the_update_replays_what_the_policy_computed_while_acting(shared, whole_episodes):
    settings = {"name": "ppo", "rollout_steps": 12, "whole_episodes": whole_episodes}
    algorithm = fit(Drift, settings, {"kind": "lstm", "shared": shared}, steps=1).algorithm
    policy, rollout = algorithm.policy, algorithm.collect()
    assert not rollout.state[rollout.starts].any()
    assert rollout.state[~rollout.starts].any(-1).all()

    batch = algorithm.estimate(rollout)
    replayed = algorithm.score(batch)
    outputs, _ = policy.actor_outputs(*map(rollout.flatten, (rollout.observation, rollout.state)))
    log_prob, _ = policy.head.score(outputs, None, rollout.flatten(rollout.action))
    torch.testing.assert_close(rollout.flatten(replayed.log_prob), log_prob)
    torch.testing.assert_close(rollout.flatten(replayed.value), rollout.flatten(batch.value))


def test_a_time_limit_bootstraps_with_the_memory_of_the_episode_that_it_cut():
    settings = {"name": "a2c", "gamma": 0.5, "gae_lambda": 0, "rollout_steps": 4}
    run = train(
        env={"id": Probe, "num_envs": 1, "max_episode_steps": 2},
        algorithm=settings,
        network={"kind": "gru", "hidden": [8]},
        total_steps=1,
    )
    policy = run.algorithm.policy
    state = policy.initial_state(1)
    for t in (0.0, 1.0):
        _, state = policy(torch.tensor([[t]]), state)
    expected = 1 + 0.5 * policy.value(torch.tensor([[2.0]]), state)
    torch.testing.assert_close(run.algorithm.estimate(run.algorithm.collect()).target[1], expected)
