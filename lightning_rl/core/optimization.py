"""From a loss to new weights: backward, averaging over ranks, clipping, and the step."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import DoublePrecision, HalfPrecision, MixedPrecision, Precision
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_rl import migrations
from lightning_rl.core import lightning_internals as internals
from lightning_rl.core.capture import is_recording, live
from lightning_rl.core.hooks import AlgorithmCallback, callbacks_of, overrides
from lightning_rl.core.metrics import MetricWindow
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.schedules import LearningRates, Schedule
from lightning_rl.core.steps import StepCounter
from lightning_rl.data.checkpoint import Checkpoint
from lightning_rl.errors import InputError, RunError
from lightning_rl.nn.internals import foreach_copy_

STEP_HOOKS = (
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

    They go through Lightning if a hook, strategy or plug-in has a part in them, which `hook_in_use`
    then names. Otherwise they skip it, since its wrappers cost as much as a small network's step.

    Args:
        module: Has the hooks. Its Trainer has the optimisers.
        ranks: Those to average over.
        metrics: Takes the gradient's norm.
        steps: The run's position, which schedules follow.
        fast_path: Whether the fast path is on.
    """

    def __init__(
        self,
        module: pl.LightningModule,
        ranks: Ranks,
        metrics: MetricWindow,
        steps: StepCounter,
        fast_path: bool,
    ) -> None:
        trainer = module.trainer
        self.optimizers = list(trainer.optimizers)
        for optimizer in self.optimizers:
            closure = inspect.signature(optimizer.step).parameters.get("closure")
            if closure is not None and closure.default is closure.empty:
                raise InputError(
                    f"{type(optimizer).__name__} needs a closure that computes the loss again, "
                    "and gradient_step has only its value; choose another optimiser"
                )
        self._module, self._ranks, self._metrics, self._steps = module, ranks, metrics, steps
        # A federation's clients have a stand-in for a Trainer, and do not move its `global_step`.
        self._counted_by = trainer if isinstance(trainer, pl.Trainer) else None
        self.learning_rates = LearningRates(module, self.optimizers, trainer.lr_scheduler_configs)
        self.hook_in_use = next(filter(None, ranks.gather(self._find_listener())), None)
        # Without the fast path, several ranks leave the averaging to DDP's own buckets.
        self._uses_lightning = bool(self.hook_in_use) or (ranks.size > 1 and not fast_path)
        if ranks.size > 1:
            RankAgreement(ranks, steps).attach(trainer)

    def follow_schedule(self, schedule: Schedule) -> None:
        """Set the learning rates for the current rollout, as `algorithm.lr_schedule` says."""
        if schedule == "linear":
            self.learning_rates.scale(1 - self._steps.progress, "algorithm.lr_schedule")

    @property
    def lr(self) -> float:
        """The first optimiser's current learning rate."""
        return self.optimizers[0].param_groups[0]["lr"]

    def untrained(self, known: nn.Module) -> list[str]:
        """The trainable parameters, beyond those of `known`, that no optimiser has."""
        held = {*_weights_of(*self.optimizers), *known.parameters()}
        return [
            name for name, p in self._module.named_parameters() if p.requires_grad and p not in held
        ]

    def _find_listener(self) -> str | None:
        module, trainer = self._module, self._module.trainer
        strategy, precision = trainer.strategy, trainer.precision_plugin
        usual = DDPStrategy if isinstance(strategy, DDPStrategy) else SingleDeviceStrategy
        for owner, base, names in (
            (module, pl.LightningModule, STEP_HOOKS + _MODULE_HOOKS),
            *((x, pl.Callback, STEP_HOOKS) for x in callbacks_of(trainer)),
            (strategy, usual, _STRATEGY_HOOKS),
        ):
            for name in names:
                if overrides(owner, name, base):
                    return f"{type(owner).__name__}.{name}"
        if not isinstance(strategy, usual) or internals.has_communication_hook(trainer):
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
        """See `Algorithm.gradient_step`."""
        optimizers = [getattr(x, "optimizer", x) for x in optimizers] or self.optimizers
        if self._uses_lightning:
            self._backward_with_hooks(loss, optimizers)
        else:
            self._backward(loss, optimizers)
        max_values = max_values[: len(optimizers)]
        for optimizer, max_value in itertools.zip_longest(optimizers, max_values):
            gradients = [p.grad for p in _weights_of(optimizer)]
            if max_norm is None and max_value is None:
                self._log_norm(gradients)
            else:
                gradients = self._clipped(gradients, max_norm, max_value)
            if is_recording():  # in which `_step` is not called
                _assign(optimizer, gradients)
            (self._step_with_hooks if self._uses_lightning else _step)(optimizer, gradients)
            self._after_step(optimizer)

    def _backward(self, loss: Tensor, optimizers: list[Optimizer]) -> None:
        parameters = _weights_of(*optimizers)
        for parameter in parameters:
            parameter.grad = None
        # A recording must not add to gradients that no step clears.
        loss.backward(inputs=[p for p in parameters if p.requires_grad] if is_recording() else None)
        if self._ranks.size > 1:
            self._average(optimizers, [p.grad for p in parameters])

    @live
    def _average(self, optimizers: list[Optimizer], gradients: list[Tensor | None]) -> None:
        """Average over ranks in one exchange. A weight that only some ranks used counts for all."""
        ranks = self._ranks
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
        module = self._module
        for optimizer in optimizers:
            self._call_hook("on_before_zero_grad", optimizer)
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
        self._metrics.add("norm/gradient", norm)
        if max_norm is not None:
            flat.div_((norm / max_norm).clamp_(min=1))
        parts = iter(torch._utils._unflatten_dense_tensors(flat, present))
        return [gradient if gradient is None else next(parts) for gradient in gradients]

    @live
    def _log_norm(self, gradients: list[Any]) -> None:
        if self._steps.is_report_due:
            dense = [x.to_dense() for x in gradients if x is not None]
            self._metrics.add("norm/gradient", torch.nn.utils.get_total_norm(dense))

    def _step_with_hooks(self, optimizer: Optimizer, gradients: list[Any]) -> None:
        module = self._module
        _assign(optimizer, gradients)
        module.configure_gradient_clipping(optimizer, None, None)
        module.optimizer_step(module.current_epoch, self._batch_index, *self._hooked(optimizer))

    @live
    def _after_step(self, optimizer: Optimizer) -> None:
        if self._counted_by and not self._uses_lightning:
            internals.count_optimizer_steps(self._counted_by)
        self.learning_rates.after_step(optimizer)

    def _hooked(self, optimizer: Optimizer) -> tuple[Any, Callable[[], None]]:
        """An optimiser and a closure whose step calls `on_before_optimizer_step`."""
        wrapped = internals.wrapped_optimizer(self._module.trainer, optimizer)
        if wrapped is not None:
            return wrapped, lambda: None
        return optimizer, lambda: self._call_hook("on_before_optimizer_step", optimizer)

    @property
    def _batch_index(self) -> int:
        return internals.batch_index(self._module.trainer)

    def _call_hook(self, name: str, *arguments: Any) -> None:
        trainer = self._module.trainer
        for callback in callbacks_of(trainer):
            getattr(callback, name)(trainer, self._module, *arguments)
        getattr(self._module, name)(*arguments)


def _weights_of(*optimizers: Optimizer) -> list[Tensor]:
    return [p for x in optimizers for group in x.param_groups for p in group["params"]]


def _assign(optimizer: Optimizer, gradients: list[Any]) -> None:
    for parameter, gradient in zip(_weights_of(optimizer), gradients, strict=True):
        parameter.grad = gradient


@partial(live, steps_optimizer=True)
def _step(optimizer: Optimizer, gradients: list[Any]) -> None:
    _assign(optimizer, gradients)
    optimizer.step()


@cache
def _flags(values: tuple[bool, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)  # once, as sending it waits for a GPU


class RankAgreement(AlgorithmCallback):
    """Stops a run whose ranks hold different weights, as after a plain `loss.backward()`.

    It compares the weights themselves, so it does not matter how they were changed. It does so
    often at the start, and then at every report and before every evaluation.
    """

    def __init__(self, ranks: Ranks, steps: StepCounter) -> None:
        self._ranks, self._steps = ranks, steps
        self._rollouts = 0

    @torch.no_grad()
    def on_train_batch_end(self, trainer: pl.Trainer, module: nn.Module, *_: object) -> None:
        steps = self._steps
        self._rollouts += 1
        is_due = steps.is_report_due or steps.interrupted or steps.is_evaluation_due()
        if not (is_due or self._rollouts.bit_count() == 1):
            return
        weights = {name: p for name, p in module.named_parameters() if p.requires_grad}
        first, *others = self._ranks.gather({name: _checksum(p) for name, p in weights.items()})
        for name, (total, size) in first.items():
            # The tolerance is for machines that round differently.
            if any(abs(x[name][0] - total) > 1e-6 * size for x in others if name in x):
                raise RunError(
                    f"{name} differs between the ranks at step {steps.env_steps}, so they are "
                    "training separate models; take each step with self.gradient_step(loss), which "
                    "averages gradients over the ranks, and not with loss.backward()"
                )


def _checksum(weight: Tensor) -> tuple[float, float]:
    """A weighted sum, as the gradients of a softmax leave the plain sum equal, and its scale."""
    values = weight.flatten().double()
    terms = values * torch.linspace(1, 2, len(values), dtype=values.dtype, device=values.device)
    return terms.sum().item(), terms.abs().sum().item()


class AddedParameters:
    """The parameters of modules that a subclass adds in `build`.

    They join the algorithm's first optimiser, unless the subclass gives them one of their own.
    """

    def __init__(self) -> None:
        self._outside_policy: set[nn.Parameter] = set()

    def besides(self, algorithm: Any, *known: Sequence[nn.Parameter]) -> list[nn.Parameter]:
        """Return the algorithm's trainable parameters that are not among the `known`."""
        taken = set(itertools.chain(*known))
        added = [p for p in algorithm.parameters() if p.requires_grad and p not in taken]
        self._outside_policy = set(added) - set(algorithm.policy.parameters())
        return added

    def leave_to_later_optimizers(
        self, optimizers: Sequence[Optimizer], resumed: Checkpoint | None = None
    ) -> None:
        """Take out of the first optimiser the added parameters that another one has too."""
        if not (optimizers and self._outside_policy):
            return
        others = self._outside_policy.intersection(_weights_of(*optimizers[1:]))
        groups = optimizers[0].param_groups
        offered = groups[0]["params"]
        for group in groups:
            group["params"] = [p for p in group["params"] if p not in others]
        if resumed:
            migrations.upgrade_optimizer(resumed, [p not in others for p in offered])


def check_trainer(trainer: pl.Trainer, module: pl.LightningModule) -> None:
    """Refuse Lightning options under which gradient steps would go wrong."""
    if module.automatic_optimization:
        raise InputError(
            "automatic_optimization must stay off, as one batch is a whole rollout; take each "
            "step with self.gradient_step(loss)"
        )
    if trainer.precision in ("16-mixed", "16-true"):
        raise InputError(
            f"precision={trainer.precision} is not supported, as returns and losses overflow "
            "float16; use bf16-mixed"
        )
