"""Optimisers for networks so small that torch's bookkeeping costs more than the step.

Each keeps the state and results of torch's own, and steps in one fused kernel, with no checks and
no sorting by device. All parameters must have one device and dtype.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

_GLOBAL_HOOKS = _global_optimizer_pre_hooks, _global_optimizer_post_hooks


class _Lean(torch.optim.Optimizer):
    """Takes torch's own step for the first update, and for any of the `_rare_options`."""

    _rare_options: tuple[str, ...]

    def step(self, closure: Any = None) -> Any:
        hooks = self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks, *_GLOBAL_HOOKS
        return (self._step_with_hooks if any(hooks) else self._step)(closure)

    step.hooked = True  # type: ignore[attr-defined]  # or torch would always wrap it

    @torch.optim.Optimizer.profile_hook_step
    def _step_with_hooks(self, closure: Any) -> Any:
        return self._step(closure)

    def _step(self, closure: Any) -> Any:
        loss = closure() if closure else None
        groups = _started_groups(self, unless=self._rare_options)
        with torch.no_grad():
            if groups is None:
                inspect.unwrap(super().step)(self)  # unwrapped, as the hooks are run already
            for group in groups or ():
                self._move(*group)
        return loss

    def _move(self, group: dict[str, Any], weights: list[Tensor], states: list[Any]) -> None:
        raise NotImplementedError

    def _count_step(self, states: list[dict[str, Tensor]]) -> list[Tensor]:
        """The counts are made views of one tensor, so that one addition advances them all."""
        steps = [state["step"] for state in states]
        joined = steps[0]._base
        if joined is None or len(joined) != len(steps) or any(x._base is not joined for x in steps):
            joined = torch.stack(steps)
            steps = list(joined)
            for state, step in zip(states, steps, strict=True):
                state["step"] = step
        joined += 1
        return steps


class Adam(_Lean, torch.optim.Adam):
    _rare_options = ("amsgrad", "weight_decay")

    def __init__(self, params: Any, lr: float = 1e-3, **options: Any) -> None:
        super().__init__(params, lr, **options, fused=True)

    def _move(self, group: dict[str, Any], weights: list[Tensor], states: list[Any]) -> None:
        means, squares = ([x[key] for x in states] for key in ("exp_avg", "exp_avg_sq"))
        _fused_adam(group, weights, means, squares, self._count_step(states), group["betas"])


class RMSprop(_Lean, torch.optim.RMSprop):
    """Torch has no fused RMSprop, but this is Adam with no momentum and no bias left to correct."""

    _rare_options = ("momentum", "centered", "weight_decay")

    def _move(self, group: dict[str, Any], weights: list[Tensor], states: list[Any]) -> None:
        self._count_step(states)
        means: list[Any] = [p.grad for p in weights]  # with no momentum, they are the gradients
        squares = [x["square_avg"] for x in states]
        forever = [weights[0].new_full((), 1e30, dtype=torch.float32)] * len(weights)
        _fused_adam(group, weights, means, squares, forever, (0.0, group["alpha"]))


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


def _fused_adam(
    group: dict[str, Any],
    weights: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    betas: tuple[float, float],
) -> None:
    gradients: list[Any] = [p.grad for p in weights]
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
