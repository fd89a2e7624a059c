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

# NumPy's error model drops the test for division by zero, which would stop loops vectorising.
_kernel: Any = numba.njit(cache=True, error_model="numpy")
_NEVER_FIRES = (math.inf, True, False, 0.0)


@_kernel
def _forward(
    current: np.ndarray,
    beta: np.ndarray,
    initial: np.ndarray,
    starts: np.ndarray,
    threshold: float,
    to_zero: bool,
    membrane: np.ndarray,
) -> None:
    steps, envs, neurons = current.shape
    cleared, zero = np.zeros_like(beta), beta.dtype.type(0)
    for t in range(steps):
        for e in range(envs):
            before = cleared if starts[t, e] else membrane[t - 1, e] if t else initial[e]
            inflow, after = current[t, e], membrane[t, e]
            for n in range(neurons):
                fired = before[n] > threshold
                kept = zero if fired & to_zero else before[n]
                subtracted = threshold if fired & (not to_zero) else zero
                after[n] = beta[n] * kept + inflow[n] - subtracted


@_kernel
def _through_spikes(
    d_spikes: np.ndarray,
    membrane: np.ndarray,
    threshold: float,
    is_arctan: bool,
    slope: float,
    d_membrane: np.ndarray,
) -> None:
    """The surrogate gradient; all arrays are flat."""
    real = membrane.dtype.type
    one, height, width = real(1), real(slope / 2), real(math.pi / 2 * slope)
    if is_arctan:
        for i in range(len(membrane)):
            x = width * (membrane[i] - threshold)
            d_membrane[i] = d_spikes[i] * height / (one + x * x)
    else:
        for i in range(len(membrane)):
            x = one + slope * abs(membrane[i] - threshold)
            d_membrane[i] = d_spikes[i] / (x * x)


@_kernel
def _through_time(
    d_membrane: np.ndarray,
    membrane: np.ndarray,
    beta: np.ndarray,
    initial: np.ndarray,
    starts: np.ndarray,
    threshold: float,
    to_zero: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Adds to `d_membrane` what flows back from later steps; gives d_beta and d_initial."""
    steps, envs, neurons = membrane.shape
    d_beta, d_initial, zero = np.zeros_like(beta), np.zeros_like(initial), beta.dtype.type(0)
    for t in range(steps - 1, -1, -1):
        for e in range(envs):
            if starts[t, e]:
                continue
            before = membrane[t - 1, e] if t else initial[e]
            d_before = d_membrane[t - 1, e] if t else d_initial[e]
            d_after = d_membrane[t, e]
            for n in range(neurons):
                flowing = zero if (before[n] > threshold) & to_zero else d_after[n]
                d_beta[n] += flowing * before[n]
                d_before[n] += flowing * beta[n]
    return d_beta, d_initial


class Recurrence(torch.autograd.Function):
    """Outputs and membranes `[time, env, neuron]` from input currents of the same shape.

    `firing` is (threshold, whether the reset is to zero, whether the surrogate is the arctangent,
    its slope). With None the neurons never fire, and their outputs are their membranes.
    """

    @staticmethod
    def forward(
        ctx: Any,
        current: Tensor,
        beta: Tensor,
        initial: Tensor,
        starts: Tensor,
        firing: tuple[float, bool, bool, float] | None,
    ) -> tuple[Tensor, Tensor]:
        threshold, to_zero, _, _ = firing or _NEVER_FIRES
        membrane = current.new_empty(current.shape)
        inputs = _arrays(current, beta, initial, starts)
        _forward(*inputs, inputs[0].dtype.type(threshold), to_zero, membrane.numpy())
        ctx.save_for_backward(membrane, beta, initial, starts)
        ctx.mark_non_differentiable(membrane)
        ctx.set_materialize_grads(False)
        ctx.firing = firing
        if firing is None:
            return membrane.clone(), membrane
        return torch.gt(membrane, threshold, out=torch.empty_like(membrane)), membrane

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_output: Tensor, _: None) -> tuple[Tensor | None, ...]:
        threshold, to_zero, is_arctan, slope = ctx.firing or _NEVER_FIRES
        d_out, membrane, *rest = _arrays(d_output, *ctx.saved_tensors)
        threshold, slope = membrane.dtype.type(threshold), membrane.dtype.type(slope)
        d_current = d_output.new_empty(d_output.shape)  # equal to the membrane's gradient
        d_membrane = d_current.numpy()
        if ctx.firing is None:
            d_membrane[:] = d_out
        else:
            flat = d_out.ravel(), membrane.ravel()
            _through_spikes(*flat, threshold, is_arctan, slope, d_membrane.ravel())
        d_beta, d_initial = _through_time(d_membrane, membrane, *rest, threshold, to_zero)
        return d_current, torch.from_numpy(d_beta), torch.from_numpy(d_initial), None, None


def _arrays(*tensors: Tensor) -> list[Any]:
    """Contiguous, so that Numba compiles one version of each kernel, and a vectorised one."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
