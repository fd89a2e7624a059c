"""Guards against silent broadcasting."""

from torch import Tensor


def check_same_shape(first: Tensor, *others: Tensor) -> None:
    """Refuse tensors whose shapes differ: `[B, 1] + [B]` would silently become `[B, B]`."""
    for other in others:
        if other.shape != first.shape:
            raise ValueError(f"shapes differ: {list(first.shape)} and {list(other.shape)}")


def per_objective(flags: Tensor, values: Tensor) -> Tensor:
    """`flags`, repeated along the last axis of `values` if that has one of objectives."""
    return flags if flags.ndim == values.ndim else flags.unsqueeze(-1).expand_as(values)
