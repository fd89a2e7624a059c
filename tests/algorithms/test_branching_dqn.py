import gymnasium as gym
import numpy as np
import pytest
import torch

from lightning_rl.algorithms import BranchingDQN
from lightning_rl.errors import InputError
from tests.conformance.cases.dqn import DQN
from tests.support.runs import differing, train

LOW, HIGH = np.float32([[0, -3, 10]]), np.float32([[4, -1, 18]])


class Aim(gym.Env):
    """One step, paid by closeness to an upper bound, a lower bound and a point between."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Box(LOW, HIGH)
    goal = np.float32([[4, -3, 12]])

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, -float((abs(action - self.goal) / (HIGH - LOW)).sum()), True, False, {}


@pytest.mark.parametrize(
    ("bins", "span", "first_dimension"),
    [(2, 1, [0, 4]), (5, 1, [0, 1, 2, 3, 4]), (3, 0.5, [1, 2, 3])],
)
def test_bins_are_even_and_reach_both_ends_of_their_span(bins, span, first_dimension):
    policy = BranchingDQN(env=Aim, bins=bins, bin_span=span).policy
    choices = torch.arange(bins).unsqueeze(1).expand(-1, 3)
    grid = policy.actions.decode(policy.to_action(choices).numpy())
    fractions = np.reshape(first_dimension, (-1, 1, 1)) / 4
    assert np.array_equal(grid, LOW + fractions * (HIGH - LOW))


def test_every_bin_is_recovered_from_its_stored_action():
    for bins, span in [(2, 1), (7, 0.3), (100, 0.01), (1024, 1)]:
        policy = BranchingDQN(env=Aim, bins=bins, bin_span=span).policy
        choices = torch.arange(bins)
        assert torch.equal(policy.to_choice(policy.to_action(choices)), choices)


def config(**settings):
    return {"env": Aim, "algorithm": {**DQN, "name": "branching_dqn", "bins": 5, **settings}}


def test_each_dimension_finds_its_own_best_bin():
    run = train(config(buffer_size=1000, epsilon_end=1), total_steps=1500)
    assert np.array_equal(run.agent.act(0), Aim.goal)


@pytest.mark.parametrize("variant", ["noisy", "bootstrapped", "phe", "langevin"])
def test_every_way_to_explore_trains_and_loads(variant):
    run = train(config(variant=variant), total_steps=96)
    assert any(name.startswith("policy.q.") for name in differing(run.weights, run.initial))
    assert Aim.action_space.contains(run.agent.act(0))


def test_larger_actions_come_within_reach_and_a_saved_agent_keeps_its_span():
    growing = config(initial_span=0.5, growth_steps=200, epsilon_end=1)
    stopped = train(growing, total_steps=320, stop_at=100)
    assert stopped.agent.policy.allowed(None)[0].tolist() == [False, True, True, True, False]
    rest = train(resume=stopped.result.last_checkpoint)
    largest = [x.action.abs().max().item() for x in stopped.rollouts + rest.rollouts]
    assert largest == [0.5] * 7 + [1] * 3  # of rollouts that begin at steps 0, 32, 64...
    assert rest.result.fast_path == "native"


def test_a_longer_run_takes_no_bins_away_and_a_fine_tuned_one_has_its_own_span():
    path = train(config(initial_span=0.5), total_steps=96).result.last_checkpoint
    assert train(config(), init_from=path, total_steps=32).agent.policy.allowed(None) is None
    assert train(resume=path, total_steps=9600, stop_at=0).agent.policy.span == 1


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Aim, {"initial_span": 0.3}, "at least two bins"),
        (Aim, {"growth_steps": 5}, "needs algorithm.initial_span"),
        ("CartPole-v1", {"initial_span": 1}, "is for a Box"),
    ],
)
def test_a_span_that_cannot_grow_is_refused(env, settings, message):
    with pytest.raises(InputError, match=message):
        BranchingDQN(env, **settings)
