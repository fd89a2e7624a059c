"""Lightning's training and validation loops, driven by environment steps."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import HalfPrecision
from torch import Tensor

from lightning_rl.core import epoch
from lightning_rl.core.capture import live
from lightning_rl.core.env_guard import EnvGuard
from lightning_rl.core.hooks import ALIASES, link_aliases, overrides, protect_hooks
from lightning_rl.core.metrics import MetricWindow, prefixed
from lightning_rl.core.ranks import Ranks
from lightning_rl.errors import InputError, RunError

logger = logging.getLogger(__name__)

_LONGEST_DEFAULT_REPORT_INTERVAL = 10_000
_TRANSFER_HOOKS = (
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
)
_PLAIN_TYPES = {bool, float, int, str, type(None)}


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

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        protect_hooks(cls)
        link_aliases(cls)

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
        self.may_skip_steps = False  # up to every other step of an env only resets it
        self.env_guard = EnvGuard()
        self._eval_every_steps = eval_every_steps
        default_interval = min(math.ceil(total_steps / 100), _LONGEST_DEFAULT_REPORT_INTERVAL)
        self._log_every_steps = log_every_steps or default_interval
        self._steps_before = 0
        self._hooks_reached: set[str] = set()
        self._doubts_returned_loss = self._has_transfer_hooks = True
        self._clock = time.perf_counter()

    def __setattr__(self, name: str, value: Any) -> None:
        """Plain values, such as counters, skip the slow checks of `nn.Module.__setattr__`."""
        if type(value) in _PLAIN_TYPES and name in self.__dict__:
            self.__dict__[name] = value
            return
        super().__setattr__(name, value)
        if name in ALIASES and callable(value):
            super().__setattr__(ALIASES[name], value)

    def collect(self) -> Any:
        """The next batch, gathered under the current policy."""
        raise NotImplementedError

    def fewest_steps_per_rollout(self) -> int:
        """A lower bound on one batch's steps over all ranks, which sizes the dataloader."""
        return 1

    def steps_in(self, batch: Any) -> int:
        """What this rank's batch adds to `env_steps`."""
        return batch.num_steps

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
        for recorder in self.loggers:
            recorder.log_metrics(metrics, step=self.env_steps)
            recorder.save()  # `CSVLogger` would wait for a step that is a round number

    @partial(live, can_wait=True)
    def log(self, name: str, value: Any, *args: Any, **options: Any) -> None:
        """As Lightning's. A number logged in training is averaged until the next report."""
        is_plain = not args and options.get("reduce_fx", "mean") == "mean"
        is_number = isinstance(value, int | float) or (
            isinstance(value, Tensor) and value.numel() == 1
        )
        is_training = self._trainer is not None and self._trainer.training
        if is_plain and is_number and is_training and options.get("logger") is not False:
            self.metrics.add(name, value.reshape(()) if isinstance(value, Tensor) else value)
            options["logger"] = False
        options["batch_size"] = options.get("batch_size") or 1  # or it is sought in the rollout
        super().log(name, value, *args, **options)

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

    def count_step(self, count: int = 1) -> None:
        """Tell Lightning of a step that bypassed it, or its `ModelCheckpoint` would never save."""
        if self._trainer is not None:
            epoch.count_optimizer_steps(self._trainer, count)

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
        epoch.install(trainer)
        self._has_transfer_hooks = any(
            overrides(self, x, pl.LightningModule) for x in _TRANSFER_HOOKS
        )
        if self.automatic_optimization:
            raise InputError(
                "automatic_optimization must stay off, as one batch is a whole rollout; take each "
                "step with self.gradient_step(loss)"
            )
        if trainer.precision in ("16-mixed", "16-true"):
            raise InputError(
                f"precision={trainer.precision} is not supported, as returns and losses overflow "
                "float16; use bf16-mixed"
            )
        if isinstance(precision := trainer.precision_plugin, HalfPrecision):
            # Rewards, actions and raw observations need their bits; the policy casts its own input.
            precision.convert_input = _unchanged  # type: ignore[method-assign]

    def train_dataloader(self) -> Rollouts:
        remaining = max(self.total_steps - self.env_steps, self._lacks_last_evaluation)
        count = math.ceil(remaining / self.fewest_steps_per_rollout())
        return Rollouts(self._next_rollout, 2 * count if self.may_skip_steps else count)

    @property
    def _lacks_last_evaluation(self) -> bool:
        """Whether the run was saved between its last update and the end of that evaluation."""
        return self.finished and self.is_evaluation_due and bool(self.trainer.limit_val_batches)

    def _next_rollout(self) -> Any:
        self._show_lightning_the_step()
        with self.env_guard.stepping(self, "collection"):
            return self.collect()

    def _show_lightning_the_step(self) -> None:
        """Whatever Lightning and its callbacks log, they log against this count."""
        epoch.set_logging_step(self.trainer, self.env_steps)

    def val_dataloader(self) -> range:
        return range(1)  # one batch, which stands for a whole evaluation

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # rollouts are made there

    def _call_batch_hook(self, hook_name: str, *args: Any) -> Any:
        """Three hooks that do nothing would cost as much as a step of a small env."""
        return super()._call_batch_hook(hook_name, *args) if self._has_transfer_hooks else args[0]

    def on_train_start(self) -> None:
        self._clock = time.perf_counter()
        self._last_report = (self.env_steps, self.train_seconds)
        if self._lacks_last_evaluation:
            with torch.no_grad():
                self.validation_step(0)
            self.trainer.should_stop = True

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._steps_before = self.env_steps
        self.env_steps += self.env_guard.total(self, "collection", self.steps_in(batch))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.check_finite()
        self._read_clock()
        trainer = self.trainer
        if outputs and self._doubts_returned_loss and not trainer.global_step:
            self._doubts_returned_loss = False
            logger.warning(
                "nothing is learned from what training_step returns; call self.gradient_step(loss)"
            )
        trainer.should_stop = trainer.should_stop or self.finished
        is_reporting = self.is_reporting or self.interrupted
        trainer.log_every_n_steps = 1 if is_reporting else epoch.NEVER  # type: ignore[attr-defined]
        self._show_lightning_the_step()
        if is_reporting:
            self._report_training()
        if self.interrupted:  # stopping forces a validation, whose callbacks would find no metrics
            trainer.limit_val_batches = 0
        # Lightning validates when the batch count is a multiple of this.
        trainer.val_check_batch = 1 if self.is_evaluation_due else epoch.NEVER

    def validation_step(self, batch: int, batch_idx: int = 0) -> None:
        if self.trainer.sanity_checking:
            return
        if self.trainer.state.fn == "fit":
            if not self.is_evaluation_due:
                return
            self._read_clock()
        self._show_lightning_the_step()
        with _as_when_collecting(self.device):
            metrics = prefixed("eval", self.evaluate())
        self.evaluated_at = self.env_steps
        if self.trainer.state.fn == "fit":
            self.report(metrics)
            self.log_dict(metrics, logger=False)  # for callbacks such as EarlyStopping
        else:
            self.log_dict(metrics)  # which is what `Trainer.validate` returns
        self._clock = time.perf_counter()

    def on_train_end(self) -> None:
        self._read_clock()
        if logged_late := self.metrics.take_means(self.ranks):
            self.report(logged_late)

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


def _unchanged(data: Any) -> Any:
    return data


@contextmanager
def _as_when_collecting(device: torch.device) -> Iterator[None]:
    """Undo a precision plug-in's autocast and default type, which no env or saved policy has."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.set_default_dtype(default)
