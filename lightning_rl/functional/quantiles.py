"""Quantile regression. The first axis of every tensor is that of the quantiles."""

import torch
from torch import Tensor, nn

from lightning_rl.functional.shapes import check_same_shape


def quantile_huber_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """`|tau_i - [u < 0]| * huber(u)` for `u = target_j - quantile_i` (Dabney et al., 2018).

    Takes `quantiles`, `[N, ...]`, at the levels `tau_i = (i + 1/2) / N`, and equally likely
    `targets`, `[K, ...]`, and gives the mean over i and j, `[...]`.
    """
    check_same_shape(quantiles[0], targets[0])
    count, like = len(quantiles), quantiles.detach()
    tau = (torch.arange(count, dtype=like.dtype, device=like.device) + 0.5) / count
    quantile, target = torch.broadcast_tensors(quantiles, targets.unsqueeze(1))  # [j, i, ...]
    with torch.no_grad():
        is_below = (quantile - target).sign_().relu_()  # a comparison is several times slower
        weight = is_below.sub_(tau.view(-1, *[1] * (quantiles.ndim - 1))).abs_()
    return (weight * nn.functional.huber_loss(quantile, target, reduction="none")).mean(0).mean(0)


def truncated_mixture(quantiles: Tensor, dropped: int) -> Tensor:
    """The critics' quantiles `[N, member, batch]` pooled, less the `dropped` largest for each.

    Gives `[(N - dropped) * members, batch]` (Kuznetsov et al., 2020).
    """
    count, members, _ = quantiles.shape
    return quantiles.flatten(0, 1).sort(0).values[: (count - dropped) * members]
