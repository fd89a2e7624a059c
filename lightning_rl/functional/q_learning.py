"""Choosing actions from action values, and looking up their values.

An action makes one choice in each of its dimensions: a `Discrete` space has one dimension, and a
`MultiDiscrete` space several. The value of an action is the mean over its dimensions.
"""

import torch
from torch import Tensor


def best_actions(values: Tensor, allowed: Tensor | None = None) -> Tensor:
    """Find the allowed choice with the highest value in each dimension.

    Args:
        values: Action values, `[..., batch, dimension, choice]`.
        allowed: True for the choices that may be taken, `[batch, dimension, choice]`, or None.

    Returns:
        The indices of the choices, `[..., batch, dimension]`.
    """
    return (values if allowed is None else values.masked_fill(~allowed, -torch.inf)).argmax(-1)


def random_actions(
    shape: tuple[int, ...], allowed: Tensor | None, generator: torch.Generator | None
) -> Tensor:
    """Sample uniformly among the allowed choices in each dimension.

    Args:
        shape: `(batch, dimension, choice)`.
        allowed: True for the choices that may be taken, `[batch, dimension, choice]`, or None.
        generator: The source of randomness. None uses torch's global generator.

    Returns:
        The indices of the choices, `[batch, dimension]`.
    """
    device = generator.device if generator else None
    return best_actions(torch.rand(shape, generator=generator, device=device), allowed)


def action_value(values: Tensor, choice: Tensor) -> Tensor:
    """Look up the value of given actions.

    Args:
        values: Action values, `[..., batch, dimension, choice]`.
        choice: The indices of the choices, `[batch, dimension]` or `[..., batch, dimension]`.

    Returns:
        The mean over dimensions of the chosen values, `[..., batch]`.
    """
    chosen = values.gather(-1, choice.unsqueeze(-1).expand(*values.shape[:-1], 1))
    return chosen.view(values.shape[:-2]) if values.shape[-2] == 1 else chosen.mean((-2, -1))


def best_value(values: Tensor, allowed: Tensor | None = None) -> Tensor:
    """Compute the value of the best allowed action.

    Args:
        values: Action values, `[..., batch, dimension, choice]`.
        allowed: True for the choices that may be taken, `[batch, dimension, choice]`, or None.

    Returns:
        The values, `[..., batch]`. They are finite even if no action is allowed, as can happen at
        the end of an episode.
    """
    if allowed is None and values.shape[-2] == 1:
        return values.amax((-2, -1))
    return action_value(values, best_actions(values, allowed))


def double_value(online: Tensor, target: Tensor, allowed: Tensor | None = None) -> Tensor:
    """Compute the double Q-learning value (van Hasselt et al., 2016).

    Args:
        online: The values that select the action, `[..., batch, dimension, choice]`.
        target: The values that evaluate it, `[..., batch, dimension, choice]`.
        allowed: True for the choices that may be taken, `[batch, dimension, choice]`, or None.

    Returns:
        The value in `target` of the best action in `online`, `[..., batch]`.
    """
    return action_value(target, best_actions(online, allowed))


def existing_choices(sizes: tuple[int, ...]) -> Tensor | None:
    """Mark the real choices where action dimensions are padded to the size of the largest.

    Args:
        sizes: The number of choices in each dimension.

    Returns:
        True for the choices that are not padding, `[dimension, choice]`, or None if all
        dimensions have the same size.
    """
    exists = torch.arange(max(sizes)) < torch.tensor(sizes).unsqueeze(1)
    return None if exists.all() else exists
