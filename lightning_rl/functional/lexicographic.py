"""Choosing among actions by ranked objectives (Skalse et al., 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Selection(NamedTuple):
    """The result of `lexicographic_filter`.

    Attributes:
        best: Each objective's best choice among those that the more important objectives left,
            `[..., objective, dimension]`.
        survivors: True for the choices within every objective's slack, `[..., dimension, choice]`.
    """

    best: Tensor
    survivors: Tensor


def lexicographic_filter(
    values: Tensor,
    slack: Sequence[float],
    relative_slack: Sequence[float],
    allowed: Tensor | None = None,
) -> Selection:
    """Drop, for each objective in turn, the choices more than its slack below the best one left.

    Objective `i` tolerates `slack[i] + relative_slack[i] * |best value|`. Each action dimension is
    filtered independently, and at least one choice always remains.

    Args:
        values: Action values, `[..., objective, dimension, choice]`, in order of importance.
        slack: The absolute tolerance of each objective.
        relative_slack: The tolerance of each objective, as a fraction of its best value.
        allowed: True for the choices to start from, `[..., dimension, choice]`. None allows all.

    Returns:
        Each objective's best choice, and the choices that remain.
    """
    best = []
    for value, absolute, relative in zip(values.unbind(-3), slack, relative_slack, strict=True):
        if allowed is not None:
            value = value.masked_fill(~allowed, -torch.inf)
        top, choice = value.max(-1, keepdim=True)
        allowed = value >= _floor(top, absolute, relative)
        best.append(choice.squeeze(-1))
    assert allowed is not None
    return Selection(torch.stack(best, -2), allowed)


def lexicographic_floors(
    returns: Tensor, slack: Sequence[float], relative_slack: Sequence[float]
) -> Tensor:
    """Compute the lowest return that each objective accepts among some candidates.

    Args:
        returns: The candidates' returns, `[candidate, objective]`, most important objective first.
        slack: The absolute tolerance of each objective.
        relative_slack: The tolerance of each objective, as a fraction of its best return.

    Returns:
        The thresholds, `[objective]`.
    """
    best = lexicographic_filter(returns.T.unsqueeze(1), slack, relative_slack).best
    tops = returns.T.gather(1, best).squeeze(1)
    return torch.stack(list(map(_floor, tops, slack, relative_slack)))


def _floor(top: Tensor, absolute: float, relative: float) -> Tensor:
    return top - (absolute + relative * top.abs() if relative else absolute)
