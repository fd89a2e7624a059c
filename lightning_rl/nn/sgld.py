"""The optimisers of Langevin Monte Carlo DQN (Ishfaq et al., 2024)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from lightning_rl.nn.internals import foreach_add_, foreach_addcdiv_, foreach_lerp_, foreach_sqrt


class AdamSGLD(torch.optim.Optimizer):
    """Stochastic gradient Langevin dynamics with an Adam-like drift, and no bias correction.

        m = b1 m + (1 - b1) g        v = b2 v + (1 - b2) g^2
        w = w - lr (g + a m / (sqrt(v) + eps)) + s sqrt(2 lr) N(0, I)

    With `a = s = 0` it is SGD.

    Args:
        params: The parameters or parameter groups, as for any torch optimiser.
        lr: The step size.
        a: The weight of the Adam-like drift.
        s: The scale of the noise: the square root of the temperature.
        betas: The decay rates `b1` and `b2` of the moments.
        eps: Added to the denominator for stability.
        weight_decay: The multiple of `w` added to `g`. It is a Gaussian prior, without which a
            weight that the data does not constrain follows an unbounded random walk.
        generator: The source of the noise, or None for torch's global generator. Under DDP it must
            have the same seed on every rank, or the ranks' weights diverge.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-4,
        a: float = 0.1,
        s: float = 0.01,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> None:
        numbers = {"lr": lr, "a": a, "s": s, "eps": eps, "weight_decay": weight_decay}
        for name, value in numbers.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {value}")
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be at least 0 and below 1, not {betas}")
        super().__init__(params, {**numbers, "betas": betas})
        self.generator = generator

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "generator": self.generator}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient, and return the loss of `closure`, if any."""
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                weights = [p for p in group["params"] if p.grad is not None]
                if weights:
                    self._move(weights, group)
        return loss

    def _move(self, weights: list[Any], group: dict[str, Any]) -> None:
        lr, g = group["lr"], [weight.grad for weight in weights]
        if group["weight_decay"]:
            g = list(torch._foreach_add(g, weights, alpha=group["weight_decay"]))
        foreach_add_(weights, g, alpha=-lr)
        if group["a"]:
            m, scale = self._update_moments(weights, g, group)
            foreach_addcdiv_(weights, m, scale, -lr * group["a"])
        if group["s"]:
            noise = [torch.empty_like(w).normal_(generator=self.generator) for w in weights]
            foreach_add_(weights, noise, alpha=group["s"] * math.sqrt(2 * lr))

    def _update_moments(
        self, weights: list[Tensor], g: list[Tensor], group: dict[str, Any]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Update `m` and `v` with the gradients `g`, and return `m` and `sqrt(v) + eps`."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(m=torch.zeros_like(weight), v=torch.zeros_like(weight))
        m, v = ([self.state[weight][name] for weight in weights] for name in "mv")
        b1, b2 = group["betas"]
        foreach_lerp_(m, g, 1 - b1)
        torch._foreach_mul_(v, b2)
        torch._foreach_addcmul_(v, g, g, 1 - b2)
        scale = foreach_sqrt(v)
        foreach_add_(scale, group["eps"])
        return m, list(scale)


class PreconditionedSGLD(AdamSGLD):
    """Samples `exp(-(n loss + weight_decay |w|^2 / 2) / s^2)`, from the gradients of a mean loss.

        g = n gradient + weight_decay w         v = b2 v + (1 - b2) g^2
        G = 1 / n + a / (sqrt(v + weight_decay s^2) + eps)
        w = w - lr G g + s sqrt(2 lr G) N(0, I)

    `AdamSGLD` scales its drift but not its noise, so its stationary distribution depends on `a`.
    Here `G` scales both (Li et al., 2016), and weights that the data does not constrain mix as fast
    as the others. `weight_decay s^2` is the prior's contribution to `v`. The arguments are those of
    `AdamSGLD`.

    Attributes:
        data_size: `n`, the number of samples, which the caller keeps up to date.
    """

    data_size = 1

    def _move(self, weights: list[Any], group: dict[str, Any]) -> None:
        lr, s, decay, b2 = group["lr"], group["s"], group["weight_decay"], group["betas"][1]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["v"] = torch.zeros_like(weight)
            g = (weight.grad * self.data_size).add_(weight, alpha=decay)
            v = self.state[weight]["v"].mul_(b2).addcmul_(g, g, value=1 - b2)
            scale = (v + decay * s**2).sqrt_().add_(group["eps"])
            rate = scale.reciprocal_().mul_(group["a"]).add_(1 / self.data_size)
            weight.addcmul_(rate, g, value=-lr)
            noise = g.normal_(generator=self.generator)
            weight.addcmul_(rate.sqrt_(), noise, value=s * math.sqrt(2 * lr))
