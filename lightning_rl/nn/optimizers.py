"""Optimisers for networks so small that torch's bookkeeping costs more than the step.

Each keeps the state and results of torch's own, and steps in torch's fused kernel, with no checks
and no sorting by device. All parameters must have one device and dtype.

The fast path does not replace them, as it calls `step` like any other code. With torch's own step
on every other rollout of one run, those rollouts took 9% more CPU time in ppo/cartpole, 12% in
dqn/cartpole, 16% in sac/pendulum and 3% in a2c/cartpole (Xeon at 2.0 GHz, torch 2.13).
"""

import inspect
import operator
from typing import Any

import torch
from torch import Tensor

from lightning_rl.nn.internals import has_step_hooks


class _Columns:
    """The states of some weights, as the lists that the kernel takes."""

    def __init__(self, states: list[dict[str, Tensor]]) -> None:
        # As views of one tensor, the counts of steps all advance in one addition.
        steps = torch.stack([state["step"] for state in states])
        for state, step in zip(states, steps, strict=True):
            state["step"] = step
        self.steps, self.ones = steps, torch.ones_like(steps)
        self.lists = {key: [state[key] for state in states] for key in states[0]}
        self._tensors = [tensor for state in states for tensor in state.values()]

    def describes(self, states: list[dict[str, Tensor]]) -> bool:
        tensors = [tensor for state in states for tensor in state.values()]
        return len(tensors) == len(self._tensors) and all(map(operator.is_, tensors, self._tensors))


class _Lean(torch.optim.Optimizer):
    """Takes torch's own step for a weight's first update, and for any of the `_rare_options`."""

    _rare_options: tuple[str, ...]

    def step(self, closure: Any = None) -> Any:
        return (self._step_with_hooks if has_step_hooks(self) else self._step)(closure)

    step.hooked = True  # type: ignore[attr-defined]  # or torch would always wrap it

    @torch.optim.Optimizer.profile_hook_step
    def _step_with_hooks(self, closure: Any) -> Any:
        return self._step(closure)

    def _step(self, closure: Any) -> Any:
        loss = closure() if closure else None
        had_grad_mode = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)  # `no_grad` costs as much as the kernel
        try:
            groups = self._started_groups()
            if groups is None:
                inspect.unwrap(super().step)(self)  # unwrapped, as the hooks are run already
            for group, weights, columns in groups or ():
                columns.steps.add_(columns.ones)
                self._move(group, weights, [weight.grad for weight in weights], columns.lists)
        finally:
            torch._C._set_grad_enabled(had_grad_mode)
        return loss

    def _started_groups(self) -> list[tuple[dict[str, Any], list[Tensor], _Columns]] | None:
        """Each group, its weights that have a gradient, and their states. None is for torch."""
        groups, kept = [], vars(self).setdefault("_columns", {})
        for number, group in enumerate(self.param_groups):
            weights = [p for p in group["params"] if p.grad is not None]
            states = [self.state[p] for p in weights]
            if not all(states) or any(map(group.get, self._rare_options)):
                return None
            if weights:
                if number not in kept or not kept[number].describes(states):
                    kept[number] = _Columns(states)
                groups.append((group, weights, kept[number]))
        return groups

    def _move(self, group: Any, weights: Any, gradients: Any, state: dict[str, Any]) -> None:
        raise NotImplementedError


class Adam(_Lean, torch.optim.Adam):
    _rare_options = ("amsgrad", "weight_decay")

    def __init__(self, params: Any, lr: float = 1e-3, **options: Any) -> None:
        super().__init__(params, lr, **options, fused=True)

    def _move(self, group: Any, weights: Any, gradients: Any, state: dict[str, Any]) -> None:
        moments = state["exp_avg"], state["exp_avg_sq"]
        _fused_adam(group, group["betas"], weights, gradients, *moments, [], state["step"])


class RMSprop(_Lean, torch.optim.RMSprop):
    """Torch has no fused RMSprop, but this is Adam with no momentum and no bias left to correct."""

    _rare_options = ("momentum", "centered", "weight_decay")

    def _move(self, group: Any, weights: Any, gradients: Any, state: dict[str, Any]) -> None:
        moments = gradients, state["square_avg"]  # with no momentum, the means are the gradients
        forever = [weights[0].new_full((), 1e30, dtype=torch.float32)] * len(weights)
        _fused_adam(group, (0.0, group["alpha"]), weights, gradients, *moments, [], forever)


def _fused_adam(group: dict[str, Any], betas: tuple[float, float], *tensors: Any) -> None:
    torch._fused_adam_(
        *tensors,
        lr=group["lr"],
        beta1=betas[0],
        beta2=betas[1],
        weight_decay=0.0,
        eps=group["eps"],
        amsgrad=False,
        maximize=group["maximize"],
    )
