import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from lightning_rl.functional.losses import (
    approximate_kl,
    clipped_surrogate_loss,
    clipped_value_loss,
)

pytestmark = pytest.mark.quick


def test_the_clip_removes_the_incentive_to_move_further_but_not_to_come_back():
    ratio = torch.tensor([1.5, 0.5, 1.5, 0.5], requires_grad=True)
    loss = clipped_surrogate_loss(ratio, torch.tensor([2.0, 2.0, -2.0, -2.0]), clip=0.2)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-2.4, -1.0, 3.0, 1.6])
    assert ratio.grad.tolist() == [0, -2, 2, 0]


def test_the_clipped_value_loss_is_the_larger_of_the_two_errors():
    value, old, target = torch.tensor([[3.0, -3.0], [0.0, 0.0], [4.0, 4.0]])
    assert clipped_value_loss(value, old, target, clip=1.0).tolist() == [9, 49]


def test_the_kl_estimate_has_the_right_expectation():
    old, new = Categorical(torch.tensor([0.2, 0.8])), Categorical(torch.tensor([0.6, 0.4]))
    estimate = approximate_kl(new.logits - old.logits)
    torch.testing.assert_close(old.probs @ estimate, kl_divergence(old, new))
