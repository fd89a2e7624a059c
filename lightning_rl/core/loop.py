"""Driving Lightning's training and validation loops by environment steps."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import HalfPrecision

from lightning_rl.core.hooks import AlgorithmCallback
from lightning_rl.core.lightning_internals import NEVER, set_logger_step, was_given_data
from lightning_rl.core.metrics import MetricWindow, check_finite, prefixed
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.run_state import RunState
from lightning_rl.core.steps import StepCounter
from lightning_rl.core.training_envs import EnvGuard
from lightning_rl.errors import InputError

logger = logging.getLogger(__name__)

# The Trainer's settings that the loop changes while it runs.
_BORROWED = ("check_val_every_n_epoch", "log_every_n_steps", "limit_val_batches")
_LIGHTNINGS_LOG_INTERVAL = 50  # its default, which cannot be told from a choice
# Arguments of a Trainer that the loop cannot obey: their neutral values, and our setting.
_REPLACED = {
    "val_check_interval": ((1.0,), "eval={'every_steps': ...}, which is eval.every_steps"),
    "check_val_every_n_epoch": ((1, None), "eval={'every_steps': ...}, which is eval.every_steps"),
    "min_steps": ((None, 0), "total_steps"),
    "min_epochs": ((None, 0), "total_steps"),
    "overfit_batches": ((0,), "total_steps"),
}


class Stepped(Protocol):
    """What the loop needs from an `Algorithm`."""

    steps: StepCounter
    ranks: Ranks
    metrics: MetricWindow
    env_guard: EnvGuard
    run_state: RunState
    latest: dict[str, float]

    def min_rollout_steps(self) -> int: ...
    def count_steps(self, batch: Any) -> int: ...
    def training_statistics(self) -> dict[str, float]: ...
    def evaluate(self) -> dict[str, float]: ...
    def report(self, metrics: dict[str, float]) -> None: ...


class Rollouts:
    """The train dataloader: as many calls of `collect` as could be needed to finish the run.

    Having a length stops Lightning from fetching the next rollout before the policy is updated.
    """

    def __init__(
        self,
        collect: Callable[[], Any],
        trainer: pl.Trainer,
        steps: StepCounter,
        min_rollout_steps: int,
        rows_per_step: int,
    ) -> None:
        """`rows_per_step` is above 1 if rollouts have padding, which is not counted."""
        self._collect, self._trainer, self._steps = collect, trainer, steps
        # Lightning calls no hook at all if there is no batch.
        remaining = max(
            steps.total_steps - steps.env_steps, _lacks_final_evaluation(trainer, steps)
        )
        self._length = math.ceil(remaining / min_rollout_steps) * rows_per_step

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self._length):
            set_logger_step(self._trainer, self._steps.env_steps)  # Lightning may have added one
            yield self._collect()


class StepLoop(AlgorithmCallback):
    """Counts each rollout's steps, and by that count reports, evaluates and stops the run."""

    def __init__(self, algorithm: Stepped) -> None:
        self._algorithm = algorithm
        self._steps = algorithm.steps
        self._clock = time.perf_counter()
        self._has_warned = False
        self._own_log_interval = self._steps.log_every_steps

    def attach(self, trainer: Any) -> None:
        super().attach(trainer)
        self._borrowed = {name: getattr(trainer, name) for name in _BORROWED}
        # The whole run is one epoch. `EarlyStopping` and `ModelCheckpoint` would wait for its end,
        # but they act after each evaluation if validation is not counted in epochs.
        ends_by_steps = trainer.max_steps == -1 and trainer.limit_train_batches == 1.0
        if trainer.limit_val_batches and ends_by_steps:
            trainer.check_val_every_n_epoch = None
        if isinstance(trainer.precision_plugin, HalfPrecision):
            # Rewards, actions and raw observations need all their bits. The policy casts its input.
            vars(trainer.precision_plugin)["convert_input"] = _unchanged

    def detach(self, trainer: Any) -> None:
        super().detach(trainer)
        vars(trainer).update(self._borrowed)
        self._steps.log_every_steps = self._own_log_interval
        if vars(trainer.precision_plugin).get("convert_input") is _unchanged:
            del trainer.precision_plugin.convert_input

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if was_given_data(trainer):
            raise InputError(
                "Trainer.fit takes no dataloader here, as an algorithm collects its own batches; "
                "to learn from recorded episodes, give the algorithm a dataset"
            )
        for name, (unset, ours) in _REPLACED.items():
            # A `val_check_interval` that is a duration leaves no such attribute.
            value = self._borrowed.get(name, getattr(trainer, name, "duration"))
            if value not in unset or (name == "val_check_interval" and type(value) is int):
                raise InputError(
                    f"Trainer({name}=...) is not used, as a run is counted in environment steps; "
                    f"give the algorithm {ours}"
                )
        rollouts = self._borrowed["log_every_n_steps"]
        if rollouts not in (0, _LIGHTNINGS_LOG_INTERVAL):
            self._steps.log_every_steps = rollouts * self._algorithm.min_rollout_steps()

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._show_callbacks_the_metrics(trainer)  # those of a run that is resumed
        self._clock = time.perf_counter()
        self._last_report = (self._steps.env_steps, self._steps.train_seconds)
        if _lacks_final_evaluation(trainer, self._steps):
            with torch.no_grad():
                self._evaluate(trainer, module)
            trainer.should_stop = True

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: Any, batch: Any, index: int
    ) -> None:
        algorithm = self._algorithm
        self._steps.advance(algorithm.env_guard.total("collection", algorithm.count_steps(batch)))

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: object) -> None:
        steps = self._steps
        check_finite(self._algorithm.metrics, steps.env_steps)
        self._read_clock()
        if outputs and not trainer.global_step and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "nothing is learned from what training_step returns; call self.gradient_step(loss)"
            )
        trainer.should_stop = trainer.should_stop or steps.finished
        is_report_due = steps.is_report_due or steps.interrupted
        trainer.log_every_n_steps = 1 if is_report_due else NEVER
        set_logger_step(trainer, steps.env_steps)
        if is_report_due:
            self._report_training()
            self._show_callbacks_the_metrics(trainer)
        if steps.interrupted:  # stopping forces a validation, whose callbacks would find no metrics
            trainer.limit_val_batches = 0
        # Lightning validates when the batch count is a multiple of this.
        trainer.val_check_batch = 1 if steps.is_evaluation_due(trainer.should_stop) else NEVER

    def on_validation_batch_start(self, trainer: pl.Trainer, module: Any, *_: object) -> None:
        if trainer.state.fn != "fit":
            self._evaluate(trainer, module)
        elif not trainer.sanity_checking and self._steps.is_evaluation_due(trainer.should_stop):
            self._read_clock()
            self._evaluate(trainer, module)

    def on_test_batch_start(self, trainer: pl.Trainer, module: Any, *_: object) -> None:
        self._evaluate(trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._read_clock()
        logged_late = self._algorithm.metrics.take_means(self._algorithm.ranks)
        if logged_late:
            self._algorithm.report(logged_late)

    def _evaluate(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        set_logger_step(trainer, self._steps.env_steps)
        metrics = prefixed("eval", self._algorithm.evaluate())
        self._steps.evaluated_at = self._steps.env_steps
        if trainer.state.fn == "fit":
            self._algorithm.report(metrics)
            module.log_dict(metrics, logger=False)  # for callbacks such as EarlyStopping
        else:
            module.log_dict(metrics)  # which is what `Trainer.validate` and `test` return
        self._clock = time.perf_counter()  # evaluation is not training time

    def _show_callbacks_the_metrics(self, trainer: pl.Trainer) -> None:
        latest = self._algorithm.latest
        trainer.callback_metrics.update(zip(latest, torch.tensor([*latest.values()]), strict=True))

    def _read_clock(self) -> None:
        now = time.perf_counter()
        self._steps.train_seconds += now - self._clock
        self._clock = now

    def _report_training(self) -> None:
        algorithm, steps = self._algorithm, self._steps
        steps_before, seconds_before = self._last_report
        self._last_report = (steps.env_steps, steps.train_seconds)
        speed = (steps.env_steps - steps_before) / (steps.train_seconds - seconds_before)
        timing = {"time/steps_per_second": speed, "time/train_seconds": steps.train_seconds}
        algorithm.run_state.curves.gather_rewards(algorithm.ranks)
        episodes = prefixed("train", algorithm.training_statistics())
        algorithm.report(algorithm.metrics.take_means(algorithm.ranks) | episodes | timing)


def _lacks_final_evaluation(trainer: pl.Trainer, steps: StepCounter) -> bool:
    """Whether the run was saved between its last update and the end of that evaluation."""
    return steps.finished and steps.is_evaluation_due() and bool(trainer.limit_val_batches)


def _unchanged(data: object) -> object:
    return data
