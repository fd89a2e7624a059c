"""The recurrence of a layer of leaky neurons over a whole sequence, as one kernel each way.

Autograd would record several operations for every time step, each of which costs more than the
arithmetic in it. The layers' own `forward` is the same recurrence in plain torch.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from lightning_rl.nn.spiking.config import Firing

# NumPy's error model drops the test for division by zero, which would stop loops vectorising.
_kernel: Any = numba.njit(cache=True, error_model="numpy")


@_kernel
def _forward(
    current: np.ndarray,
    beta: np.ndarray,
    initial: np.ndarray,
    starts: np.ndarray,
    firing: Firing,
    membrane: np.ndarray,
    output: np.ndarray,
) -> None:
    """Fills `membrane` and `output`."""
    steps, envs, neurons = current.shape
    real = beta.dtype.type
    threshold, zero, fires = real(firing.threshold), real(0), math.isfinite(firing.threshold)
    kept, subtracted = (zero, zero) if firing.resets_to_zero else (real(1), threshold)
    state = initial.copy()
    for t in range(steps):
        for e in range(envs):
            if starts[t, e]:
                state[e] = 0
            for n in range(neurons):
                u = state[e, n]
                if u > threshold:
                    u = beta[n] * (kept * u) + current[t, e, n] - subtracted
                else:
                    u = beta[n] * u + current[t, e, n]
                state[e, n] = membrane[t, e, n] = u
                output[t, e, n] = real(u > threshold) if fires else u


@_kernel
def _backward(
    d_output: np.ndarray,
    membrane: np.ndarray,
    beta: np.ndarray,
    initial: np.ndarray,
    starts: np.ndarray,
    firing: Firing,
    d_current: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fills `d_current`, which is also the membrane's gradient; returns d_beta and d_initial."""
    steps, envs, neurons = membrane.shape
    real = beta.dtype.type
    threshold, zero, fires = real(firing.threshold), real(0), math.isfinite(firing.threshold)
    one, slope, is_arctan = real(1), real(firing.slope), firing.is_arctan
    kept = zero if firing.resets_to_zero else one
    height, width = real(slope / 2), real(math.pi / 2 * slope)
    d_beta, d_state = np.zeros_like(beta), np.zeros_like(initial)
    for t in range(steps - 1, -1, -1):
        before = membrane[t - 1] if t else initial
        for e in range(envs):
            for n in range(neurons):
                excess, d_own = abs(membrane[t, e, n] - threshold), d_output[t, e, n]
                if fires and is_arctan:
                    d_own *= height / (one + (width * excess) ** 2)
                elif fires:
                    d_own /= (one + slope * excess) ** 2
                d_current[t, e, n] = d_own + d_state[e, n]
            if starts[t, e]:
                d_state[e] = 0
                continue
            for n in range(neurons):
                flowing = d_current[t, e, n] * (kept if before[e, n] > threshold else one)
                d_beta[n] += flowing * before[e, n]
                d_state[e, n] = flowing * beta[n]
    return d_beta, d_state


# The kernels are registered as torch operations, so that tracing and the fast path record them.
@torch.library.custom_op("lightning_rl::leaky_recurrence", mutates_args=())
def _recurrence(
    current: Tensor, beta: Tensor, initial: Tensor, starts: Tensor, firing: list[float]
) -> tuple[Tensor, Tensor]:
    membrane, output = current.new_empty(current.shape), current.new_empty(current.shape)
    inputs = _arrays(current, beta, initial, starts)
    _forward(*inputs, _as_firing(firing), *_arrays(membrane, output))
    return output, membrane


@torch.library.custom_op("lightning_rl::leaky_recurrence_backward", mutates_args=())
def _recurrence_backward(
    d_output: Tensor,
    membrane: Tensor,
    beta: Tensor,
    initial: Tensor,
    starts: Tensor,
    firing: list[float],
) -> tuple[Tensor, Tensor, Tensor]:
    d_current = d_output.new_empty(d_output.shape)
    inputs = _arrays(d_output, membrane, beta, initial, starts)
    d_beta, d_initial = _backward(*inputs, _as_firing(firing), d_current.numpy())
    return d_current, torch.from_numpy(d_beta), torch.from_numpy(d_initial)


class Recurrence(torch.autograd.Function):
    """Outputs and membranes `[time, env, neuron]` from input currents of the same shape."""

    @staticmethod
    def forward(
        ctx: Any, current: Tensor, beta: Tensor, initial: Tensor, starts: Tensor, firing: Firing
    ) -> tuple[Tensor, Tensor]:
        ctx.firing = [float(number) for number in firing]
        output, membrane = _recurrence(current, beta, initial, starts, ctx.firing)
        ctx.save_for_backward(membrane, beta, initial, starts)
        ctx.mark_non_differentiable(membrane)
        ctx.set_materialize_grads(False)
        return output, membrane

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_output: Tensor, _: None) -> tuple[Tensor | None, ...]:
        return *_recurrence_backward(d_output, *ctx.saved_tensors, ctx.firing), None, None


def _as_firing(numbers: list[float]) -> Firing:
    threshold, resets_to_zero, is_arctan, slope = numbers
    return Firing(threshold, bool(resets_to_zero), bool(is_arctan), slope)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    """Contiguous, so that Numba compiles one version of each kernel, and a vectorised one."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
