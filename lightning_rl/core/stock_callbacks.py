"""Making Lightning's `ModelCheckpoint` and `EarlyStopping` work in a run of rollouts."""

import time
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from lightning_rl.core.hooks import AlgorithmCallback, callbacks_of
from lightning_rl.core.lightning_internals import checkpoint_intervals, save_with
from lightning_rl.errors import InputError

# The groups of metrics that training reports. The first evaluations may come before any of one.
_TRAINING_GROUPS = ("train/", "loss/", "policy/", "value/", "norm/", "schedule/", "time/")


class StockCallbacks(AlgorithmCallback):
    """Triggers `ModelCheckpoint`'s intervals, and lets a monitor wait for its first value.

    By itself it would save only when a rollout ends exactly on a multiple of `every_n_train_steps`,
    and under manual optimisation it ignores `train_time_interval`.
    """

    def __init__(self) -> None:
        self._waiting: list[pl.Callback] = []

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        is_one_epoch = stage == "fit" and trainer.limit_train_batches == 1.0
        for callback in _model_checkpoints(trainer):
            if is_one_epoch and (callback.every_n_epochs or 0) > 1:
                raise InputError(
                    f"ModelCheckpoint(every_n_epochs={callback.every_n_epochs}) would never save, "
                    "as a run is one epoch; leave it out to save at each evaluation, or set "
                    "every_n_train_steps"
                )

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        saving = _model_checkpoints(trainer)
        self._intervals = [_Interval(x, trainer) for x in saving if any(checkpoint_intervals(x))]

    def on_train_batch_end(self, trainer: pl.Trainer, *_: object) -> None:
        for interval in self._intervals:
            interval.save_if_crossed(trainer)

    def on_validation_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._stop_waiting()
        for callback in callbacks_of(trainer):
            if _lacks_its_metric(callback, trainer.callback_metrics):
                vars(callback)["on_validation_end"] = _do_nothing
                self._waiting.append(callback)

    def detach(self, trainer: pl.Trainer) -> None:
        super().detach(trainer)
        self._stop_waiting()

    def _stop_waiting(self) -> None:
        while self._waiting:
            del vars(self._waiting.pop())["on_validation_end"]


class _Interval:
    """The position within one `ModelCheckpoint`'s interval of optimiser steps or of seconds."""

    def __init__(self, callback: ModelCheckpoint, trainer: pl.Trainer) -> None:
        self._callback = callback
        self._steps, self._seconds = checkpoint_intervals(callback)
        self._last_step, self._last_time = trainer.global_step, time.monotonic()

    def save_if_crossed(self, trainer: pl.Trainer) -> None:
        if self._steps:
            is_due = trainer.global_step // self._steps > self._last_step // self._steps
        else:  # by rank 0's clock
            is_due = trainer.strategy.broadcast(time.monotonic() - self._last_time >= self._seconds)
        if is_due:
            save_with(self._callback, trainer)
            self._last_step, self._last_time = trainer.global_step, time.monotonic()


def _model_checkpoints(trainer: pl.Trainer) -> list[ModelCheckpoint]:
    return [x for x in callbacks_of(trainer) if isinstance(x, ModelCheckpoint)]


def _lacks_its_metric(callback: pl.Callback, metrics: Mapping[str, Any]) -> bool:
    """Whether it monitors a group that is still empty. Within a group, a wrong name must raise."""
    if not isinstance(callback, EarlyStopping | ModelCheckpoint):
        return False
    group = "".join((callback.monitor or "").partition("/")[:2])
    return group in _TRAINING_GROUPS and not any(name.startswith(group) for name in metrics)


def _do_nothing(*_: object) -> None:
    pass
