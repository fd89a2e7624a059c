"""Actor-critic losses. Each returns one value per sample, and the caller takes the mean."""

import torch
from torch import Tensor

from lightning_rl.functional.shapes import check_same_shape


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """Compute the policy gradient loss `-log_prob * advantage`.

    Args:
        log_prob: The log-probability of each action under the current policy, `[...]`.
        advantage: The advantage of each action, `[...]`, with no gradient.

    Returns:
        The loss of each sample, `[...]`.
    """
    check_same_shape(log_prob, advantage)
    return -log_prob * advantage


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clip: float | Tensor) -> Tensor:
    """Compute PPO's loss `-min(r A, clamp(r, 1 - clip, 1 + clip) A)` (Schulman et al., 2017).

    Args:
        ratio: `r`, each action's current probability divided by that when it was taken, `[...]`.
        advantage: `A`, the advantage of each action, `[...]`, with no gradient.
        clip: How far the ratio may move from 1: a number or a scalar tensor.

    Returns:
        The loss of each sample, `[...]`.
    """
    check_same_shape(ratio, advantage)
    unclipped = ratio * advantage
    clipped = ratio.detach().clamp(1 - clip, 1 + clip) * advantage  # type: ignore[arg-type]
    # The minimum, with a cheaper backward pass: where `clipped` is lower, the gradient is zero.
    return -torch.where(unclipped <= clipped, unclipped, clipped)


def value_loss(value: Tensor, target: Tensor) -> Tensor:
    """Compute the squared error `(value - target)^2`, with no factor of a half.

    Args:
        value: The critic's prediction, `[...]`.
        target: The return to predict, `[...]`, with no gradient.

    Returns:
        The loss of each sample, `[...]`.
    """
    check_same_shape(value, target)
    return (value - target).square()


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """Compute the larger of the squared errors of `value` and of `value` clipped near `old_value`.

    Args:
        value: The critic's prediction, `[...]`.
        old_value: Its prediction before the update, `[...]`.
        target: The return to predict, `[...]`, with no gradient.
        clip: How far the clipped value may be from `old_value`.

    Returns:
        The loss of each sample, `[...]`.
    """
    check_same_shape(value, old_value)
    clipped = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(value_loss(value, target), value_loss(clipped, target))


def expectile_loss(error: Tensor, expectile: float) -> Tensor:
    """Compute `|expectile - [error < 0]| * error^2`, whose minimum is that expectile of the target.

    Args:
        error: The target minus the prediction, `[...]`.
        expectile: A level between 0 and 1. At 0.5 the minimum is the mean.

    Returns:
        The loss of each sample, `[...]`.
    """
    return (expectile - (error < 0).to(error.dtype)).abs() * error.square()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """Estimate KL(old || new) as `r - 1 - log(r)`, which is unbiased and never negative.

    Args:
        log_ratio: `log(r)`, the new minus the old log-probability of each action, `[...]`. The
            actions must have been sampled from the old policy.

    Returns:
        The estimate from each sample, `[...]`.
    """
    return log_ratio.expm1() - log_ratio
