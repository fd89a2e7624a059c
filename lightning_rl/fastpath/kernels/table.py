"""The kernels by the names of their operations, and the two steps that most are made of."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lightning_rl.fastpath.plan import Step

Array = np.ndarray
Kernel = Callable[..., list[Step]]
KERNELS: dict[str, Kernel] = {}
_FEW_VALUES = 512  # up to here, an array of one number is a quicker operand than the number


class NoKernel(Exception):
    """This use of the operation is left to torch."""


def kernel(*names: str) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return register


def elementwise(ufunc: Any, out: Array, *operands: Any, dtype: Any = None) -> list[Step]:
    """`ufunc` of operands cast to `dtype`, or to that of `out`, in the form NumPy runs quickest."""
    dtype, steps, arrays = dtype or out.dtype, [], []
    for operand in operands:
        if not isinstance(operand, Array):
            operand = np.full(out.shape if out.size <= _FEW_VALUES else (), operand, dtype)
        elif operand.dtype != dtype:
            source, operand = operand, np.empty_like(operand, dtype)
            steps += copy(operand, source)
        arrays.append(_spread(operand, out))
    if out.flags.c_contiguous and all(x.flags.c_contiguous for x in arrays):
        out, arrays = out.reshape(-1), [x.reshape(-1) if x.ndim else x for x in arrays]
    else:
        out, arrays = out.squeeze(), [x.squeeze() for x in arrays]
    # NumPy looks into any overlap, unless it is of one array with itself and has several values.
    arrays = [out if x.__array_interface__ == out.__array_interface__ else x for x in arrays]
    is_awkward = out.size == 1 and any(np.may_share_memory(x, out) for x in arrays)
    place = np.empty_like(out) if is_awkward else out
    if ufunc in (np.maximum, np.minimum):
        steps.append(partial(ufunc, *arrays, out=place))
    else:
        steps.append(partial(ufunc, *arrays, place))
    return steps + (copy(out, place) if is_awkward else [])


def _spread(operand: Array, out: Array) -> Array:
    """`operand` in the shape of `out`, or with no axes if it is one number."""
    spread = np.broadcast_to(operand, out.shape)
    is_one_number = all(
        n == 1 or not step for n, step in zip(out.shape, spread.strides, strict=True)
    )
    first: Any = (*[0] * out.ndim, ...)
    return spread[first] if is_one_number and out.size > 1 else spread


def copy(out: Array, source: Any) -> list[Step]:
    return [partial(out.__setitem__, ..., source)]
