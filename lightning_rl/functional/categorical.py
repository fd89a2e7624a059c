"""Distributions of the return over evenly spaced atoms (Bellemare et al., 2017)."""

import torch
from torch import Tensor

from lightning_rl.functional.shapes import check_same_shape


def project_onto_atoms(mass: Tensor, position: Tensor, limit: float) -> Tensor:
    """Share each mass between the two atoms nearest to its position, which keeps the mean.

    Args:
        mass: Probabilities, `[..., atom]`.
        position: The value that each of them has moved to, `[..., atom]`.
        limit: The atoms span `[-limit, limit]`. A mass beyond them goes to the last one.

    Returns:
        The probability of each atom, `[..., atom]`.
    """
    check_same_shape(mass, position)
    gaps = mass.shape[-1] - 1
    index = (position.clamp(-limit, limit) + limit) * (gaps / (2 * limit))
    below = index.long().clamp(0, gaps - 1)
    upper_mass = mass * (index - below)
    projected = torch.zeros_like(mass).scatter_add(-1, below, mass - upper_mass)
    return projected.scatter_add(-1, below + 1, upper_mass)
