"""Every use of Lightning's private names, so that a new release of it is checked in one file."""

from collections import OrderedDict
from contextlib import nullcontext
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.core.optimizer import (
    LightningOptimizer,
    _configure_optimizers,
    _configure_schedulers_manual_opt,
)
from pytorch_lightning.loops import _TrainingEpochLoop
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.trainer.call import _call_lightning_module_hook
from pytorch_lightning.trainer.connectors.logger_connector import _LoggerConnector
from pytorch_lightning.utilities.types import LRSchedulerConfig
from torch.optim import Optimizer

NEVER = 2**62  # as an interval in batches


def trainer_of(module: pl.LightningModule) -> pl.Trainer | None:
    """The module's Trainer. `module.trainer` raises if it has none."""
    return module._trainer


def call_module_hook(module: pl.LightningModule, name: str, *args: Any, **kwargs: Any) -> Any:
    """Call a hook as a Trainer would, so that `self.log` works in it."""
    return _call_lightning_module_hook(module.trainer, name, *args, pl_module=module, **kwargs)


def batch_index(trainer: pl.Trainer) -> int:
    return trainer.fit_loop.batch_idx


def count_optimizer_steps(trainer: pl.Trainer, count: int = 1) -> None:
    """Add steps that bypassed Lightning to `global_step`, or `ModelCheckpoint` would never save."""
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed += count


def set_logger_step(trainer: pl.Trainer, step: int) -> None:
    """Set the step against which Lightning and its callbacks log."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = step


def parse_optimizers(configured: object) -> tuple[list[Optimizer], list[LRSchedulerConfig]]:
    """The optimisers and the schedulers in any return value of `configure_optimizers`."""
    optimizers, schedulers, _ = _configure_optimizers(configured)  # type: ignore[arg-type]
    return optimizers, _configure_schedulers_manual_opt(schedulers)


def wrapped_optimizer(trainer: pl.Trainer, optimizer: Optimizer) -> LightningOptimizer | None:
    """Lightning's wrapper of `optimizer`, if `configure_optimizers` returned it."""
    return next(
        (x for x in trainer.strategy._lightning_optimizers if x.optimizer is optimizer), None
    )


def has_communication_hook(trainer: pl.Trainer) -> bool:
    return getattr(trainer.strategy, "_ddp_comm_hook", None) is not None


def use_lean_loop(trainer: pl.Trainer) -> None:
    """Drop checks that Lightning repeats for every batch, from a Trainer that this package made.

    A small algorithm's rollout and update are so quick that those checks would show.
    """
    trainer.fit_loop.epoch_loop.__class__ = _LeanEpochLoop
    trainer._logger_connector.__class__ = _LeanLoggerConnector
    if type(trainer.profiler) is PassThroughProfiler:  # type: ignore[attr-defined]
        trainer.profiler = _NoProfiler()  # type: ignore[attr-defined]


class _LeanEpochLoop(_TrainingEpochLoop):
    _training_step: Any = None
    _takes_index = False

    def _build_kwargs(self, kwargs: OrderedDict, batch: Any, batch_idx: int) -> OrderedDict:
        """Read the signature of `training_step` only once."""
        training_step = self.trainer.lightning_module.training_step
        if training_step != self._training_step:
            self._training_step = training_step
            self._takes_index = "batch_idx" in super()._build_kwargs(OrderedDict(), None, 0)
        kwargs["batch"] = batch
        if self._takes_index:
            kwargs["batch_idx"] = batch_idx
        return kwargs

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        if self.trainer.val_check_batch == NEVER and not self.trainer.should_stop:
            return False
        return super()._should_check_val_fx(data_fetcher)


class _LeanLoggerConnector(_LoggerConnector):
    def on_batch_end(self) -> None:
        results = self.trainer.fit_loop.epoch_loop._results
        if results or results.batch is None:  # something was logged, or this is a validation
            super().on_batch_end()
        results.batch = None

    def update_train_step_metrics(self) -> None:
        if self.trainer.fit_loop.epoch_loop._results:
            super().update_train_step_metrics()


class _NoProfiler(PassThroughProfiler):
    _nothing = nullcontext()

    def profile(self, action_name: str) -> Any:
        return self._nothing
