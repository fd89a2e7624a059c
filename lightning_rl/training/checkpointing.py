"""When and where a run is saved, and when it stops early."""

import contextlib
import math
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins import CheckpointIO

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.local_state import without_episodes
from lightning_rl.core.training_envs import OtherRankFailed
from lightning_rl.data.checkpoint import SECTION, read_checkpoint, write_checkpoint
from lightning_rl.data.incremental import copy_incrementally
from lightning_rl.errors import RunError
from lightning_rl.schema import Positive, PositiveInt
from lightning_rl.tracking import RunLogger
from lightning_rl.tracking.lineage import BEST, LAST
from lightning_rl.training.best import Scores, evaluation_scores, restore_best
from lightning_rl.training.signals import StopSignals, StopTimeout

_RECYCLE = {"recycle": True}  # only in the run's own folder, which is tidied at its end


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    """The `checkpoint` section. A run is also saved at each evaluation, and when it stops."""

    dir: str | None = None
    """The folder for `last.ckpt` and `best.ckpt`. `null` is among the run's artifacts. One that
    holds another run is refused."""
    every_steps: PositiveInt | None = None
    """Environment steps between saves. A run is also saved at each evaluation and when it stops."""
    every_seconds: Positive | None = 300.0
    """Seconds between saves. `null` turns the timer off."""
    stop_seconds: Positive | None = 15.0
    """How long environments may go on after [SIGTERM or
    Ctrl-C](reliability.md#stopping-and-resuming). `null` is no limit."""


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's own writer stages in the temporary folder, and can leave half a file."""

    resumed: dict[str, Any] | None = None  # read already, and handed over once

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path), recycle=storage_options == _RECYCLE)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint, self.resumed = self.resumed or read_checkpoint(path), None
        return checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class StopAgreement(pl.Callback):
    """Has all ranks agree after each rollout whether a signal or a callback has stopped the run.

    It runs before the algorithm's own callbacks, which report and evaluate accordingly.
    """

    def __init__(self, signals: StopSignals) -> None:
        self.save_at = math.inf  # on the monotonic clock
        self.is_time_to_save: int = (
            False  # agreed in the same exchange, as the ranks' clocks differ
        )
        self._signals = signals

    def on_train_start(self, trainer: pl.Trainer, module: Algorithm) -> None:
        # Lightning has just added a SIGTERM handler whose broadcast can deadlock the ranks.
        self._signals.listen()
        self._signals.is_in_env = lambda: module.env_guard.is_in_env

    def on_train_batch_end(self, trainer: pl.Trainer, module: Algorithm, *args: Any) -> None:
        own = self._signals.received or 0, trainer.should_stop, time.monotonic() > self.save_at
        signal, should_stop, self.is_time_to_save = module.ranks.largest(*own)
        trainer.should_stop = bool(should_stop)
        if signal and not module.steps.finished:
            self._signals.received = signal
            module.steps.interrupted = trainer.should_stop = True


class Checkpointer(pl.callbacks.Checkpoint):
    """Keeps `last.ckpt` and `best.ckpt` in `folder`.

    It acts between rollouts, where a run can be resumed exactly, and on all ranks together.
    """

    def __init__(self, config: CheckpointConfig, run: RunLogger, signals: StopSignals) -> None:
        self.folder = Path()  # only rank 0 is given one, as only it writes
        self._config = config
        self._run = run
        self._signals = signals
        self._attempt = uuid.uuid4().hex[:12]
        self._best: Scores | None = None
        self._is_best_unsent = False
        self._first_step = 0
        self._saved_at: tuple[int, int] | None = None
        self.agreement = StopAgreement(signals)  # which the Trainer needs too
        self._restart_timer()

    def _restart_timer(self) -> None:
        self.agreement.save_at = time.monotonic() + (self._config.every_seconds or math.inf)

    def use(self, folder: Path, resumed_from: Path | None, best: Scores | None) -> Path | None:
        """Write in `folder`, bringing along the checkpoint that had the `best` scores.

        Returns the path of `resumed_from`, which this may have renamed.
        """
        self.folder = folder
        self._best, resumed_from = restore_best(folder, self._run, resumed_from, best)
        self._is_best_unsent = (folder / BEST).exists()
        return resumed_from

    def on_train_start(self, trainer: pl.Trainer, module: Algorithm) -> None:
        self._first_step = module.env_steps

    def on_train_batch_end(self, trainer: pl.Trainer, module: Algorithm, *args: Any) -> None:
        steps = self._config.every_steps
        is_due = self.agreement.is_time_to_save or (steps is not None and module.crossed(steps))
        if is_due and not module.steps.is_evaluation_due(trainer.should_stop):
            self._save(trainer, module)

    def on_validation_end(self, trainer: pl.Trainer, module: Algorithm) -> None:
        trainer.should_stop = bool(module.ranks.total(trainer.should_stop))
        if not trainer.sanity_checking and module.steps.evaluated_at == module.env_steps:
            self._save_evaluated(trainer, module)

    def _save_evaluated(self, trainer: pl.Trainer, module: Algorithm) -> None:
        scores = evaluation_scores(module.latest)
        is_best = self._best is None or module.is_better(scores, self._best)
        if is_best:
            self._best = scores
        self._save(trainer, module, is_best)

    def on_train_end(self, trainer: pl.Trainer, module: Algorithm) -> None:
        if (
            self._saved_at is None
            and module.steps.finished
            and module.steps.evaluated_at == module.env_steps
        ):
            self._save_evaluated(trainer, module)  # all that this attempt had left to do
        elif self._saved_at != (module.env_steps, module.steps.evaluated_at):
            self._save(trainer, module)
        # A signal that came too late to stop this run must still stop the script, on every rank.
        (stop_signal,) = module.ranks.largest(self._signals.received or 0)
        self._signals.received = stop_signal or self._signals.received

    def on_exception(
        self, trainer: pl.Trainer, module: Algorithm, exception: BaseException
    ) -> None:
        """If an env failed, or was still busy long after a signal, save the last whole update."""
        phase = module.env_guard.failed_in
        if phase is None:
            return
        has_crashed = not isinstance(exception, StopTimeout | OtherRankFailed)
        stop_signal, any_crashed = module.ranks.largest(self._signals.received or 0, has_crashed)
        if not any_crashed:
            self._signals.received, module.steps.interrupted = stop_signal, True
        if not module.env_steps:
            return
        with without_episodes() if phase == "collection" else contextlib.nullcontext():
            self._save(trainer, module)
        if trainer.is_global_zero:
            way = "other episodes" if phase == "collection" else "the next rollout"
            exception.add_note(
                f"The run is saved; fit --resume {self.folder / LAST} goes on with {way}."
            )

    def _save(self, trainer: pl.Trainer, module: Algorithm, is_best: bool = False) -> None:
        # `last.ckpt` is written first, so that it is always the furthest. See `restore_best`.
        trainer.save_checkpoint(self.folder / LAST, weights_only=False, storage_options=_RECYCLE)
        if trainer.is_global_zero:
            self._run.log_file(self.folder / LAST, "checkpoints")
            if is_best:
                self._copy_to_best()
            if is_best or self._is_best_unsent:
                self._run.log_file(self.folder / BEST, "checkpoints")
            self._is_best_unsent = False
        self._saved_at = (module.env_steps, module.steps.evaluated_at)
        self._restart_timer()

    def _copy_to_best(self) -> None:
        try:
            copy_incrementally(self.folder / LAST, self.folder / BEST)
        except OSError as error:
            raise RunError(f"cannot write {self.folder / BEST}: {error.strerror}") from None

    def on_save_checkpoint(self, trainer: pl.Trainer, module: Algorithm, checkpoint: Any) -> None:
        run = self._run.identity()
        if run and module.env_steps > self._first_step:
            run["history"][self._attempt] = module.env_steps
        checkpoint[SECTION]["run"] = run

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best}  # a resume reads it with `best_scores`, and gives it to `use`


def best_scores(checkpoint: dict[str, Any]) -> Scores | None:
    """The scores of the best evaluation up to this checkpoint."""
    return checkpoint.get("callbacks", {}).get(Checkpointer.__qualname__, {}).get("best")
