"""Quantile regression. The first axis of every tensor is that of the quantiles."""

import torch
from torch import Tensor, nn

from lightning_rl.functional.shapes import check_same_shape


def quantile_huber_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Compute the quantile Huber loss (Dabney et al., 2018).

    For `u = targets[j] - quantiles[i]`, it is `|tau_i - [u < 0]| * huber(u)`.

    Args:
        quantiles: The predicted quantiles, `[N, ...]`, at the levels `tau_i = (i + 1/2) / N`.
        targets: Equally likely samples of the return, `[K, ...]`, with no gradient.

    Returns:
        The mean over `i` and `j`, `[...]`.
    """
    check_same_shape(quantiles[0], targets[0])
    count = len(quantiles)
    tau = (torch.arange(count, dtype=quantiles.dtype, device=quantiles.device) + 0.5) / count
    quantile, target = torch.broadcast_tensors(quantiles, targets.unsqueeze(1))  # [j, i, ...]
    with torch.no_grad():
        is_below = (quantile - target).sign_().relu_()  # faster than a comparison
        weight = is_below.sub_(tau.view(-1, *[1] * (quantiles.ndim - 1))).abs_()
    return (weight * nn.functional.huber_loss(quantile, target, reduction="none")).mean(0).mean(0)


def truncated_mixture(quantiles: Tensor, dropped: int) -> Tensor:
    """Pool the critics' quantiles and drop the largest, as in TQC (Kuznetsov et al., 2020).

    Args:
        quantiles: Each critic's quantiles, `[N, member, batch]`.
        dropped: How many of the pooled quantiles to drop per critic.

    Returns:
        The rest in ascending order, `[(N - dropped) * members, batch]`.
    """
    count, members, _ = quantiles.shape
    return quantiles.flatten(0, 1).sort(0).values[: (count - dropped) * members]
