import math

import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from lightning_rl.functional.squashing import smoothed_action, squashed_gaussian

pytestmark = pytest.mark.quick


def test_the_density_is_that_of_torchs_transformed_gaussian():
    torch.manual_seed(0)
    mean, log_sigma, draw = torch.randn(3, 50, 4, dtype=torch.float64).clamp(-1.5, 1.5)
    action, log_density = squashed_gaussian(mean, log_sigma, draw)
    reference = TransformedDistribution(Normal(mean, log_sigma.exp()), TanhTransform())
    torch.testing.assert_close(action.atanh(), mean + log_sigma.exp() * draw)
    torch.testing.assert_close(log_density, reference.log_prob(action).sum(-1))


@pytest.mark.parametrize("side", [-1, 1])
def test_a_saturated_action_keeps_its_density_and_a_gradient_back(side):
    mean = torch.tensor([50.0 * side], requires_grad=True)
    action, log_density = squashed_gaussian(mean, torch.zeros(1), torch.zeros(1))
    log_density.backward()
    assert action.item() == side
    assert log_density.item() == pytest.approx(100 - math.log(4) - math.log(2 * math.pi) / 2)
    assert mean.grad.item() == pytest.approx(2 * side)


def test_smoothing_clips_the_noise_and_then_the_action():
    action, noise = torch.tensor([[0.0, 0.0, 0.9, 0.9], [0.25, -2.0, 0.3, -2.0]])
    assert smoothed_action(action, noise, 0.5).tolist() == pytest.approx([0.25, -0.5, 1, 0.4])
