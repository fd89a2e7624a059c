"""Code that serves NumPy arrays and torch tensors alike.

Data keeps the kind that its env gave it: tensors must stay on their device, and for a few envs on
the host NumPy is much faster than torch. The two libraries spell most operations alike, so the code
is written once, on `xp = namespace(array)`.
"""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Array: TypeAlias = Any  # a `np.ndarray` or a `Tensor`
_FEW_NUMBERS = 64


def namespace(array: Array) -> Any:
    """The library of `array`: the module `numpy` or `torch`."""
    return np if isinstance(array, np.ndarray) else torch


def like(values: np.ndarray, other: Array) -> Array:
    """`values` as the same kind of array as `other`, on its device."""
    return values if isinstance(other, np.ndarray) else send(values, other.device)


def convert(array: Array, dtype: Any) -> Array:
    """A contiguous copy of `array`, with this NumPy dtype."""
    if isinstance(array, np.ndarray):
        return array.astype(dtype, order="C")
    dtype = getattr(torch, np.dtype(dtype).name)
    return array.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)


def to_numpy(array: Array) -> np.ndarray:
    """`array` on the host, as a NumPy array that may share its memory."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """`array` on `device`, without waiting for the work that is queued there."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)


def take(array: Array, rows: Array) -> Array:
    """`array[rows]`, for integer `rows`."""
    return array.take(rows, axis=0) if isinstance(array, np.ndarray) else array[rows]


def select(rows: Array, chosen: Array, other: Array) -> Array:
    """`chosen[i]` where `rows[i]` is True and `other[i]` elsewhere; one of them may be a number."""
    axes = max(getattr(chosen, "ndim", 0), getattr(other, "ndim", 0))
    if axes > 1:
        rows = rows.reshape(-1, *(1,) * (axes - 1))
    return namespace(rows).where(rows, chosen, other)


def may_hold_any(flags: Array) -> bool:
    """False only if no flag is set. A tensor is not read, as that would wait for its device."""
    return not isinstance(flags, np.ndarray) or bool(np.count_nonzero(flags))


def is_finite(array: Array) -> bool:
    """Whether no value is NaN or infinite."""
    if isinstance(array, np.ndarray):
        if array.dtype.kind != "f":
            return True
        # Python sums a few numbers in less time than it takes to call NumPy.
        if array.size <= _FEW_NUMBERS and math.isfinite(sum(array.ravel().tolist())):
            return True
        return bool(np.isfinite(array).all())
    # A NaN reaches both extremes, and finding them needs no copy of a large tensor.
    return not array.is_floating_point() or bool(torch.stack(array.aminmax()).isfinite().all())
