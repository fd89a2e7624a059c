"""Lightning's loop over batches, without the checks that it would repeat for every rollout.

They take 0.15 ms a batch, which is a sixth of the time of a small DQN.
"""

from collections import OrderedDict
from contextlib import nullcontext
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loops import _TrainingEpochLoop
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.trainer.connectors.logger_connector import _LoggerConnector

NEVER = 2**62  # as an interval in batches


class RolloutLoop(_TrainingEpochLoop):
    _training_step: Any = None
    _takes_index = False

    def _build_kwargs(self, kwargs: OrderedDict, batch: Any, batch_idx: int) -> OrderedDict:
        """Reads the signature of a `training_step` only once."""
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


class _LoggedValues(_LoggerConnector):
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


def install(trainer: pl.Trainer) -> None:
    """Change each of these parts that is still Lightning's own."""
    for part, quicker in (
        (trainer.fit_loop.epoch_loop, RolloutLoop),
        (trainer._logger_connector, _LoggedValues),
        (trainer.profiler, _NoProfiler),  # type: ignore[attr-defined]
    ):
        if type(part) is quicker.__base__:
            part.__class__ = quicker


def batch_index(trainer: pl.Trainer) -> int:
    return trainer.fit_loop.batch_idx


def count_optimizer_steps(trainer: pl.Trainer, count: int) -> None:
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed += count


def set_logging_step(trainer: pl.Trainer, step: int) -> None:
    trainer.fit_loop.epoch_loop._batches_that_stepped = step
