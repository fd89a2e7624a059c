"""Lightning's loop over batches, less the questions that it would ask anew for every rollout.

They take 0.1 ms a batch, which is an eighth of the time of a small DQN.
"""

from collections import OrderedDict
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loops import _TrainingEpochLoop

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


def install(trainer: pl.Trainer) -> None:
    if type(trainer.fit_loop.epoch_loop) is _TrainingEpochLoop:
        trainer.fit_loop.epoch_loop.__class__ = RolloutLoop
