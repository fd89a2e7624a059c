"""The one transform from an env's rewards to those that are learned from."""

import pytest
import torch

from lightning_rl.algorithms import MAPPO, PPO, LexicographicPPO
from lightning_rl.core.rewards import (
    RewardNormalizer,
    RewardSettings,
    RewardUnits,
    transform_rewards,
)

pytestmark = pytest.mark.quick

GOES_ON = torch.zeros(3, dtype=torch.bool)


def normalizer(**settings):
    return RewardNormalizer(RewardSettings(**settings), PPO("CartPole-v1").reward_layout)


def test_rewards_are_clipped_then_normalised_then_scaled():
    units = RewardUnits(spread=2)
    settings = RewardSettings(normalize_rewards=units, reward_clip=8, reward_scale=10)
    raw = torch.tensor([100.0, -4, 0])
    reward = transform_rewards(settings, raw, GOES_ON, running_scale=lambda x: x + 1)
    assert reward.tolist() == [50, -10, 10]


def test_padding_gets_no_reward():
    settings = RewardSettings(normalize_rewards=RewardUnits(baseline=100))
    reward = transform_rewards(settings, torch.zeros(3), GOES_ON, torch.tensor([True, False, True]))
    assert reward.tolist() == pytest.approx([-1, 0, -1])


@pytest.mark.parametrize("seed", range(5))
def test_normalising_moves_the_return_of_an_episode_of_any_length_alike(seed):
    """So the best policy stays the same, even where ending early avoids a cost."""
    generator = torch.Generator().manual_seed(seed)
    length = int(torch.randint(2, 30, (), generator=generator))
    reward = 50 + 20 * torch.randn(length, generator=generator, dtype=torch.float64)
    terminated, discounts = torch.arange(length) == length - 1, 0.9 ** torch.arange(length).double()
    running = normalizer(gamma=0.9)
    running.update(reward, terminated)
    units = RewardUnits(baseline=float(running.baseline), spread=float(running.spread))
    expected = (float(reward @ discounts) - units.baseline) / units.spread
    fixed = transform_rewards(
        RewardSettings(gamma=0.9, normalize_rewards=units), reward, terminated
    )
    whole = running(reward @ discounts, torch.zeros(1))  # as one n-step transition
    returns = running.convert_steps(reward, terminated) @ discounts, fixed @ discounts, whole
    assert [float(x) for x in returns] == pytest.approx([expected] * 3, abs=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e6, 0), (1e-3, 1000), (100, -100)])
def test_rewards_in_any_units_come_out_standardised(scale, shift):
    noise = torch.randn(4000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    reward, never = scale * (noise + shift), torch.zeros(4000, dtype=torch.bool)
    running = normalizer()
    for part in reward.split(100):
        running.update(part, never[:100])
    torch.testing.assert_close(running.convert_steps(reward, never), noise, atol=0.1, rtol=0.05)


def test_the_units_never_jump_as_rewards_grow_out_of_the_usual_range():
    running, spreads, signs = normalizer(), [], torch.tensor([1.0, -1])
    for size in torch.linspace(1, 40, 2000):
        running.update(size * signs, GOES_ON[:2])
        spreads.append(float(running.spread))
    assert (spreads[0], spreads[-1]) == (1, pytest.approx(23.4, abs=0.1))
    assert torch.tensor(spreads).log().diff().max() < 0.02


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
