"""Choosing among actions by ranked objectives (Skalse et al., 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Selection(NamedTuple):
    best: Tensor  # [..., objective, dimension]: each one's choice among those left to it
    survivors: Tensor  # [..., dimension, choice]: True where within every slack


def lexicographic_filter(
    values: Tensor,
    slack: Sequence[float],
    relative_slack: Sequence[float],
    allowed: Tensor | None = None,
) -> Selection:
    """Let each objective in turn drop the choices more than its slack below the best one left.

    `values` is `[..., objective, dimension, choice]`, most important first, and each dimension is
    filtered by itself. Objective i tolerates `slack[i] + relative_slack[i] * |best value|`.
    `allowed`, `[..., dimension, choice]`, holds the choices to start from. The best is taken over
    the survivors, so one always remains.
    """
    best = []
    for own, absolute, relative in zip(values.unbind(-3), slack, relative_slack, strict=True):
        if allowed is not None:
            own = own.masked_fill(~allowed, -torch.inf)
        top, choice = own.max(-1, keepdim=True)
        allowed = own >= _floor(top, absolute, relative)
        best.append(choice.squeeze(-1))
    assert allowed is not None
    return Selection(torch.stack(best, -2), allowed)


def lexicographic_floors(
    returns: Tensor, slack: Sequence[float], relative_slack: Sequence[float]
) -> Tensor:
    """The least that each objective accepts, among candidates `[candidate, objective]`."""
    best = lexicographic_filter(returns.T.unsqueeze(1), slack, relative_slack).best
    tops = returns.T.gather(1, best).squeeze(1)
    return torch.stack(list(map(_floor, tops, slack, relative_slack)))


def _floor(top: Tensor, absolute: float, relative: float) -> Tensor:
    return top - (absolute + relative * top.abs() if relative else absolute)
