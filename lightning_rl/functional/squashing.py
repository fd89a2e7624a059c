"""Actions that are kept within [-1, 1]."""

import math

from torch import Tensor, nn

from lightning_rl.functional.shapes import check_same_shape

_LOG_OF_FOUR_SQRT_TWO_PI = math.log(4 * math.sqrt(2 * math.pi))


def squashed_gaussian(mean: Tensor, log_sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the sample `tanh(mean + sigma * noise)` and its log-density, as in SAC.

    The derivative of `tanh(u)` is computed as `4 exp(-2u) / (1 + exp(-2u))^2`, because
    `1 - tanh(u)^2` rounds to zero for large `u`.

    Args:
        mean: The Gaussian's mean, `[..., dimension]`.
        log_sigma: The log of its standard deviation, `[..., dimension]`.
        noise: Standard normal samples, `[..., dimension]`.

    Returns:
        The action, `[..., dimension]`, and its log-density summed over dimensions, `[...]`.
    """
    check_same_shape(mean, log_sigma, noise)
    u = mean.addcmul(log_sigma.exp(), noise)
    log_density = 2 * (u + nn.functional.softplus(-2 * u)) - log_sigma - 0.5 * noise.square()
    return u.tanh(), (log_density - _LOG_OF_FOUR_SQRT_TWO_PI).sum(-1)


def smoothed_action(action: Tensor, noise: Tensor, clip: float) -> Tensor:
    """Add clipped noise to an action, for TD3's target policy smoothing.

    Args:
        action: The target actor's action in [-1, 1], `[..., dimension]`.
        noise: The noise, already scaled, `[..., dimension]`.
        clip: The largest magnitude of noise to add.

    Returns:
        The noisy action, clamped to [-1, 1], `[..., dimension]`.
    """
    check_same_shape(action, noise)
    return (action + noise.clamp(-clip, clip)).clamp(-1, 1)
