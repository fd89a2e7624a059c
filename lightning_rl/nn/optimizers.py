"""Optimisers for networks so small that torch's bookkeeping costs more than the step.

Each keeps the state and results of torch's own, and steps in one fused kernel, with no checks and
no sorting by device. All parameters must have one device and dtype.
"""

from typing import Any

import torch
from torch import Tensor

_ONE = torch.tensor(1.0)  # a Python number would be made a tensor again for each parameter


class Adam(torch.optim.Adam):
    def __init__(self, params: Any, lr: float = 1e-3, **options: Any) -> None:
        super().__init__(params, lr, **options, fused=True)

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        groups = _started_groups(self, unless=("amsgrad", "weight_decay"))
        if groups is None:
            super().step()
        for group, weights, states in groups or ():
            means, squares = ([x[key] for x in states] for key in ("exp_avg", "exp_avg_sq"))
            _fused_adam(group, weights, means, squares, _count_step(states), group["betas"])
        return loss

    step.hooked = True  # type: ignore[attr-defined]  # or torch wraps it for its profiler


class RMSprop(torch.optim.RMSprop):
    """Torch has no fused RMSprop, but this is Adam with no momentum and no bias left to correct."""

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        groups = _started_groups(self, unless=("momentum", "centered", "weight_decay"))
        if groups is None:
            super().step()
        for group, weights, states in groups or ():
            _count_step(states)
            means: list[Any] = [p.grad for p in weights]  # with no momentum, they are the gradients
            squares = [x["square_avg"] for x in states]
            forever = [weights[0].new_full((), 1e30)] * len(weights)
            _fused_adam(group, weights, means, squares, forever, (0.0, group["alpha"]))
        return loss

    step.hooked = True  # type: ignore[attr-defined]


def clip_gradient_norm(parameters: list[Tensor], max_norm: float | None) -> Tensor:
    """`clip_grad_norm_`, in a fraction of its time. With no `max_norm` it only gives the norm."""
    gradients = [p.grad for p in parameters if p.grad is not None]
    if not gradients:
        return parameters[0].new_zeros(())
    norm = torch.linalg.vector_norm(torch._utils._flatten_dense_tensors(gradients))
    if max_norm is not None:
        torch._foreach_div_(gradients, (norm / max_norm).clamp_(min=1))
    return norm


def _started_groups(
    optimizer: torch.optim.Optimizer, unless: tuple[str, ...]
) -> list[tuple[dict[str, Any], list[Tensor], list[dict[str, Tensor]]]] | None:
    """Each group, its weights that have a gradient, and their states.

    None if torch has to take this step: to make a state, or for one of the options in `unless`.
    """
    groups = []
    for group in optimizer.param_groups:
        weights = [p for p in group["params"] if p.grad is not None]
        states = [optimizer.state[p] for p in weights]
        if not all(states) or any(group[option] for option in unless):
            return None
        if weights:
            groups.append((group, weights, states))
    return groups


def _count_step(states: list[dict[str, Tensor]]) -> list[Tensor]:
    steps = [state["step"] for state in states]
    if steps[0].is_cpu:
        torch._foreach_add_(steps, _ONE, alpha=1.0)
    else:
        torch._foreach_add_(steps, 1)
    return steps


def _fused_adam(
    group: dict[str, Any],
    weights: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    betas: tuple[float, float],
) -> None:
    gradients: list[Any] = [p.grad for p in weights]
    with torch.no_grad():
        torch._fused_adam_(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            lr=group["lr"],
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=0.0,
            eps=group["eps"],
            amsgrad=False,
            maximize=group["maximize"],
        )
