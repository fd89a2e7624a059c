"""XQC's categorical critics and normalised networks."""

import numpy as np
import pytest
import torch

from lightning_rl.algorithms import XQC
from lightning_rl.errors import SettingError
from lightning_rl.functional.categorical import project_onto_atoms
from lightning_rl.nn.batch_normalized import BatchNorm
from tests.support.envs import OneState
from tests.support.runs import train

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("seed", range(3))
def test_the_projection_is_that_of_the_c51_paper(seed):
    generator = torch.Generator().manual_seed(seed)
    atoms = torch.linspace(-2, 2, 9)
    mass = torch.rand(6, 9, generator=generator).softmax(-1)
    position = 2 * torch.randn(6, 9, generator=generator)
    position[0] = atoms  # a mass that lands on an atom must not be lost
    nearness = 1 - (position.clamp(-2, 2)[:, :, None] - atoms).abs() / 0.5
    expected = (mass[:, :, None] * nearness.clamp(min=0)).sum(1)
    torch.testing.assert_close(project_onto_atoms(mass, position, 2.0), expected)


def test_batch_norm_matches_torchs_and_moves_its_statistics_only_when_asked():
    x = 3 + 2 * torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    layer = BatchNorm((4,)).train()
    torch.testing.assert_close(layer(x), x / (1 + 1e-5) ** 0.5)
    assert not layer.mean.any()
    torch.testing.assert_close(layer(x, by_batch=True), torch.nn.BatchNorm1d(4)(x))
    torch.testing.assert_close(layer.mean, 0.01 * x.mean(0))


def test_a_sensor_that_is_nearly_always_zero_is_not_magnified_without_bound():
    layer = BatchNorm((2,), is_input=True)
    layer.variance.copy_(torch.tensor([0.0, 4.0]))
    expected = torch.tensor([[5.0, 0.5]])
    torch.testing.assert_close(layer(torch.ones(1, 2)), expected)
    torch.testing.assert_close(layer(-torch.ones(1, 2)), -expected)


class Salary(OneState):
    def __init__(self, reward):
        super().__init__("box")
        self.reward = reward

    def pay(self, action):
        return self.reward


@pytest.mark.parametrize("reward", [1e-3, -500.0])
def test_values_are_in_the_rewards_units_and_weights_keep_unit_length(reward):
    settings = {"name": "xqc", "gamma": 0.5, "lr": 0.03, "tau": 0.5, "learning_starts": 64}
    settings |= {"updates_per_rollout": 12, "batch_size": 16, "rollout_steps": 4}
    env = {"id": Salary, "kwargs": {"reward": reward}, "max_episode_steps": 3}
    policy = train(
        algorithm=settings, env=env, network={"hidden": [16]}, total_steps=1200
    ).agent.policy
    values = policy.critics(policy.prepare(torch.ones(1, 1)), torch.zeros(1, policy.actions.size))
    np.testing.assert_allclose(values.detach(), reward / (1 - 0.5), rtol=0.1)
    for weight in (policy.actor[-1].weight, policy.critics.readout.weight):
        np.testing.assert_allclose(weight.detach().norm(dim=1), 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "key"),
    [({"network": {"layer_norm": True}}, "network.layer_norm"), ({"atoms": 1}, "atoms")],
)
def test_what_it_cannot_use_is_refused_by_name(arguments, key):
    with pytest.raises(SettingError, match=key):
        XQC("Pendulum-v1", **arguments)
