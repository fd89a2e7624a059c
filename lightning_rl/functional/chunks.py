"""Running a network over more steps than its activations should be held for."""

from collections.abc import Callable, Iterable

from torch import Tensor

# Inputs, in numbers and in rows, for one pass: small enough for a CPU's cache, or to fill a GPU.
_MOST_NUMBERS = 2**24
_MOST_ROWS_ON_CPU, _MOST_ROWS = 2**13, 2**18


def rows_per_pass(inputs: Tensor) -> int:
    """How many rows of `inputs` to give a network at once."""
    most = _MOST_ROWS_ON_CPU if inputs.is_cpu else _MOST_ROWS
    return max(min(most, _MOST_NUMBERS // max(inputs.shape[1:].numel(), 1)), 1)


def in_chunks(function: Callable[..., Tensor], first: Tensor, *others: Tensor) -> Tensor:
    """`function(first, *others)`, for one that treats each row apart and needs no gradient."""
    size = min(map(rows_per_pass, (first, *others)))
    if len(first) <= size:
        return function(first, *others)
    chunks = zip(*(tensor.split(size) for tensor in (first, *others)), strict=True)
    return join((function(*chunk) for chunk in chunks), len(first))


def join(parts: Iterable[Tensor], length: int, axis: int = 0) -> Tensor:
    """`torch.cat`, to a known `length`, but letting go of each part before the next is made.

    Small results that are kept between large activations leave holes that the allocator cannot
    use again, and that came to several times a rollout's size.
    """
    joined, start = None, 0
    for part in parts:
        if joined is None:
            if part.shape[axis] == length:
                return part
            shape = list(part.shape)
            shape[axis] = length
            joined = part.new_empty(shape)
        joined.narrow(axis, start, part.shape[axis]).copy_(part)
        start += part.shape[axis]
    assert joined is not None
    return joined
