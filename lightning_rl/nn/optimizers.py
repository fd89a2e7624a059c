"""Adam and RMSprop for networks so small that torch's bookkeeping costs more than the update.

Each has the arguments and the state of torch's optimiser, and skips its checks and its grouping by
device. All parameters of a group must therefore have one device and dtype.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from lightning_rl.nn.internals import (
    foreach_add_,
    foreach_addcdiv_,
    foreach_lerp_,
    foreach_sqrt,
    has_step_hooks,
)

Closure = Callable[[], float] | None
Group = dict[str, Any]
State = dict[str, Tensor]


class _LowOverheadOptimizer(torch.optim.Optimizer):
    """Leaves to torch the first step, which creates the state, and any `_unsupported_options`."""

    _unsupported_options: tuple[str, ...]

    def step(self, closure: Closure = None) -> Any:
        return (self._step_with_hooks if has_step_hooks(self) else self._step)(closure)

    step.hooked = True  # type: ignore[attr-defined]  # or torch would wrap it for every call

    @torch.optim.Optimizer.profile_hook_step
    def _step_with_hooks(self, closure: Closure) -> float | None:
        return self._step(closure)

    def _step(self, closure: Closure) -> float | None:
        loss = closure() if closure else None
        updates = []
        for group in self.param_groups:
            weights = [p for p in group["params"] if p.grad is not None]
            states = [self.state[p] for p in weights]
            if not all(states) or any(map(group.get, self._unsupported_options)):
                with torch.no_grad():
                    inspect.unwrap(super().step)(self)  # unwrapped, or the hooks would run twice
                return loss
            if weights:
                updates.append((group, weights, states))
        with torch.no_grad():
            for group, weights, states in updates:
                steps = [state["step"] for state in states]
                foreach_add_(steps, torch.ones_like(steps[0]), alpha=1)
                self._update(group, weights, [p.grad for p in weights], states)
        return loss

    def _update(
        self, group: Group, weights: list[Tensor], gradients: list[Tensor], states: list[State]
    ) -> None:
        raise NotImplementedError


class Adam(_LowOverheadOptimizer, torch.optim.Adam):
    """`torch.optim.Adam(fused=True)`, with bit-identical results."""

    _unsupported_options = ("amsgrad", "weight_decay")

    def __init__(self, params: ParamsT, lr: float = 1e-3, **options: Any) -> None:
        super().__init__(params, lr, **options, fused=True)

    def _update(
        self, group: Group, weights: list[Tensor], gradients: list[Tensor], states: list[State]
    ) -> None:
        torch._fused_adam_(
            weights,
            gradients,
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=0.0,
            eps=group["eps"],
            amsgrad=False,
            maximize=group["maximize"],
        )


class RMSprop(_LowOverheadOptimizer, torch.optim.RMSprop):
    """`torch.optim.RMSprop`, with the same results up to rounding."""

    _unsupported_options = ("momentum", "centered", "weight_decay", "maximize")

    def _update(
        self, group: Group, weights: list[Tensor], gradients: list[Tensor], states: list[State]
    ) -> None:
        mean_squares = [state["square_avg"] for state in states]
        foreach_lerp_(mean_squares, torch._foreach_mul(gradients, gradients), 1 - group["alpha"])
        scales = foreach_sqrt(mean_squares)
        # A Python number would be converted to a tensor again for each parameter.
        foreach_add_(scales, scales[0].new_full((), group["eps"]), alpha=1)
        foreach_addcdiv_(weights, gradients, scales, -group["lr"])
