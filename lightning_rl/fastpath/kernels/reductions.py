"""Kernels that reduce along axes."""

import math
from functools import partial
from typing import Any

import numpy as np

from lightning_rl.fastpath.kernels.table import (
    KERNELS,
    Array,
    NoKernel,
    copy,
    elementwise,
    kernel,
)
from lightning_rl.fastpath.plan import Step

SHORT_AXIS = 8  # NumPy is slow along a last axis up to this long


def _as_three_axes(x: Array, dims: Any) -> Array:
    """A view `[before, along, after]`, where `along` joins the adjacent axes `dims`."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    axes = sorted(dim % x.ndim for dim in listed) if x.ndim else []
    if not (axes and x.size) or axes[-1] - axes[0] >= len(axes):
        raise NoKernel
    shape = math.prod(x.shape[: axes[0]]), -1, math.prod(x.shape[axes[-1] + 1 :])
    view = x.reshape(shape)
    if not np.may_share_memory(view, x):
        raise NoKernel
    return view


def total(
    out: Array, x: Array, dims: Any = None, *_: Any, dtype: Any = None, is_mean: bool = False
) -> list[Step]:
    """As a product with ones, which BLAS takes several times faster than NumPy's own sum."""
    x = _as_three_axes(x, dims)
    before, along, after = x.shape
    if x.dtype != out.dtype or x.dtype.kind != "f" or not out.flags.c_contiguous:
        raise NoKernel
    if along == 1:
        return copy(out.reshape(x.shape), x)
    ones = np.ones(along, x.dtype)
    scaling = elementwise(np.divide, out, out, along) if is_mean else []
    if after == 1:
        return [partial(x[..., 0].dot, ones, out.reshape(before)), *scaling]
    if before == 1:
        return [partial(ones.dot, x[0], out.reshape(after)), *scaling]
    return [partial(np.matmul, ones, x, out.reshape(before, after)), *scaling]


KERNELS |= {"sum": total, "mean": partial(total, is_mean=True)}


def extreme(ufunc: Any, out: Array, x: Array, dims: Any = None, *_: Any) -> list[Step]:
    x = _as_three_axes(x, dims)
    if not out.flags.c_contiguous:
        raise NoKernel
    out = out.reshape(len(x), -1)
    if x.shape[1] > SHORT_AXIS:
        return [partial(ufunc.reduce, x, 1, None, out)]
    first, *others = x.transpose(1, 0, 2)
    steps = elementwise(ufunc, out, first, others[0] if others else first)
    return steps + [step for other in others[1:] for step in elementwise(ufunc, out, out, other)]


KERNELS |= {"amax": partial(extreme, np.maximum), "amin": partial(extreme, np.minimum)}


@kernel("argmax")
def _argmax(out: Array, x: Array, dim: int | None = None, keepdim: bool = False) -> list[Step]:
    if dim is None or not x.ndim:
        raise NoKernel
    return [partial(x.argmax, dim, out.squeeze(dim) if keepdim else out)]


@kernel("linalg_vector_norm")
def _norm(out: Array, x: Array, order: Any = 2, *more: Any, **options: Any) -> list[Step]:
    if order != 2 or more or options or x.ndim != 1:
        raise NoKernel
    return [partial(np.vecdot, x, x, out), partial(np.sqrt, out, out)]
