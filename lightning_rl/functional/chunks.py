"""Running a network on a large batch in chunks, to bound the memory of its activations."""

from collections.abc import Callable, Iterable

from torch import Tensor

# Limits on one chunk. It should fit in a CPU's cache, but be large enough to keep a GPU busy.
_MOST_NUMBERS = 2**24
_MOST_ROWS_ON_CPU, _MOST_ROWS = 2**13, 2**18


def rows_per_pass(inputs: Tensor) -> int:
    """Choose how many rows of a batch to give a network at once.

    Args:
        inputs: The whole batch, `[batch, ...]`. Only its shape and device are read.

    Returns:
        The chunk size, at least 1.
    """
    most = _MOST_ROWS_ON_CPU if inputs.is_cpu else _MOST_ROWS
    return max(min(most, _MOST_NUMBERS // max(inputs.shape[1:].numel(), 1)), 1)


def in_chunks(function: Callable[..., Tensor], first: Tensor, *others: Tensor) -> Tensor:
    """Compute `function(first, *others)` one chunk of rows at a time.

    Args:
        function: Maps tensors `[chunk, ...]` to one tensor `[chunk, ...]`. It must treat the rows
            independently, and its result must need no gradient.
        first: The first argument, `[batch, ...]`.
        *others: Any further arguments, each `[batch, ...]`.

    Returns:
        The concatenated results, `[batch, ...]`.
    """
    size = min(map(rows_per_pass, (first, *others)))
    if len(first) <= size:
        return function(first, *others)
    chunks = zip(*(tensor.split(size) for tensor in (first, *others)), strict=True)
    return join((function(*chunk) for chunk in chunks), len(first))


def join(parts: Iterable[Tensor], length: int, axis: int = 0) -> Tensor:
    """Concatenate like `torch.cat`, but free each part before the next is computed.

    Small results that stay alive between large activations fragment the allocator's memory.

    Args:
        parts: One or more tensors whose shapes differ only along `axis`, usually from a generator.
        length: The sum of their sizes along `axis`.
        axis: The axis to concatenate along.

    Returns:
        A tensor of size `length` along `axis`.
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
