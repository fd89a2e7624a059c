"""Choosing and valuing actions.

Action values are `[..., batch, dimension, choice]`, and a whole action's value is the mean over
its dimensions. `allowed`, `[batch, dimension, choice]`, is True for the choices that may be taken.
"""

import torch
from torch import Tensor


def best_actions(values: Tensor, allowed: Tensor | None = None) -> Tensor:
    """The best choice in each dimension, `[..., batch, dimension]`."""
    return (values if allowed is None else values.masked_fill(~allowed, -torch.inf)).argmax(-1)


def random_actions(
    shape: tuple[int, ...], allowed: Tensor | None, generator: torch.Generator | None
) -> Tensor:
    """A uniform draw among the allowed choices, for values of this `shape`."""
    device = generator.device if generator else None
    return best_actions(torch.rand(shape, generator=generator, device=device), allowed)


def action_value(values: Tensor, choice: Tensor) -> Tensor:
    """The value, `[..., batch]`, of choices `[batch, dimension]` or `[..., batch, dimension]`."""
    chosen = values.gather(-1, choice.unsqueeze(-1).expand(*values.shape[:-1], 1))
    return chosen.view(values.shape[:-2]) if values.shape[-2] == 1 else chosen.mean((-2, -1))


def best_value(values: Tensor, allowed: Tensor | None = None) -> Tensor:
    """The value of the best action. Finite even at an episode's end, where none is allowed."""
    if allowed is None and values.shape[-2] == 1:
        return values.amax((-2, -1))
    return action_value(values, best_actions(values, allowed))


def double_value(online: Tensor, target: Tensor, allowed: Tensor | None = None) -> Tensor:
    """What `target` makes of the action that `online` picks (van Hasselt et al., 2016)."""
    return action_value(target, best_actions(online, allowed))
