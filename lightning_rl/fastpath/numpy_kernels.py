"""Torch's operations as NumPy calls on fixed arrays.

Each kernel takes the array to fill and then the operation's own arguments, and gives the calls
that fill it. All that can be worked out from shapes is done here, once.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_rl.fastpath.plan import Step

Array = np.ndarray
Kernel = Callable[..., list[Step]]
KERNELS: dict[str, Kernel] = {}
_SHORT_AXIS = 8  # NumPy is slow along a last axis up to this long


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
            operand = np.array(operand, dtype)
        elif operand.dtype != dtype:
            source, operand = operand, np.empty_like(operand, dtype)
            steps += copy(operand, source)
        arrays.append(_spread(operand, out))
    if out.flags.c_contiguous and all(x.flags.c_contiguous for x in arrays):
        out, arrays = out.reshape(-1), [x.reshape(-1) if x.ndim else x for x in arrays]
    else:
        out, arrays = out.squeeze(), [x.squeeze() for x in arrays]
    return [*steps, partial(ufunc, *arrays, out=out)]


def _spread(operand: Array, out: Array) -> Array:
    """`operand` in the shape of `out`, or with no axes if it is one number."""
    spread = np.broadcast_to(operand, out.shape)
    is_one_number = all(
        n == 1 or not step for n, step in zip(out.shape, spread.strides, strict=True)
    )
    first: Any = (*[0] * out.ndim, ...)
    return spread[first] if is_one_number and out.size else spread


@kernel("clone", "_to_copy", "copy")
def _copy(out: Array, source: Array, other: Any = None, *flags: Any, **options: Any) -> list[Step]:
    return copy(out, source if other is None else other)


def copy(out: Array, source: Any) -> list[Step]:
    return [partial(out.__setitem__, ..., source)]


@kernel("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided")
def _empty(out: Array, *args: Any, **options: Any) -> list[Step]:
    return []


@kernel("zero", "zeros", "zeros_like", "new_zeros")
def _zeros(out: Array, *args: Any, **options: Any) -> list[Step]:
    return [partial(out.fill, 0)]


def _draw(method: str, is_in_place: bool) -> Kernel:
    """Draws stay torch's, so the stream is the eager one; a tensor's method is the cheapest way."""

    def draw(out: Array, *args: Any, generator: Any = None, **options: Any) -> list[Step]:
        fill = getattr(torch.from_numpy(out), method)
        return [partial(fill, *(args[1:] if is_in_place else ()), generator=generator)]

    return draw


KERNELS |= {name: _draw(name, True) for name in ("normal_", "uniform_", "exponential_")}
KERNELS |= {"rand": _draw("uniform_", False), "randn": _draw("normal_", False)}


def _arithmetic(ufunc: Any) -> Kernel:
    def lowered(out: Array, *operands: Any, alpha: Any = 1, **options: Any) -> list[Step]:
        if options or len(operands) != ufunc.nin:
            raise NoKernel
        if alpha == 1:
            return elementwise(ufunc, out, *operands)
        scaled = np.empty_like(out)
        steps = elementwise(np.multiply, scaled, operands[1], alpha)
        return steps + elementwise(ufunc, out, operands[0], scaled)

    return lowered


def _comparison(ufunc: Any) -> Kernel:
    def lowered(out: Array, a: Array, b: Any) -> list[Step]:
        if np.result_type(a, b) != a.dtype or out.dtype != bool:
            raise NoKernel
        return elementwise(ufunc, out, a, b, dtype=a.dtype)

    return lowered


_UFUNCS = {
    **{name: getattr(np, name) for name in ("abs", "add", "exp", "expm1", "log", "sqrt", "tanh")},
    **{name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_not")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "reciprocal")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
KERNELS |= {name: _arithmetic(ufunc) for name, ufunc in _UFUNCS.items()}
KERNELS |= {name: _comparison(ufunc) for name, ufunc in _COMPARISONS.items()}


@kernel("rsub")
def _rsub(out: Array, a: Array, b: Any, alpha: Any = 1) -> list[Step]:
    return KERNELS["sub"](out, b, a, alpha=alpha)


@kernel("rsqrt")
def _rsqrt(out: Array, x: Array) -> list[Step]:
    return elementwise(np.sqrt, out, x) + elementwise(np.reciprocal, out, out)


@kernel("pow")
def _pow(out: Array, x: Any, power: Any) -> list[Step]:
    if isinstance(power, Array) or power not in (1, 2):
        raise NoKernel
    return copy(out, x) if power == 1 else elementwise(np.multiply, out, x, x)


@kernel("relu")
def _relu(out: Array, x: Array) -> list[Step]:
    return elementwise(np.maximum, out, x, np.zeros_like(x))  # quicker than against one number


@kernel("clamp")
def _clamp(out: Array, x: Array, low: Any = None, high: Any = None) -> list[Step]:
    steps = [] if low is None else elementwise(np.maximum, out, x, low)
    return steps + ([] if high is None else elementwise(np.minimum, out, out if steps else x, high))


@kernel("addcmul")
def _addcmul(out: Array, x: Array, a: Array, b: Array, value: Any = 1) -> list[Step]:
    product = np.empty_like(out)
    return elementwise(np.multiply, product, a, b) + KERNELS["add"](out, x, product, alpha=value)


@kernel("where")
def _where(out: Array, condition: Array, a: Array, b: Array) -> list[Step]:
    return [*copy(out, b), partial(np.copyto, out, a, "unsafe", condition)]


@kernel("threshold_backward")
def _threshold_backward(out: Array, gradient: Array, x: Array, threshold: Any) -> list[Step]:
    """Keeps or clears each number's bits, since a product with zero would keep a NaN."""
    if gradient.dtype != out.dtype:
        raise NoKernel
    bits, is_cut = f"i{out.itemsize}", np.empty_like(out, bool)
    steps = elementwise(np.less_equal, is_cut, x, threshold, dtype=x.dtype)
    steps += elementwise(np.subtract, out.view(bits), is_cut, 1)
    return steps + elementwise(np.bitwise_and, out.view(bits), out.view(bits), gradient.view(bits))


@kernel("huber_loss")
def _huber(out: Array, x: Array, y: Array, reduction: int = 1, delta: float = 1.0) -> list[Step]:
    """`c * (d - c / 2)`, where `c` is the difference `d` clamped to `delta`."""
    if reduction:
        raise NoKernel
    clamped = np.empty_like(out)
    steps = elementwise(np.subtract, out, x, y) + _clamp(clamped, out, -delta, delta)
    steps += KERNELS["sub"](out, out, clamped, alpha=0.5)
    return steps + elementwise(np.multiply, out, out, clamped)


@kernel("huber_loss_backward")
def _huber_backward(
    out: Array, gradient: Array, x: Array, y: Array, reduction: int, delta: float
) -> list[Step]:
    if reduction:
        raise NoKernel
    steps = elementwise(np.subtract, out, x, y) + _clamp(out, out, -delta, delta)
    return steps + elementwise(np.multiply, out, out, gradient)


def _flat_places(x: Array, dim: int, index: Array) -> tuple[Array, list[Step]]:
    """Where in the flattened `x` each entry of an `index` into its last axis points."""
    if (
        not (x.ndim and x.flags.c_contiguous)
        or dim % x.ndim != x.ndim - 1
        or index.shape != (*x.shape[:-1], 1)
    ):
        raise NoKernel
    places, rows = np.empty(index.shape, np.int64), np.arange(0, x.size, x.shape[-1])
    width, in_row = np.array(x.shape[-1], np.uint64), index.view(np.uint64)
    is_outside = np.empty(index.shape, bool)

    def check() -> None:
        if np.count_nonzero(np.greater_equal(in_row, width, is_outside)):
            raise IndexError(f"an index is out of bounds for an axis of size {width}")

    return places, [check, *elementwise(np.add, places, index, rows.reshape(index.shape))]


@kernel("gather")
def _gather(out: Array, x: Array, dim: int, index: Array, **options: Any) -> list[Step]:
    places, steps = _flat_places(x, dim, index)
    return [*steps, partial(x.take, places, None, out, "clip")]


@kernel("scatter_add")
def _scatter_add(out: Array, x: Array, dim: int, index: Array, source: Array) -> list[Step]:
    places, steps = _flat_places(out, dim, index)
    if source.shape != index.shape:
        raise NoKernel
    taken = np.empty(index.shape, out.dtype)
    steps += [*copy(out, x), partial(out.take, places, None, taken, "clip")]
    return [*steps, *elementwise(np.add, taken, taken, source), partial(out.put, places, taken)]


@kernel("tanh_backward")
def _tanh_backward(out: Array, gradient: Array, y: Array) -> list[Step]:
    steps = elementwise(np.multiply, out, y, y) + elementwise(np.subtract, out, 1, out)
    return steps + elementwise(np.multiply, out, out, gradient)


@kernel("cat", "stack")
def _cat(out: Array, parts: list[Array], dim: int = 0) -> list[Step]:
    if any(part.dtype != out.dtype or not part.size for part in parts):
        raise NoKernel
    parts = [part if part.ndim == out.ndim else np.expand_dims(part, dim) for part in parts]
    return [partial(np.concatenate, parts, dim, out)]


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


def _sum(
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


KERNELS |= {"sum": _sum, "mean": partial(_sum, is_mean=True)}


def _extreme(ufunc: Any, out: Array, x: Array, dims: Any = None, *_: Any) -> list[Step]:
    x = _as_three_axes(x, dims)
    if not out.flags.c_contiguous:
        raise NoKernel
    out = out.reshape(len(x), -1)
    if x.shape[1] > _SHORT_AXIS:
        return [partial(ufunc.reduce, x, 1, None, out)]
    first, *others = x.transpose(1, 0, 2)
    steps = elementwise(ufunc, out, first, others[0] if others else first)
    return steps + [step for other in others[1:] for step in elementwise(ufunc, out, out, other)]


KERNELS |= {"amax": partial(_extreme, np.maximum), "amin": partial(_extreme, np.minimum)}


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
