"""Q-learners on several action dimensions."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from lightning_rl.algorithms import DQN
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.q_policy import QPolicy
from tests.support.runs import train

# The best pair lies in the worst row and the worst column.
PAYOFF = np.float32([[10, -12, -12], [-12, 3, 3], [-12, 3, 3]])


class Matrix(gym.Env):
    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, sizes=(3, 3)):
        self.action_space = spaces.MultiDiscrete(sizes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(PAYOFF[action[0], action[1]]), True, False, {}


@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "dqn", "learning_starts": 100, "lr": 0.01},
        {"name": "pqn", "rollout_steps": 8, "epsilon_end": 1},
    ],
    ids=lambda x: x["name"],
)
def test_the_one_good_combination_is_found(algorithm):
    def score(**more):
        sections = {"env": {"id": f"{__name__}:Matrix"}, "eval": {"episodes": 1}}
        run = train(total_steps=3000, algorithm=algorithm | more, **sections)
        return run.algorithm.latest["eval/return_mean"]

    assert score() == 10
    assert score(joint_actions=False) == 3


@pytest.mark.parametrize(("sizes", "choices"), [((16, 16), (256,)), ((16, 17), (16, 17))])
def test_many_combinations_are_valued_apart(sizes, choices):
    assert DQN({"id": Matrix, "kwargs": {"sizes": sizes}}).policy.choices == choices


def test_a_combination_is_allowed_if_each_of_its_choices_is():
    space = spaces.MultiDiscrete([2, 4, 3])
    policy = QPolicy(Matrix.observation_space, space, NetworkConfig(), joint=True)
    choices = torch.arange(24)[:, None]
    actions = policy.to_action(choices)
    assert torch.equal(policy.to_choice(actions), choices)
    assert len({tuple(x) for x in actions.tolist() if np.array(x) in space}) == 24
    masks = torch.rand(50, 3, 4, generator=torch.Generator().manual_seed(0)) < 0.7
    expected = [[all(m[d, c] for d, c in enumerate(a)) for a in actions] for m in masks]
    assert policy.allowed(masks)[:, 0].tolist() == expected
