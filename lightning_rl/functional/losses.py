"""Actor-critic losses. Each gives one value a sample, and the caller takes the weighted mean."""

from typing import Any

import torch
from torch import Tensor

from lightning_rl.functional.shapes import check_same_shape


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """`-log pi(a) * A`."""
    check_same_shape(log_prob, advantage)
    return -log_prob * advantage


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clip: Any) -> Tensor:
    """PPO's pessimistic bound (Schulman et al., 2017) on the ratio of new to old probability."""
    check_same_shape(ratio, advantage)
    plain, clipped = ratio * advantage, ratio.detach().clamp(1 - clip, 1 + clip) * advantage
    # The minimum, with a cheaper backward pass: where `clipped` is the lower, it has no gradient.
    return -torch.where(plain <= clipped, plain, clipped)


def value_loss(value: Tensor, target: Tensor) -> Tensor:
    """`(R - V)^2`, with no factor of a half."""
    check_same_shape(value, target)
    return (value - target).square()


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """The worse of the value loss and that of a value kept within `clip` of `old_value`."""
    check_same_shape(value, old_value)
    kept_near = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(value_loss(value, target), value_loss(kept_near, target))


def expectile_loss(error: Tensor, expectile: float) -> Tensor:
    """`|tau - [u < 0]| u^2` for `u = target - value`: least at the target's `tau` expectile."""
    return (expectile - (error < 0).to(error.dtype)).abs() * error.square()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """An unbiased, non-negative estimate of KL(old || new) from `log(new / old)`."""
    return log_ratio.expm1() - log_ratio
