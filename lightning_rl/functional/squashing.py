"""Actions that are kept within [-1, 1]."""

import math

from torch import Tensor, nn

from lightning_rl.functional.shapes import check_same_shape

_LOG_OF_FOUR_SQRT_TWO_PI = math.log(4 * math.sqrt(2 * math.pi))


def squashed_gaussian(mean: Tensor, log_sigma: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
    """`tanh(mean + sigma * draw)` and its log-density, for a standard normal `draw`.

    The arguments are `[..., dimension]`, and the density is the joint one, `[...]`. The slope of
    tanh is taken as `4 exp(-2u) / (1 + exp(-2u))^2`, as `1 - tanh(u)^2` soon rounds to zero.
    """
    check_same_shape(mean, log_sigma, draw)
    u = mean.addcmul(log_sigma.exp(), draw)
    log_density = 2 * (u + nn.functional.softplus(-2 * u)) - log_sigma - 0.5 * draw.square()
    return u.tanh(), (log_density - _LOG_OF_FOUR_SQRT_TWO_PI).sum(-1)


def smoothed_action(action: Tensor, noise: Tensor, clip: float) -> Tensor:
    """TD3's target action: moved by `noise`, but by no more than `clip`, and not out of range."""
    check_same_shape(action, noise)
    return (action + noise.clamp(-clip, clip)).clamp(-1, 1)
