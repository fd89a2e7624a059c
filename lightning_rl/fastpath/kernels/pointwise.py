"""Kernels that fill, draw or compute each value by itself."""

from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_rl.fastpath.kernels.table import (
    KERNELS,
    Array,
    Kernel,
    NoKernel,
    copy,
    elementwise,
    kernel,
)
from lightning_rl.fastpath.plan import Step


@kernel("clone", "_to_copy", "copy")
def _copy(out: Array, source: Array, other: Any = None, *flags: Any, **options: Any) -> list[Step]:
    return copy(out, source if other is None else other)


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
    **{name: getattr(np, name) for name in ("abs", "add", "exp", "expm1", "log", "sqrt")},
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


@kernel("clamp")
def clamp(out: Array, x: Array, low: Any = None, high: Any = None) -> list[Step]:
    steps = [] if low is None else elementwise(np.maximum, out, x, low)
    return steps + ([] if high is None else elementwise(np.minimum, out, out if steps else x, high))


@kernel("addcmul")
def _addcmul(out: Array, x: Array, a: Array, b: Array, value: Any = 1) -> list[Step]:
    product = np.empty_like(out)
    return elementwise(np.multiply, product, a, b) + KERNELS["add"](out, x, product, alpha=value)


@kernel("where")
def _where(out: Array, condition: Array, a: Array, b: Array) -> list[Step]:
    return [*copy(out, b), partial(np.copyto, out, a, "unsafe", condition)]
