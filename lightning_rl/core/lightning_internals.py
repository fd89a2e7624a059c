"""Every use of Lightning's private names, so that a new release of it is checked in one file."""

from collections import OrderedDict
from contextlib import nullcontext
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.core.optimizer import (
    LightningOptimizer,
    _configure_optimizers,
    _configure_schedulers_manual_opt,
)
from pytorch_lightning.loops import _TrainingEpochLoop
from pytorch_lightning.loops.optimization.manual import ManualResult
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.strategies.launchers import _MultiProcessingLauncher
from pytorch_lightning.trainer.call import _call_lightning_module_hook
from pytorch_lightning.utilities.types import LRSchedulerConfig
from torch.optim import Optimizer

from lightning_rl.core.hooks import callbacks_of, overrides

NEVER = 2**62  # as an interval in batches
_TRANSFER_HOOKS = (
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
)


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


def has_spawned_ranks_to_end(module: pl.LightningModule) -> bool:
    """Whether this is a process of `ddp_spawn` or the like, whose `fit` has just finished."""
    trainer = trainer_of(module)
    if not (isinstance(trainer, pl.Trainer) and trainer.state.finished):
        return False
    launcher = trainer.strategy.launcher
    return isinstance(launcher, _MultiProcessingLauncher) and not launcher.procs


def was_given_data(trainer: pl.Trainer) -> bool:
    """Whether `fit` got a dataloader or a data module, in place of the module's own."""
    return trainer.fit_loop._data_source.instance is not trainer.lightning_module


def checkpoint_intervals(callback: ModelCheckpoint) -> tuple[int, float]:
    """Its `every_n_train_steps`, and its `train_time_interval` in seconds. Zero is not set."""
    interval = callback._train_time_interval
    return callback._every_n_train_steps, interval.total_seconds() if interval else 0


def save_with(callback: ModelCheckpoint, trainer: pl.Trainer) -> None:
    """Have it save as it does at the end of one of its intervals."""
    if callback._should_skip_saving_checkpoint(trainer):
        return
    metrics = callback._monitor_candidates(trainer)
    if callback.monitor is None or callback.monitor in metrics:
        callback._save_topk_checkpoint(trainer, metrics)
        callback._save_last_checkpoint(trainer, metrics)
    else:
        callback._defer_save_until_validation = True


def use_lean_loop(trainer: pl.Trainer) -> None:
    """Drop work that Lightning repeats for every batch, from a Trainer that this package made.

    A small algorithm's rollout and update are so quick that this work would show.
    """
    if type(trainer.profiler) is PassThroughProfiler:  # type: ignore[attr-defined]
        trainer.profiler = _NoProfiler()  # type: ignore[attr-defined]
        trainer.fit_loop.epoch_loop.__class__ = _LeanEpochLoop


class _LeanEpochLoop(_TrainingEpochLoop):
    """Calls the same hooks in the same order, without profiling them or moving the batch."""

    def on_run_start(self, data_fetcher: Any) -> None:
        super().on_run_start(data_fetcher)
        module = self.trainer.lightning_module
        self._moves_batches = any(overrides(module, x, pl.LightningModule) for x in _TRANSFER_HOOKS)
        data_fetcher._start_profiler = data_fetcher._stop_profiler = lambda: None
        self._takes_index = "batch_idx" in self._build_kwargs(OrderedDict(), None, 0)

    def advance(self, data_fetcher: Any) -> None:
        if self._moves_batches:
            super().advance(data_fetcher)
            return
        trainer, progress, index = self.trainer, self.batch_progress, self.batch_idx + 1
        strategy, connector = trainer.strategy, trainer._logger_connector
        module = strategy.lightning_module
        batch = strategy.precision_plugin.convert_input(next(data_fetcher)[0])
        progress.is_last_batch = data_fetcher.done
        progress.increment_ready()
        connector._first_loop_iter = connector._first_loop_iter is None
        if self._call_hooks(module, "on_train_batch_start", batch, index) == -1:
            progress.increment_by(0, is_last_batch=True)
            raise StopIteration
        progress.increment_started()
        output = self._training_step(module, *((batch, index) if self._takes_index else (batch,)))
        progress.increment_processed()
        self._call_hooks(module, "on_train_batch_end", output, batch, index)
        if self._results:  # something has been logged
            connector.on_batch_end()
        progress.increment_completed()
        if self._results:
            connector.update_train_step_metrics()

    def _training_step(self, module: Any, *args: Any) -> dict[str, Any]:
        self.manual_optimization.on_run_start()  # which counts the steps that are taken by hand
        vars(module)["_current_fx_name"] = "training_step"
        try:
            output = self.trainer.strategy.training_step(*args)
        except StopIteration:  # which ends only this step in Lightning's loop too
            output = None
        self.manual_optimization.on_run_end()
        return {} if output is None else ManualResult.from_training_step_output(output).asdict()

    def _call_hooks(self, module: Any, name: str, *args: Any) -> Any:
        trainer, attributes = self.trainer, vars(module)
        attributes["_current_fx_name"] = name  # which `self.log` reads
        args_of_callbacks = trainer, module, *args
        for callback in callbacks_of(trainer):
            getattr(callback, name)(*args_of_callbacks)
        result = getattr(module, name)(*args)
        attributes["_current_fx_name"] = None
        return result

    def on_advance_end(self, data_fetcher: Any) -> None:
        """Between evaluations it would only count the batch, which `Rollouts` does in steps."""
        trainer = self.trainer
        if trainer.val_check_batch != NEVER or trainer.should_stop or trainer.received_sigterm:
            super().on_advance_end(data_fetcher)

    @property
    def done(self) -> bool:
        may_be_done = self.trainer.should_stop or self._num_ready_batches_reached()
        return (may_be_done or self.max_steps != -1) and super().done


class _NoProfiler(PassThroughProfiler):
    _nothing = nullcontext()

    def profile(self, action_name: str) -> Any:
        return self._nothing
