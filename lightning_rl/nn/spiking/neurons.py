"""Layers of leaky neurons. Their conventions are those of snnTorch's `Leaky`."""

import copy
import logging
import math

import torch
from torch import Tensor, nn

from lightning_rl.nn.internals import has_forward_hooks
from lightning_rl.nn.precision import full_precision
from lightning_rl.nn.spiking.config import Firing, LearnBeta, SpikingConfig
from lightning_rl.nn.stack import StatefulLayer

THRESHOLD = 1.0
_DEFAULT_SLOPES = {"fast_sigmoid": 25.0, "arctan": 2.0}


class LeakyIntegrator(StatefulLayer):
    """`U[t] = beta * U[t-1] + I[t]`. The membrane `U` is both the state and the output."""

    beta_logit: Tensor  # a beta clamped to [0, 1] instead would stick at the edge
    firing = Firing()
    uses_kernel = True

    def __init__(self, size: int, beta: float, leak: LearnBeta) -> None:
        super().__init__()
        self.state_size = size
        logit = torch.full([size if leak == "per_neuron" else 1], math.log(beta / (1 - beta)))
        if leak == "fixed":  # not saved, so that a resumed run follows its config
            self.register_buffer("beta_logit", logit, persistent=False)
        else:
            self.beta_logit = nn.Parameter(logit)

    @property
    def beta(self) -> Tensor:
        return self.beta_logit.sigmoid()

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        membrane = self.beta * state + x
        return membrane, membrane

    def unroll(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        if not (x.is_cpu and self.uses_kernel) or has_forward_hooks(self):
            return self.step_through(x, state, starts)
        return self.fused(x, state, starts)[0].to(self.beta_logit.dtype)

    def step_through(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """`unroll` by `forward` alone, which needs no Numba and can be exported."""
        return super().unroll(x, state, starts)

    def fused(self, x: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs and (without gradients) membranes for a whole sequence, on the CPU."""
        from lightning_rl.nn.spiking.fused import Recurrence  # acting never needs Numba

        beta = full_precision(self.beta).expand(self.state_size)
        return Recurrence.apply(x.to(beta.dtype), beta, state.to(beta.dtype), starts, self.firing)

    def matches_kernel(self) -> bool:
        """Whether `forward`, which may have been edited, is what the fused kernel computes."""
        layer, generator = copy.deepcopy(self).cpu().float(), torch.Generator().manual_seed(0)
        x, slopes = torch.randn(2, 6, 2, self.state_size, generator=generator)
        state, starts = torch.zeros_like(x[0]), torch.zeros(6, 2, dtype=torch.bool)
        x.requires_grad_()
        both = layer.step_through(x, state, starts), layer.fused(x, state, starts)[0]
        plain, fused = (torch.cat([y, *torch.autograd.grad(y, x, slopes)]) for y in both)
        return torch.allclose(plain, fused, atol=1e-3)


class LIF(LeakyIntegrator):
    """Leaky integrate-and-fire neurons: `S[t] = U[t] > 1`, and the spikes `S` are the output.

    The reset lands one step after the spike, so the membrane alone is the state. It either
    subtracts the threshold or clears the membrane, and it carries no gradient.
    """

    def __init__(self, size: int, config: SpikingConfig) -> None:
        super().__init__(size, config.beta, config.leak)
        slope = float(config.slope or _DEFAULT_SLOPES[config.surrogate])
        self.firing = Firing(THRESHOLD, config.reset == "zero", config.surrogate == "arctan", slope)
        self.keeps_spikes = False
        self.spikes: Tensor | None = None  # of the last `unroll` with gradients, until taken

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        fired = state > THRESHOLD
        if self.firing.resets_to_zero:
            membrane = self.beta * state.masked_fill(fired, 0) + x
        else:
            membrane = self.beta * state + x - THRESHOLD * fired.to(state.dtype)
        spikes = (membrane > THRESHOLD).to(membrane.dtype)
        if membrane.requires_grad:
            smooth = self._smooth_step(membrane - THRESHOLD)
            spikes = spikes + (smooth - smooth.detach())  # adds zero, and the surrogate gradient
        return spikes, membrane

    def _smooth_step(self, excess: Tensor) -> Tensor:
        if self.firing.is_arctan:
            return (math.pi / 2 * self.firing.slope * excess).atan() / math.pi
        return excess / (1 + self.firing.slope * excess.abs())

    def unroll(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        spikes = super().unroll(x, state, starts)
        if self.keeps_spikes and spikes.requires_grad:
            self.spikes = spikes
        return spikes


def check_kernels(network: nn.Module) -> None:
    """Have each layer whose `forward` differs from the fused kernel step through that instead."""
    layers = [x for x in network.modules() if isinstance(x, LeakyIntegrator) and x.beta.is_cpu]
    changed = [layer for layer in layers if not layer.matches_kernel()]
    for layer in changed:
        layer.uses_kernel = False
    for name in {type(layer).__name__ for layer in changed}:
        logging.getLogger(__name__).warning(
            "%s.forward differs from the fused kernel, so it is run step by step", name
        )


def spiking_layers(*networks: nn.Module) -> list[LIF]:
    return [layer for network in networks for layer in network.modules() if isinstance(layer, LIF)]
