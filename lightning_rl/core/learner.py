"""What an algorithm learns with: its optimisers, its gradient step and the fast path."""

import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lightning_rl.core.building import NetworkBuilder
from lightning_rl.core.capture import Captures, check_can_compile, check_is_method, compile_loss
from lightning_rl.core.loading import match_added_weights
from lightning_rl.core.optimization import Optimization, leave_to_later_optimizers, parse_optimizers
from lightning_rl.core.schedules import Schedule
from lightning_rl.data.checkpoint import SECTION

logger = logging.getLogger(__name__)

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Learner(NetworkBuilder):
    optimization: Optimization

    def _prepare_learning(self, fast_path: bool) -> None:
        self.fast_path = fast_path
        self.compiles: bool = getattr(self.settings, "compile", False)
        if self.compiles:
            check_can_compile(self.network, self.fast_path)
        self._compiled: dict[Callable[..., Any], Any] = {}
        self.captures = Captures(self.fast_path)
        self._adopted: set[nn.Parameter] = set()  # of added modules; a later optimiser may own them
        self._tagged_path: str | None = None

    def captured(self, update: _Method, obstacle: str | None = None) -> _Method:
        """One of this algorithm's methods on the fast path, unless `obstacle` says why not.

        What changes between its calls must reach it as tensors, of which it reads no value.
        """
        check_is_method(update, "captured")
        if listener := self.optimization.listener:
            obstacle = f"{listener} takes part in each gradient step"
        return self.captures.get(update, True, obstacle)

    def compiled(self, loss: _Method) -> _Method:
        """A method through `torch.compile`, if the setting `compile` says so. See `captured`."""
        if not self.compiles:
            return loss
        if loss not in self._compiled:
            check_is_method(loss, "compiled")
            self._compiled[loss] = compile_loss(loss, self.metrics)
        return self._compiled[loss]

    def gradient_step(
        self,
        loss: Tensor,
        *optimizers: Any,
        max_norm: float | None = None,
        max_values: Sequence[float | None] = (),
    ) -> None:
        """One gradient step on `loss`, averaged over ranks, by the given optimisers or by all.

        Each optimiser's gradient is clipped to `max_norm`, and to its entry of `max_values`.
        """
        self.optimization.step(loss, optimizers, max_norm, max_values)

    descend = gradient_step  # its released name

    def added_parameters(self, *known: Sequence[nn.Parameter]) -> list[nn.Parameter]:
        """The trainable parameters besides the `known`: those of modules that a subclass adds."""
        taken = set(itertools.chain(*known))
        added = [p for p in self.parameters() if p.requires_grad and p not in taken]
        self._adopted = set(added) - set(self.policy.parameters())
        return added

    def follow_lr_schedule(self, schedule: Schedule) -> None:
        if schedule == "linear":
            self.optimization.learning_rates.scale(1 - self.progress, "algorithm.lr_schedule")

    def make_captures(self) -> Captures:
        return Captures(self.fast_path, self.compiles, is_quiet=self.ranks.index > 0)

    def new_optimizers(self) -> tuple[list[torch.optim.Optimizer], list[Any]]:
        """The optimisers and the schedulers' configs, as a Trainer would make them."""
        optimizers, schedulers = parse_optimizers(self.configure_optimizers())
        leave_to_later_optimizers(optimizers, self._adopted)
        return optimizers, schedulers

    def upgrade_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Bring the optimisers of a checkpoint from the first release up to date, in place."""
        if "fast_path" in checkpoint[SECTION]["config"] or not checkpoint.get("optimizer_states"):
            return
        optimizers, _ = parse_optimizers(self.configure_optimizers())
        if self._adopted:
            offered = optimizers[0].param_groups[0]["params"]
            leave_to_later_optimizers(optimizers, self._adopted)
            kept = optimizers[0].param_groups[0]["params"]
            match_added_weights(checkpoint["optimizer_states"][0], offered, kept)

    def on_fit_start(self) -> None:
        """The optimisers have been made, and not yet restored."""
        optimizers = self.trainer.optimizers
        leave_to_later_optimizers(optimizers, self._adopted)
        self.optimization = Optimization(
            self, optimizers, self.trainer.lr_scheduler_configs, self.fast_path
        )
        if (names := self.optimization.untrained(self.policy)) and self.ranks.index == 0:
            logger.warning(
                "%s is in no optimiser of configure_optimizers; add it, or freeze it", names[0]
            )

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.optimization.learning_rates.after_rollout()
        super().on_train_batch_end(outputs, batch, batch_idx)

    def report(self, metrics: dict[str, float]) -> None:
        super().report(metrics)
        if self.trainer.training and (path := self.captures.describe()) != self._tagged_path:
            self._tagged_path = path
            self._set_tag("fast_path", path)

    def _set_tag(self, key: str, value: str) -> None:
        for recorder in self.loggers:
            if hasattr(recorder, "set_tag"):
                recorder.set_tag(key, value)
