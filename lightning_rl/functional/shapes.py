"""Guards against silent broadcasting."""

from torch import Tensor


def check_same_shape(first: Tensor, *others: Tensor) -> None:
    """Check that tensors have one shape, since `[B, 1] + [B]` would silently become `[B, B]`.

    Args:
        first: A tensor of the expected shape.
        *others: The tensors to compare with it.

    Raises:
        ValueError: If a shape differs.
    """
    for other in others:
        if other.shape != first.shape:
            raise ValueError(f"shapes differ: {list(first.shape)} and {list(other.shape)}")


def per_objective(flags: Tensor, values: Tensor) -> Tensor:
    """Expand per-step flags to the shape of values that may have a last axis of objectives.

    Args:
        flags: One entry per step, `[...]`.
        values: `[...]` or `[..., objective]`.

    Returns:
        `flags`, in the shape of `values`.
    """
    return flags if flags.ndim == values.ndim else flags.unsqueeze(-1).expand_as(values)
