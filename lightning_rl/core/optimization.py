"""From a loss to new weights: backward, averaging over ranks, clipping, and the step."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.core.optimizer import _configure_optimizers, _configure_schedulers_manual_opt
from pytorch_lightning.plugins import DoublePrecision, HalfPrecision, MixedPrecision, Precision
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_rl.core import epoch
from lightning_rl.core.capture import is_recording, live
from lightning_rl.core.hooks import overrides
from lightning_rl.core.schedules import LearningRates
from lightning_rl.errors import InputError
from lightning_rl.nn.internals import foreach_copy_

if TYPE_CHECKING:
    from lightning_rl.core.loop import EnvStepModule

_CALLBACK_HOOKS = (
    *("on_before_zero_grad", "on_before_backward", "on_after_backward"),
    "on_before_optimizer_step",
)
_MODULE_HOOKS = (
    *("backward", "manual_backward", "optimizer_step", "optimizer_zero_grad"),
    "configure_gradient_clipping",
)
_STRATEGY_HOOKS = ("pre_backward", "backward", "post_backward", "optimizer_step")
_PLAIN_PRECISIONS = (Precision, DoublePrecision, HalfPrecision, MixedPrecision)


class Optimization:
    """Takes a module's gradient steps.

    They go through Lightning if a hook, strategy or plug-in has a part in them, which `listener`
    then names. Otherwise they skip it, since its wrappers cost as much as a small network's step.
    """

    def __init__(
        self,
        module: "EnvStepModule",
        optimizers: Sequence[Optimizer],
        schedulers: Sequence[Any],
        fast_path: bool,
    ) -> None:
        for optimizer in optimizers:
            closure = inspect.signature(optimizer.step).parameters.get("closure")
            if closure is not None and closure.default is closure.empty:
                raise InputError(
                    f"{type(optimizer).__name__} needs a closure that computes the loss again, "
                    "and gradient_step has only its value; choose another optimiser"
                )
        self.module, self.optimizers = module, list(optimizers)
        self.learning_rates = LearningRates(module, optimizers, schedulers)
        self.listener = next(filter(None, module.ranks.gather(self._find_listener())), None)
        # Without the fast path, several ranks leave the averaging to DDP's own buckets.
        self._uses_lightning = bool(self.listener) or (module.ranks.size > 1 and not fast_path)

    @property
    def lr(self) -> float:
        """The first optimiser's current learning rate."""
        return self.optimizers[0].param_groups[0]["lr"]

    def untrained(self, known: nn.Module) -> list[str]:
        """The trainable parameters, beyond those of `known`, that no optimiser has."""
        held = {*_weights_of(*self.optimizers), *known.parameters()}
        return [
            name for name, p in self.module.named_parameters() if p.requires_grad and p not in held
        ]

    def _find_listener(self) -> str | None:
        module, trainer = self.module, self.module.trainer
        strategy, precision = trainer.strategy, trainer.precision_plugin
        usual = DDPStrategy if isinstance(strategy, DDPStrategy) else SingleDeviceStrategy
        for owner, base, names in (
            (module, pl.LightningModule, _CALLBACK_HOOKS + _MODULE_HOOKS),
            *((x, pl.Callback, _CALLBACK_HOOKS) for x in trainer.callbacks),  # type: ignore[attr-defined]
            (strategy, usual, _STRATEGY_HOOKS),
        ):
            for name in names:
                if overrides(owner, name, base):
                    return f"{type(owner).__name__}.{name}"
        if not isinstance(strategy, usual) or getattr(strategy, "_ddp_comm_hook", None):
            return type(strategy).__name__
        if type(precision) not in _PLAIN_PRECISIONS or getattr(precision, "scaler", None):
            return type(precision).__name__
        return None

    def step(
        self,
        loss: Tensor,
        optimizers: Sequence[Any],
        max_norm: float | None,
        max_values: Sequence[float | None],
    ) -> None:
        optimizers = [getattr(x, "optimizer", x) for x in optimizers] or self.optimizers
        if self._uses_lightning:
            self._backward_with_hooks(loss, optimizers)
        else:
            self._backward(loss, optimizers)
        max_values = max_values[: len(optimizers)]
        for optimizer, max_value in itertools.zip_longest(optimizers, max_values):
            gradients = [p.grad for p in _weights_of(optimizer)]
            if is_clipped := max_norm is not None or max_value is not None:
                gradients = self._clipped(gradients, max_norm, max_value)
                if is_recording():  # in which `_apply` is not called
                    _assign(optimizer, gradients)
            self._apply(optimizer, gradients, not is_clipped)

    def _backward(self, loss: Tensor, optimizers: list[Optimizer]) -> None:
        parameters = _weights_of(*optimizers)
        for parameter in parameters:
            parameter.grad = None
        # A recording must not add to gradients that no step clears.
        loss.backward(inputs=[p for p in parameters if p.requires_grad] if is_recording() else None)
        if self.module.ranks.size > 1:
            self._average(optimizers, [p.grad for p in parameters])

    @live
    def _average(self, optimizers: list[Optimizer], gradients: list[Tensor | None]) -> None:
        """Average over ranks in one exchange. A weight that only some ranks used counts for all."""
        ranks = self.module.ranks
        pairs = list(zip(_weights_of(*optimizers), gradients, strict=True))
        parts = [torch.zeros_like(p) if gradient is None else gradient for p, gradient in pairs]
        used = _flags(tuple(x is not None for x in gradients), parts[0].dtype, parts[0].device)
        flat = torch._utils._flatten_dense_tensors([*parts, used])
        ranks.sum_in_place(flat)
        *means, used = torch._utils._unflatten_dense_tensors(flat.div_(ranks.size), [*parts, used])
        foreach_copy_(parts, means)
        if any(gradient is None for gradient in gradients):
            for (parameter, own), mean, share in zip(pairs, parts, used.tolist(), strict=True):
                if own is None and share:
                    parameter.grad = mean

    def _backward_with_hooks(self, loss: Tensor, optimizers: list[Optimizer]) -> None:
        module = self.module
        for optimizer in optimizers:
            self.call_hook("on_before_zero_grad", optimizer)
            module.optimizer_zero_grad(module.current_epoch, self._batch_index, optimizer)
        module.manual_backward(loss)  # in which DDP averages

    def _clipped(
        self, gradients: list[Any], max_norm: float | None, max_value: float | None
    ) -> Any:
        """As torch's `clip_grad_value_` and then `clip_grad_norm_`, on one flat vector."""
        present = [gradient for gradient in gradients if gradient is not None]
        if not present:
            return gradients
        flat = torch.cat([gradient.flatten() for gradient in present])
        if max_value is not None:
            flat.clamp_(-max_value, max_value)
        norm = torch.linalg.vector_norm(flat)
        self.module.metrics.add("norm/gradient", norm)
        if max_norm is not None:
            flat.div_((norm / max_norm).clamp_(min=1))
        parts = iter(torch._utils._unflatten_dense_tensors(flat, present))
        return [gradient if gradient is None else next(parts) for gradient in gradients]

    @live
    def _apply(self, optimizer: Optimizer, gradients: list[Any], lacks_norm: bool) -> None:
        """The optimiser's own `step`, which runs eagerly even in a captured update."""
        module = self.module
        _assign(optimizer, gradients)
        if lacks_norm and module.is_reporting:
            dense = [x.to_dense() for x in gradients if x is not None]
            module.metrics.add("norm/gradient", torch.nn.utils.get_total_norm(dense))
        if self._uses_lightning:
            module.configure_gradient_clipping(optimizer, None, None)
            module.optimizer_step(module.current_epoch, self._batch_index, *self._hooked(optimizer))
        else:
            optimizer.step()
            module.count_step()
        self.learning_rates.after_step(optimizer)

    def _hooked(self, optimizer: Optimizer) -> tuple[Any, Callable[[], None]]:
        """An optimiser and a closure whose step calls `on_before_optimizer_step`."""
        wrappers = self.module.trainer.strategy._lightning_optimizers
        if wrapped := [x for x in wrappers if x.optimizer is optimizer]:
            return wrapped[0], lambda: None
        return optimizer, lambda: self.call_hook("on_before_optimizer_step", optimizer)

    @property
    def _batch_index(self) -> int:
        return epoch.batch_index(self.module.trainer)

    def call_hook(self, name: str, *arguments: Any) -> None:
        trainer = self.module.trainer
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            getattr(callback, name)(trainer, self.module, *arguments)
        getattr(self.module, name)(*arguments)


def _weights_of(*optimizers: Optimizer) -> list[Tensor]:
    return [p for x in optimizers for group in x.param_groups for p in group["params"]]


def _assign(optimizer: Optimizer, gradients: list[Any]) -> None:
    for parameter, gradient in zip(_weights_of(optimizer), gradients, strict=True):
        parameter.grad = gradient


@cache
def _flags(values: tuple[bool, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)  # once, as sending it waits for a GPU


def parse_optimizers(configured: Any) -> tuple[list[Optimizer], list[Any]]:
    """The optimisers and the schedulers' configs in any answer of `configure_optimizers`."""
    optimizers, schedulers, _ = _configure_optimizers(configured)
    return optimizers, _configure_schedulers_manual_opt(schedulers)


def leave_to_later_optimizers(optimizers: Sequence[Optimizer], parameters: set[Any]) -> None:
    """Take out of the first optimiser those of `parameters` that another one has too."""
    others = parameters.intersection(_weights_of(*optimizers[1:]))
    for group in itertools.chain.from_iterable(x.param_groups for x in optimizers[:1]):
        group["params"] = [p for p in group["params"] if p not in others]
