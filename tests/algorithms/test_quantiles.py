"""Quantile regression, in DQN and in TQC."""

import numpy as np
import pytest
import torch

from lightning_rl.algorithms import DQN, TQC, LexicographicDQN
from lightning_rl.errors import InputError, SettingError
from lightning_rl.functional.quantiles import quantile_huber_loss, truncated_mixture
from tests.support.envs import OneState
from tests.support.runs import train


def test_the_loss_and_its_gradient_match_the_papers_double_sum():
    generator = torch.Generator().manual_seed(0)
    quantiles = (2 * torch.randn(4, 3, generator=generator)).requires_grad_()
    targets = 2 * torch.randn(5, 3, generator=generator)
    expected = torch.zeros(3)
    for b, i, j in np.ndindex(3, 4, 5):
        u, tau = targets[j, b] - quantiles[i, b], (2 * i + 1) / 8
        huber = u**2 / 2 if abs(u) <= 1 else abs(u) - 0.5
        expected[b] += abs(tau - float(u < 0)) * huber / 20
    loss = quantile_huber_loss(quantiles, targets)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), quantiles) for x in (loss, expected)))


def test_the_largest_quantiles_are_dropped_whichever_critic_gave_them():
    by_critic = torch.tensor([[1.0, 9.0, 8.0], [3.0, 2.0, 4.0]])
    assert truncated_mixture(by_critic.T.unsqueeze(-1), 1).flatten().tolist() == [1, 2, 3, 4]


class Lottery(OneState):
    """One step, which pays 0, 10, 10, 20 or 40 with equal chances."""

    def __init__(self, actions):
        super().__init__(actions, length=1)

    def pay(self, action):
        return self.np_random.choice([0.0, 10.0, 10.0, 20.0, 40.0])


@pytest.mark.parametrize(("name", "actions"), [("dqn", "discrete"), ("tqc", "box")])
def test_learned_quantiles_match_a_known_distribution_of_rewards(name, actions):
    settings = {"name": name, "quantiles": 5, "normalize_rewards": False, "learning_starts": 1600}
    settings |= {"lr": 0.03, "lr_schedule": "linear", "updates_per_rollout": 8, "batch_size": 64}
    env = {"id": Lottery, "kwargs": {"actions": actions}}
    run = train(algorithm=settings, env=env, network={"hidden": [32]}, total_steps=3200)
    policy, observation = run.agent.policy, torch.ones(1, 1)
    if name == "dqn":
        learned = policy.quantiles(observation).flatten(1)
    else:
        action = policy(observation, policy.initial_state(1))[0]
        learned = policy.critics(observation, action).flatten(1)
    for each in learned.T.tolist():  # the Huber loss moves each by up to its threshold of one
        assert each == pytest.approx([0, 10, 10, 20, 40], abs=1.5)


@pytest.mark.parametrize("variant", ["plain", "double"])
def test_dqns_target_is_the_distribution_of_the_allowed_action_with_the_best_mean(variant):
    model = DQN("MountainCar-v0", variant=variant, quantiles=2, network={"hidden": []})
    by_action = {"policy": [[0, 9], [5, 5], [50, 50]], "target": [[-4, 10], [1, 2], [50, 50]]}
    for name, quantiles in by_action.items():
        readout = getattr(model, name).q.readout.requires_grad_(False)
        readout.weight.zero_()
        readout.bias.copy_(torch.tensor(quantiles).T.flatten())

    class Batch:
        next_observation, next_action_mask = torch.zeros(1, 2), torch.tensor([[[1, 1, 0]]]).bool()
        reward, discount = torch.tensor([1.0]), torch.tensor([0.5])

    expected = {"plain": [1 - 4 / 2, 1 + 10 / 2], "double": [1 + 1 / 2, 1 + 2 / 2]}
    assert model.targets(Batch).flatten().tolist() == expected[variant]


def test_sac_cannot_start_from_quantile_critics():
    config = {"env": "Pendulum-v1", "total_steps": 8, "network": {"hidden": [4]}}
    checkpoint = train(config, algorithm={"name": "tqc"}).result.last_checkpoint
    with pytest.raises(InputError, match="quantiles, which SAC does not have"):
        train(config, algorithm={"name": "sac"}, init_from=checkpoint)


@pytest.mark.parametrize(
    ("algorithm", "settings", "key"),
    [
        (TQC, {"quantiles": 2}, "dropped_quantiles"),
        (DQN, {"quantiles": 2, "variant": "phe"}, "quantiles"),
        (LexicographicDQN, {"quantiles": 2}, "quantiles"),
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(algorithm, settings, key):
    with pytest.raises(SettingError, match=f"algorithm.{key}"):
        algorithm("deep-sea-treasure-v0", **settings)
