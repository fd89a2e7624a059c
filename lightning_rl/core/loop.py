"""Lightning's training and validation loops, driven by environment steps."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import Precision
from pytorch_lightning.strategies import SingleDeviceStrategy
from pytorch_lightning.utilities.model_helpers import is_overridden

from lightning_rl.core.metrics import MetricWindow, prefixed
from lightning_rl.core.ranks import Ranks
from lightning_rl.errors import RunError

_LONGEST_DEFAULT_REPORT_INTERVAL = 10_000
_STEP_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step")


class Rollouts:
    """The train dataloader. Its length stops Lightning from fetching a stale rollout ahead."""

    def __init__(self, collect: Callable[[], Any], length: int) -> None:
        self._collect = collect
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return (self._collect() for _ in range(self._length))


class EnvStepModule(pl.LightningModule):
    """Counts environment steps over all ranks, and reports, evaluates and stops by that count.

    Lightning's own counters are of batches and optimiser steps, which mean nothing across
    algorithms. One batch is one rollout: anything with a `num_steps`.
    """

    def __init__(
        self, total_steps: int, eval_every_steps: int | None, log_every_steps: int | None
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.total_steps = total_steps
        self.env_steps = 0  # including the rollout being learned from
        self.train_seconds = 0.0
        self.ranks = Ranks()
        self.metrics = MetricWindow()
        self.latest: dict[str, float] = {}  # the last reported value of each metric
        self.evaluated_at = 0
        self.interrupted = False
        self._eval_every_steps = eval_every_steps
        default_interval = min(math.ceil(total_steps / 100), _LONGEST_DEFAULT_REPORT_INTERVAL)
        self._log_every_steps = log_every_steps or default_interval
        self._steps_before = 0
        self._clock = time.perf_counter()

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning notes each hook's name here, which `nn.Module` is slow to find a place for."""
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def collect(self) -> Any:
        """The next batch, gathered under the current policy."""
        raise NotImplementedError

    def fewest_steps_per_rollout(self) -> int:
        """A lower bound on one batch's steps over all ranks, which sizes the dataloader."""
        return 1

    def evaluate(self) -> dict[str, float]:
        """Statistics to log under `eval/`, the same on every rank."""
        raise NotImplementedError

    def take_training_statistics(self) -> dict[str, float]:
        """Statistics of the episodes since the last report, to log under `train/`."""
        raise NotImplementedError

    @property
    def progress(self) -> float:
        """The fraction of `total_steps` taken before the current rollout; schedules follow this."""
        return self._steps_before / self.total_steps

    @property
    def rollout_size(self) -> int:
        """The steps in the current rollout, over all ranks."""
        return self.env_steps - self._steps_before

    @property
    def finished(self) -> bool:
        return self.env_steps >= self.total_steps

    def crossed(self, interval: int) -> int:
        """How many multiples of `interval` environment steps the current rollout reached."""
        return self.env_steps // interval - self._steps_before // interval

    @property
    def is_reporting(self) -> bool:
        """Whether metrics are logged after this rollout: the time for costly diagnostics."""
        return self.finished or self.crossed(self._log_every_steps) > 0

    @property
    def is_evaluation_due(self) -> bool:
        every = self._eval_every_steps
        if every is None or self.interrupted or self.evaluated_at == self.env_steps:
            return False
        is_last = self.finished or self.trainer.should_stop
        return is_last or self.env_steps // every > self.evaluated_at // every

    def report(self, metrics: dict[str, float]) -> None:
        """Log `metrics` now, against environment steps."""
        self.latest.update(metrics)
        for logger in self.loggers:
            logger.log_metrics(metrics, step=self.env_steps)

    def check_finite(self, weights: bool = False) -> None:
        """Stop the run if a loss or other metric, or with `weights` a parameter, is not finite."""
        name = self.metrics.first_non_finite()
        if name is None and weights:
            named = self.named_parameters()
            name = next((key for key, tensor in named if not torch.isfinite(tensor).all()), None)
        if name is not None:
            raise RunError(
                f"{name} is not finite at step {self.env_steps}; the observations and rewards "
                "were, so try a lower algorithm.lr, or normalising them"
            )

    def needs_lightning_to_step(self) -> bool:
        """Whether any strategy, precision plug-in or hook has a part in a gradient step."""
        trainer = self.trainer
        kinds = type(trainer.strategy), type(trainer.precision_plugin)
        listeners = (self, *trainer.callbacks)  # type: ignore[attr-defined]
        return (
            kinds != (SingleDeviceStrategy, Precision)
            or any(is_overridden(name, x) for x in listeners for name in _STEP_HOOKS)
            or any(is_overridden(name, self) for name in ("backward", "manual_backward"))
        )

    def count_step(self) -> None:
        """Tell Lightning of a step that bypassed it, or its `ModelCheckpoint` would never save."""
        if self._trainer is not None:
            loop = self._trainer.fit_loop.epoch_loop.manual_optimization
            loop.optim_step_progress.increment_completed()

    def configure_callbacks(self) -> list[pl.Callback]:
        """None. This is the only hook that every rank runs before the callbacks' `setup`.

        `EarlyStopping` and `ModelCheckpoint` would wait for the end of the epoch, which is the
        whole run. They act after each evaluation once validation is not counted in epochs.
        """
        trainer = self.trainer
        ends_by_steps = trainer.max_steps == -1 and trainer.limit_train_batches == 1.0
        if trainer.limit_val_batches and ends_by_steps:  # so that it ends with a validation
            trainer.check_val_every_n_epoch = None
        return []

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        self.ranks = Ranks(trainer.global_rank, trainer.world_size, trainer.strategy.root_device)

    def train_dataloader(self) -> Rollouts:
        remaining = max(self.total_steps - self.env_steps, 0)
        return Rollouts(self.collect, math.ceil(remaining / self.fewest_steps_per_rollout()))

    def val_dataloader(self) -> range:
        return range(1)  # one batch, which stands for a whole evaluation

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # rollouts are made there

    def on_train_start(self) -> None:
        self._clock = time.perf_counter()
        self._last_report = (self.env_steps, self.train_seconds)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._steps_before = self.env_steps
        self.env_steps += self.ranks.total(batch.num_steps)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.check_finite()
        self._read_clock()
        trainer = self.trainer
        trainer.should_stop = trainer.should_stop or self.finished
        if self.is_reporting or self.interrupted:
            self._report_training()
        if self.interrupted:  # stopping forces a validation, whose callbacks would find no metrics
            trainer.limit_val_batches = 0
        # Lightning validates when the batch count is a multiple of this.
        trainer.val_check_batch = 1 if self.is_evaluation_due else 2**62

    def validation_step(self, batch: int) -> None:
        if self.trainer.sanity_checking:
            return
        if self.trainer.state.fn == "fit" and not self.is_evaluation_due:
            return
        self._read_clock()
        with torch.autocast(self.device.type, enabled=False):  # as the saved policy will act
            metrics = prefixed("eval", self.evaluate())
        self.evaluated_at = self.env_steps
        self.report(metrics)
        self.log_dict(metrics, logger=False, batch_size=1)  # for callbacks such as EarlyStopping
        self._clock = time.perf_counter()

    def on_train_end(self) -> None:
        self._read_clock()

    def _read_clock(self) -> None:
        now = time.perf_counter()
        self.train_seconds += now - self._clock
        self._clock = now

    def _report_training(self) -> None:
        steps, seconds = self._last_report
        self._last_report = (self.env_steps, self.train_seconds)
        timing = {
            "steps_per_second": (self.env_steps - steps) / (self.train_seconds - seconds),
            "train_seconds": self.train_seconds,
        }
        training = prefixed("train", self.take_training_statistics())
        self.report(self.metrics.take_means(self.ranks) | training | prefixed("time", timing))
