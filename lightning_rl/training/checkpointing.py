"""When and where a run is saved, and stopping it on a signal."""

import itertools
import logging
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins import CheckpointIO

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.data.checkpoint import SECTION, peek_section, read_checkpoint, write_checkpoint
from lightning_rl.errors import RunError, SettingError
from lightning_rl.files import copy_whole, remove_scratch_files
from lightning_rl.schema import Positive, PositiveInt
from lightning_rl.tracking import RunLogger
from lightning_rl.training.signals import StopSignals

logger = logging.getLogger(__name__)

LAST, BEST = "last.ckpt", "best.ckpt"


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    """The `checkpoint` section. A run is also saved at each evaluation, and when it stops."""

    dir: str | None = None  # by default, among the run's artifacts
    every_steps: PositiveInt | None = None
    every_seconds: Positive | None = 300.0

    def prepare_dir(self, resumed_from: Path | None) -> Path | None:
        """The folder that the user chose, if any, once it is known to be safe to write in."""
        if self.dir is None:
            return None
        folder = Path(self.dir).expanduser().resolve()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            message = f"cannot write to checkpoint.dir {folder}: {error.strerror}"
            raise SettingError("checkpoint.dir", message) from None
        last = folder / LAST
        if last.exists() and (resumed_from is None or _are_of_two_runs(last, resumed_from)):
            raise SettingError(
                "checkpoint.dir",
                f"checkpoint.dir {folder} holds another run; choose another folder, or go on "
                f"with fit --resume {last}",
            )
        return folder


def _are_of_two_runs(*paths: Path) -> bool:
    sections = filter(None, map(peek_section, paths))
    return len({section.get("run", {}).get("key") for section in sections}) > 1


def _steps_in(path: Path) -> int:
    return int((peek_section(path) or {}).get("env_steps", 0))


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's own writer stages in the temporary folder, and can leave half a file."""

    def __init__(self, resumed: dict[str, Any] | None) -> None:
        self._resumed = resumed

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint, self._resumed = self._resumed or read_checkpoint(path), None
        return checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpointer(pl.callbacks.Checkpoint):
    """Keeps `last.ckpt` and `best.ckpt` in `folder`, and on a signal saves and ends the run.

    It acts only between rollouts, where a run can be resumed exactly, and on all ranks together.
    """

    def __init__(
        self,
        config: CheckpointConfig,
        stored_config: dict[str, Any],
        run: RunLogger,
        signals: StopSignals,
    ) -> None:
        self.folder = Path()  # only rank 0 is given one, as only it writes
        self._config = config
        self._stored_config = stored_config
        self._run = run
        self._signals = signals
        self._best: dict[str, float] | None = None
        self._saved_at: tuple[int, int] | None = None
        self._clock = time.monotonic()

    def use(self, folder: Path, resumed_from: Path | None) -> None:
        """Write in `folder`, bringing along the best checkpoint of a run that has moved."""
        self.folder = folder
        remove_scratch_files(folder)
        if resumed_from is None or (folder / BEST).exists():
            return
        earlier = resumed_from.with_name(BEST)
        if earlier.is_file() and not _are_of_two_runs(earlier, resumed_from):
            self._copy(earlier, BEST)

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        # Lightning has just added a SIGTERM handler whose broadcast can deadlock the ranks.
        self._signals.listen()
        if trainer.is_global_zero and _steps_in(self.folder / LAST) > module.env_steps:
            self._keep_later_checkpoints(module.env_steps)

    def _keep_later_checkpoints(self, env_steps: int) -> None:
        """The run goes on from an earlier point than it had reached, and would overwrite them."""
        names = ((f"last-v{n}.ckpt", f"best-v{n}.ckpt") for n in itertools.count(1))
        last, best = next(pair for pair in names if not (self.folder / pair[0]).exists())
        self._copy(self.folder / LAST, last)
        if _steps_in(self.folder / BEST) > env_steps:
            (self.folder / BEST).replace(self.folder / best)
            self._best = None
        logger.warning(
            "this run had gone beyond step %d; its end is kept as %s", env_steps, self.folder / last
        )

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *args: Any) -> None:
        steps, seconds = self._config.every_steps, self._config.every_seconds
        overdue = seconds is not None and time.monotonic() - self._clock > seconds
        flags = self._signals.received or 0, overdue, trainer.should_stop
        stop_signal, overdue, asked_to_stop = module.ranks.largest(*flags)
        trainer.should_stop = bool(asked_to_stop)  # a callback may have asked on one rank only
        if stop_signal and not module.finished:
            self._signals.received = stop_signal
            module.interrupted = trainer.should_stop = True
        scheduled = overdue or (steps is not None and module.crossed(steps))
        if scheduled and not module.is_evaluation_due:
            self._save(trainer, module)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        trainer.should_stop = bool(module.ranks.total(trainer.should_stop))
        if trainer.sanity_checking or module.evaluated_at != module.env_steps:
            return
        metrics = {key: x for key, x in module.latest.items() if key.startswith("eval/")}
        is_best = self._best is None or module.is_better(metrics, self._best)
        if is_best:
            self._best = metrics
        self._save(trainer, module, is_best)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self._saved_at != (module.env_steps, module.evaluated_at):
            self._save(trainer, module)

    def _save(self, trainer: pl.Trainer, module: Algorithm, is_best: bool = False) -> None:
        # The best is written first: `last.ckpt` must never name a best that is not on disk.
        trainer.save_checkpoint(self.folder / (BEST if is_best else LAST), weights_only=False)
        if trainer.is_global_zero:
            if is_best:
                self._copy(self.folder / BEST, LAST)
                self._run.log_file(self.folder / BEST, "checkpoints")
            self._run.log_file(self.folder / LAST, "checkpoints")
        self._saved_at, self._clock = (module.env_steps, module.evaluated_at), time.monotonic()

    def _copy(self, source: Path, name: str) -> None:
        try:
            copy_whole(source, self.folder / name)
        except OSError as error:
            raise RunError(f"cannot write {self.folder / name}: {error.strerror}") from None

    def on_save_checkpoint(self, trainer: pl.Trainer, module: Any, checkpoint: Any) -> None:
        checkpoint[SECTION] = {"config": self._stored_config, "run": self._run.identity()}

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best = state_dict["best"]
