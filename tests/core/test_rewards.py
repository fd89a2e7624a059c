"""The one transform from an env's rewards to those that are learned from."""

import pytest
import torch

from lightning_rl.algorithms import MAPPO, PPO, LexicographicPPO
from lightning_rl.core.normalization import Normalization
from lightning_rl.core.rewards import RewardSettings, transform_rewards

pytestmark = pytest.mark.quick

GOES_ON = torch.zeros(3, dtype=torch.bool)


def test_rewards_are_clipped_then_normalised_then_scaled():
    settings = RewardSettings(normalize_rewards=True, reward_clip=8, reward_scale=10)
    units = Normalization(rewards=True, spread=2)
    reward = transform_rewards(
        settings, units, torch.tensor([100.0, -4, 0]), GOES_ON, running_scale=lambda x: x + 1
    )
    assert reward.tolist() == [50, -10, 10]


def test_default_settings_leave_the_rewards_as_they_are():
    reward, settings = torch.tensor([1.0, 2, 3]), RewardSettings(normalize_rewards=False)
    assert transform_rewards(settings, Normalization(spread=5), reward, GOES_ON) is reward


@pytest.mark.parametrize("seed", range(5))
def test_normalising_moves_the_return_of_an_episode_of_any_length_alike(seed):
    """So the best policy stays the same, even where ending early avoids a cost."""
    generator = torch.Generator().manual_seed(seed)
    length = int(torch.randint(1, 30, (), generator=generator))
    reward = torch.randn(length, generator=generator, dtype=torch.float64)
    terminated, discounts = torch.arange(length) == length - 1, 0.9 ** torch.arange(length)
    settings = RewardSettings(gamma=0.9, normalize_rewards=True)
    units = Normalization(rewards=True, baseline=7, spread=3)
    shaped = transform_rewards(settings, units, reward, terminated)
    before, after = (float((x * discounts).sum()) for x in (reward, shaped))
    assert after == pytest.approx((before - 7) / 3, abs=1e-5)


def test_padding_gets_no_reward():
    settings, valid = RewardSettings(normalize_rewards=True), torch.tensor([True, False, True])
    units = Normalization(rewards=True, baseline=100)
    reward = transform_rewards(settings, units, torch.zeros(3), GOES_ON, valid)
    assert reward.tolist() == pytest.approx([-1, 0, -1])


@pytest.mark.parametrize(
    ("algorithm", "env", "shape", "groups"),
    [
        (PPO, "CartPole-v1", (), None),
        (LexicographicPPO, "deep-sea-treasure-v0", (2,), None),
        (MAPPO, "mpe2.simple_spread_v4:parallel_env", (3,), [3]),
    ],
)
def test_the_layout_has_a_reward_for_each_objective_or_agent(algorithm, env, shape, groups):
    layout = algorithm(env).reward_layout
    assert (layout.shape, layout.groups and list(layout.groups)) == (shape, groups)
