"""The steps of torch's own optimisers as kernel calls, on the state that they hold."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from lightning_rl.errors import RunError
from lightning_rl.fastpath.native.formulas import exp, log, where
from lightning_rl.fastpath.native.routine import Routine, Unsupported
from lightning_rl.fastpath.tape import checked_storage
from lightning_rl.nn.internals import has_step_hooks, note_optimizer_stepped

Group = dict[str, Any]
State = dict[str, Tensor]

_UNSUPPORTED_OPTIONS = ("amsgrad", "centered", "maximize", "differentiable", "capturable")
_RESIZED = (
    "a weight no longer has the shape of its optimiser's state; after resizing one, remove it from "
    "optimizer.state"
)


def _mean(old: Any, gradient: Any, weight: Any, decay: Any, keep: Any, take: Any) -> Any:
    return keep * old + take * (gradient + decay * weight)


def _mean_square(old: Any, gradient: Any, weight: Any, decay: Any, keep: Any, take: Any) -> Any:
    gradient = gradient + decay * weight
    return keep * old + take * gradient * gradient


def _bias_correction(beta: Any, step: Any) -> Any:
    return 1 / (1 - exp(step * log(beta)))


def _adam_weight(
    weight: Any, mean: Any, square: Any, first: Any, second: Any, lr: Any, eps: Any, shrink: Any
) -> Any:
    return weight * shrink - lr * first * mean / ((square * second).sqrt() + eps)


def _adam_numbers(group: Group) -> tuple[float, ...]:
    lr, decay, (beta1, beta2) = group["lr"], group["weight_decay"], group["betas"]
    shrink, decay = (1 - lr * decay, 0) if group["decoupled_weight_decay"] else (1, decay)
    return lr, group["eps"], shrink, decay, beta1, 1 - beta1, beta2, 1 - beta2


def _adam(code: Routine, weight: Tensor, gradient: Tensor, state: State, numbers: Tensor) -> None:
    lr, eps, shrink, decay, beta1, rate1, beta2, rate2 = numbers
    step, mean, square = state["step"], state["exp_avg"], state["exp_avg_sq"]
    first, second = numbers.new_empty(2)
    code.map(operator.add, step, step, 1)
    code.map(_bias_correction, first, beta1, step)
    code.map(_bias_correction, second, beta2, step)
    code.map(_mean, mean, mean, gradient, weight, decay, beta1, rate1)
    code.map(_mean_square, square, square, gradient, weight, decay, beta2, rate2)
    code.map(_adam_weight, weight, weight, mean, square, first, second, lr, eps, shrink)


def _rmsprop_weight(weight: Any, gradient: Any, square: Any, lr: Any, eps: Any, decay: Any) -> Any:
    return weight - lr * (gradient + decay * weight) / (square.sqrt() + eps)


def _rmsprop_numbers(group: Group) -> tuple[float, ...]:
    if group["momentum"]:
        raise Unsupported
    return group["lr"], group["eps"], group["weight_decay"], group["alpha"], 1 - group["alpha"]


def _rmsprop(
    code: Routine, weight: Tensor, gradient: Tensor, state: State, numbers: Tensor
) -> None:
    lr, eps, decay, alpha, rate = numbers
    step, square = state["step"], state["square_avg"]
    code.map(operator.add, step, step, 1)
    code.map(_mean_square, square, square, gradient, weight, decay, alpha, rate)
    code.map(_rmsprop_weight, weight, weight, gradient, square, lr, eps, decay)


def _sgd_weight(
    weight: Any, gradient: Any, velocity: Any, lr: Any, decay: Any, momentum: Any, nesterov: Any
) -> Any:
    gradient = gradient + decay * weight
    if velocity is not None:
        gradient = where(nesterov != 0, gradient + momentum * velocity, velocity)
    return weight - lr * gradient


def _sgd_numbers(group: Group) -> tuple[float, ...]:
    rate = 1 - group["dampening"]
    return group["lr"], group["weight_decay"], group["momentum"], rate, group["nesterov"]


def _sgd(code: Routine, weight: Tensor, gradient: Tensor, state: State, numbers: Tensor) -> None:
    lr, decay, momentum, rate, nesterov = numbers
    velocity = state["momentum_buffer"] if momentum else None
    if velocity is not None:
        code.map(_mean, velocity, velocity, gradient, weight, decay, momentum, rate)
    code.map(_sgd_weight, weight, weight, gradient, velocity, lr, decay, momentum, nesterov)


# For each optimiser: what reads a group's settings before every step, and what steps one weight.
RULES: dict[type, tuple[Callable[[Group], tuple[float, ...]], Callable[..., None]]] = {
    Adam: (_adam_numbers, _adam),
    AdamW: (_adam_numbers, _adam),
    RMSprop: (_rmsprop_numbers, _rmsprop),
    SGD: (_sgd_numbers, _sgd),
}


class OptimizerStep:
    """Steps an optimiser of `RULES` on fixed gradients, or calls `fallback` where it cannot.

    The fallback takes a weight's first step, which creates its state. So whether a step is native
    does not depend on where a run was resumed.
    """

    def __init__(
        self, optimizer: Optimizer, gradients: list[Tensor | None], fallback: Callable[[], None]
    ) -> None:
        self._optimizer, self._gradients, self._fallback = optimizer, gradients, fallback
        self._read_numbers, self._step_weight = RULES[type(optimizer)]
        self._present = [gradient for gradient in gradients if gradient is not None]
        self._form: list[object] = []
        self._routine: Routine | None = None

    def __call__(self) -> None:
        optimizer = self._optimizer
        try:
            form = self._read_form()
            if form != self._form:
                self._form, self._routine = form, None
                self._routine = self._build()
            if self._routine is None or has_step_hooks(optimizer):
                raise Unsupported
            for numbers, group in zip(self._numbers, optimizer.param_groups, strict=True):
                numbers[:] = self._read_numbers(group)
        except (Unsupported, KeyError, TypeError):  # or the state is not yet as torch makes it
            self._fallback()
            return
        for weight, gradient in self._pairs:
            weight.grad = gradient
        self._routine()

    def _read_form(self) -> list[object]:
        """All that the routine was built from, apart from the groups' numbers."""
        optimizer = self._optimizer
        form: list[object] = [optimizer.step, *map(id, optimizer.state)]
        for group in optimizer.param_groups:
            form += *map(group.get, _UNSUPPORTED_OPTIONS), not group.get("momentum")
            form += map(Tensor.data_ptr, group["params"])
        states = itertools.chain.from_iterable(map(dict.values, optimizer.state.values()))
        form += map(Tensor.data_ptr, itertools.chain(states, self._present))
        return form

    def _build(self) -> Routine:
        optimizer, code, gradients = self._optimizer, Routine(), iter(self._gradients)
        groups = optimizer.param_groups
        has_options = any(group.get(name) for group in groups for name in _UNSUPPORTED_OPTIONS)
        count = sum(len(group["params"]) for group in groups)
        if has_options or count != len(self._gradients) or not _is_torchs(optimizer.step):
            raise Unsupported
        self._numbers = [np.array(self._read_numbers(group), np.float64) for group in groups]
        self._pairs = [(weight, next(gradients)) for group in groups for weight in group["params"]]
        numbers = [self._numbers[i] for i, group in enumerate(groups) for _ in group["params"]]
        for (weight, gradient), own in zip(self._pairs, numbers, strict=True):
            if gradient is not None:
                state = optimizer.state.get(weight, {})
                moments = [x for name, x in state.items() if name != "step"]
                if any(x.shape != weight.shape for x in (gradient, *moments)):
                    raise RunError(_RESIZED)  # torch's fused steps would write out of bounds
                for tensor in (weight, gradient, *state.values()):
                    checked_storage(tensor)
                self._step_weight(code, weight.detach(), gradient, state, torch.from_numpy(own))
        code.link(shared=())  # `_read_form` has the addresses
        note_optimizer_stepped(optimizer)
        return code


def _is_torchs(function: Any) -> bool:
    """Whether a function, and each one that it wraps, is written in torch."""
    is_own = getattr(function, "__globals__", {}).get("__name__", "").startswith("torch.")
    return is_own and (not hasattr(function, "__wrapped__") or _is_torchs(function.__wrapped__))
