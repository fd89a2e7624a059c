"""Torch's elementwise operations, as functions of vectors with the arguments of its schemas."""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from lightning_rl.fastpath.native.jit import Vector

Formula = Callable[..., Vector]

_MANTISSA, _BIAS = {32: 23, 64: 52}, {32: 127, 64: 1023}  # by the bits of a float
# Two parts of log(2). The first has so few bits that its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.693359375, -2.1219444005469057e-4


def where(mask: Vector, x: Any, y: Any) -> Vector:
    model = x if isinstance(x, Vector) else y
    return mask.emit("select", mask.value, model.like(x).value, model.like(y).value)


def identity(x: Vector) -> Vector:
    return x


def maximum(x: Vector, y: Any) -> Vector:
    return where((x > y) | (x != x), x, y)


def minimum(x: Vector, y: Any) -> Vector:
    return where((x < y) | (x != x), x, y)


def clamp(x: Vector, low: Any, high: Any) -> Vector:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def lerp(x: Vector, end: Vector, weight: Vector) -> Vector:
    return where(weight < 0.5, x + weight * (end - x), end - (end - x) * (1 - weight))


def _within(x: Vector, limit: float) -> Vector:
    x = where(x > limit, limit, x)
    return where(x < -limit, -limit, x)


def _polynomial(x: Vector, coefficients: list[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _round(x: Vector) -> Vector:
    large = 1.5 * 2 ** _MANTISSA[x.bits]  # a sum with this has no bits left for a fraction
    return (x + large) - large


def _power_of_two(k: Vector) -> Vector:
    exponent = (k + (2 ** _MANTISSA[k.bits] + _BIAS[k.bits])).view(ir.IntType(k.bits))
    return (exponent << _MANTISSA[k.bits]).view(k.element)


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """A whole `k` and a small `rest`, such that `exp(x) = 2**k * (1 + rest)`."""
    k = _round(x * (1 / math.log(2)))
    small = x - k * _LOG_2_HIGH - k * _LOG_2_LOW
    series = [1 / math.factorial(n) for n in range(1, 8 if x.bits == 32 else 14)]
    return k, small * _polynomial(small, series)


def exp(x: Vector) -> Vector:
    k, rest = _exp_parts(_within(x, _BIAS[x.bits]))
    half = _round(k * 0.5)  # `2**k` itself may be out of range
    return (1 + rest) * _power_of_two(half) * _power_of_two(k - half)


def _bounded_expm1(x: Vector) -> Vector:
    k, rest = _exp_parts(_within(x, 40))
    scale = _power_of_two(k)
    return rest * scale + (scale - 1)


def _tanh(x: Vector) -> Vector:
    grown = _bounded_expm1(x + x)
    return grown / (grown + 2)


def log(x: Vector) -> Vector:
    """Split `x` into `2**k * m` with `m` near 1, and sum the series of `atanh((m-1) / (m+1))`."""
    integer, shift = ir.IntType(x.bits), _MANTISSA[x.bits]
    is_subnormal = x < 2.0 ** (1 - _BIAS[x.bits])
    bits = where(is_subnormal, x * 2.0**shift, x).view(integer)
    exponent = (bits - x.like(math.sqrt(0.5)).view(integer)) >> shift
    m, k = (bits - (exponent << shift)).view(x.element), exponent.to(x.element)
    ratio = (m - 1) / (m + 1)
    series = [2 / n for n in range(1, 10 if x.bits == 32 else 22, 2)]
    usual = where(is_subnormal, k - shift, k) * math.log(2)
    usual = usual + ratio * _polynomial(ratio * ratio, series)
    return where((x > 0) & (x < math.inf), usual, where(x == 0, -math.inf, x.sqrt()))


def _log1p(x: Vector) -> Vector:
    rounded = 1 + x
    return where((rounded == 1) | (x == math.inf), x, log(rounded) * (x / (rounded - 1)))


def _sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-1 * x))


def _sign(x: Vector) -> Vector:
    return (x > 0).to(x.element) - (x < 0).to(x.element)


def _huber(x: Vector, y: Vector, delta: Vector) -> Vector:
    clamped = clamp(x - y, -1 * delta, delta)
    return clamped * (x - y - 0.5 * clamped)


POWERS: dict[float, Formula] = {
    1: identity,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}
LOSSES: dict[str, Formula] = {  # without their argument `reduction`
    "mse_loss": lambda x, y: (x - y) * (x - y),
    "mse_loss_backward": lambda gradient, x, y: 2 * (x - y) * gradient,
    "huber_loss": _huber,
    "huber_loss_backward": lambda gradient, x, y, delta: gradient * clamp(x - y, -1 * delta, delta),
}
# These compute in the common type of their arguments, and the rest in that of their result.
PREDICATES: dict[str, Formula] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "logical_not": lambda x: x == 0,
}
FORMULAS: dict[str, Formula] = {
    **PREDICATES,
    "add": lambda x, y, alpha: x + alpha * y,
    "sub": lambda x, y, alpha: x - alpha * y,
    "rsub": lambda x, y, alpha: y - alpha * x,
    "mul": operator.mul,
    "div": operator.truediv,
    "addcmul": lambda x, y, z, value: x + value * y * z,
    "lerp": lerp,
    "neg": lambda x: -1 * x,
    "abs": lambda x: where(x <= 0, 0 - x, x),
    "sign": _sign,
    "sgn": _sign,
    "reciprocal": lambda x: 1 / x,
    "sqrt": Vector.sqrt,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "exp": exp,
    "expm1": lambda x: where(x > 40, exp(x), _bounded_expm1(x)),
    "log": log,
    "log1p": _log1p,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "where": lambda mask, x, y: where(mask != 0, x, y),
    "masked_fill": lambda x, mask, value: where(mask != 0, value, x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "relu": lambda x: where(x < 0, 0, x),
    "threshold_backward": lambda gradient, x, threshold: where(x <= threshold, 0, gradient),
    "tanh": _tanh,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "softplus": lambda x, beta, limit: where(x * beta > limit, x, _log1p(exp(x * beta)) / beta),
    "softplus_backward": lambda gradient, x, beta, limit: where(
        x * beta > limit, gradient, gradient * _sigmoid(x * beta)
    ),
}
