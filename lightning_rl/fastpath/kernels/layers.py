"""Kernels for activations and losses, which torch has as one operation each way."""

from typing import Any

import numpy as np
import torch

from lightning_rl.fastpath.kernels.pointwise import clamp
from lightning_rl.fastpath.kernels.reductions import SHORT_AXIS, extreme, total
from lightning_rl.fastpath.kernels.table import KERNELS, Array, NoKernel, elementwise, kernel
from lightning_rl.fastpath.plan import Step


@kernel("tanh")
def _tanh(out: Array, x: Array) -> list[Step]:
    """Without AVX-512, `2 * sigmoid(2 * x) - 1` by torch's sigmoid takes half the time."""
    if torch.backends.cpu.get_cpu_capability() != "AVX2" or x.size < 4096 or x.itemsize != 4:
        return elementwise(np.tanh, out, x)
    steps = [*elementwise(np.add, out, x, x), torch.from_numpy(out).sigmoid_]
    return steps + elementwise(np.add, out, out, out) + elementwise(np.subtract, out, out, 1)


@kernel("tanh_backward")
def _tanh_backward(out: Array, gradient: Array, y: Array) -> list[Step]:
    steps = elementwise(np.multiply, out, y, y) + elementwise(np.subtract, out, 1, out)
    return steps + elementwise(np.multiply, out, out, gradient)


@kernel("relu")
def _relu(out: Array, x: Array) -> list[Step]:
    return elementwise(np.maximum, out, x, np.zeros_like(x))  # quicker than against one number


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
    steps = elementwise(np.subtract, out, x, y) + clamp(clamped, out, -delta, delta)
    steps += KERNELS["sub"](out, out, clamped, alpha=0.5)
    return steps + elementwise(np.multiply, out, out, clamped)


@kernel("huber_loss_backward")
def _huber_backward(
    out: Array, gradient: Array, x: Array, y: Array, reduction: int, delta: float
) -> list[Step]:
    if reduction:
        raise NoKernel
    steps = elementwise(np.subtract, out, x, y) + clamp(out, out, -delta, delta)
    return steps + elementwise(np.multiply, out, out, gradient)


def _one_along(x: Array, dim: int) -> Array:
    return np.empty(x.take([0], dim).shape, x.dtype)


@kernel("_log_softmax")
def _log_softmax(out: Array, x: Array, dim: int, half_to_float: bool) -> list[Step]:
    if not x.ndim or x.shape[dim] > SHORT_AXIS:  # torch is slow only along a short axis
        raise NoKernel
    shift, powers = _one_along(x, dim), np.empty(x.shape, x.dtype)
    steps = extreme(np.maximum, shift, x, dim) + elementwise(np.subtract, out, x, shift)
    steps += elementwise(np.exp, powers, out) + total(shift, powers, dim)
    return steps + elementwise(np.log, shift, shift) + elementwise(np.subtract, out, out, shift)


@kernel("_log_softmax_backward_data")
def _log_softmax_backward(out: Array, gradient: Array, y: Array, dim: int, _: Any) -> list[Step]:
    if not y.ndim or y.shape[dim] > SHORT_AXIS:
        raise NoKernel
    summed = _one_along(y, dim)
    steps = total(summed, gradient, dim) + elementwise(np.exp, out, y)
    return (
        steps
        + elementwise(np.multiply, out, out, summed)
        + elementwise(np.subtract, out, gradient, out)
    )
