"""Logging besides MLflow: Lightning's other loggers, its profilers, and `episodes.csv`."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger
from pytorch_lightning.profilers import Profiler

from lightning_rl.data.episodes import Episodes
from lightning_rl.errors import SettingError, missing_extra
from lightning_rl.files import atomic_write
from lightning_rl.plugins import Plugin
from lightning_rl.schema.convert import convert
from lightning_rl.tracking import RunLogger

KEY = "trainer.logger"
EPISODES = "episodes.csv"
_FOLDER = "logs"
_SHORT_NAMES: dict[str, Callable[[Path, str], Logger]] = {
    "tensorboard": TensorBoardLogger,
    "csv": CSVLogger,
}


def build_loggers(given: object, run_name: str) -> list[Logger]:
    """Build the loggers that the value of `trainer.logger` names."""
    if isinstance(given, bool):
        raise SettingError(KEY, f"{KEY} adds loggers; tracking.enabled turns MLflow on or off")
    loggers = []
    for item in given if isinstance(given, list) else [given] if given else []:
        try:
            loggers.append(item if isinstance(item, Logger) else _build(item, run_name))
        except ModuleNotFoundError as error:
            if "tensorboard" not in str(error):
                raise SettingError(KEY, f"{KEY}: {error}") from None
            raise missing_extra("tensorboard", KEY) from None
    return loggers


def _build(item: object, run_name: str) -> Logger:
    choice = convert(Literal["tensorboard", "csv"] | Plugin, item, KEY)
    if isinstance(choice, str):
        name = re.sub(r"[^\w=,.+-]+", "_", run_name).lstrip(".")[:200]
        return _SHORT_NAMES[choice](Path(_FOLDER, choice), name)
    logger = choice.build()
    if not isinstance(logger, Logger):
        raise SettingError(KEY, f"{KEY} '{choice.class_path}' is not a Lightning logger")
    return logger


def build_profiler(given: object) -> Profiler | str | None:
    """Build the plug-in that `trainer.profiler` names, or pass on one of Lightning's names."""
    key = "trainer.profiler"
    if given is None or isinstance(given, Profiler):
        return given
    choice = convert(Literal["simple", "advanced", "pytorch"] | Plugin, given, key)
    if isinstance(choice, str):
        return choice
    profiler = choice.build()
    if not isinstance(profiler, Profiler):
        raise SettingError(key, f"{key} '{choice.class_path}' is not a Lightning profiler")
    return profiler


class EpisodeTable:
    """Writes `episodes.csv` beside the checkpoints, with a row for each episode."""

    def __init__(self, folder: Path, first_step: int, run: RunLogger) -> None:
        self._path, self._run = folder / EPISODES, run
        self._columns = ["env_steps", "phase", "env", "return", "length"]
        self._rewrite(until=first_step)  # a resumed run plays the later ones again

    def _rewrite(self, until: float) -> None:
        """Rewrite the file with the current columns, keeping the rows up to step `until`."""
        rows = []
        if self._path.exists():
            with self._path.open(newline="", encoding="utf-8") as file:
                reader = csv.DictReader(file)
                # A run that was killed may have left part of a row.
                rows = [
                    x for x in reader if None not in x.values() and int(x["env_steps"]) <= until
                ]
                self._columns = list(dict.fromkeys([*(reader.fieldnames or ()), *self._columns]))
        with (
            atomic_write(self._path) as scratch,
            scratch.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(rows)

    def add(self, env_steps: int, phase: str, episodes: Episodes) -> None:
        rows = []
        for episode in episodes:
            row = {"env_steps": env_steps, "phase": phase, "env": episode.env}
            row |= {"return": episode.total, "length": episode.length}
            if len(episode.reward) > 1:
                row |= {f"return_{i}": value for i, value in enumerate(episode.reward)}
            metrics = {f"info/{k}" if k in row else k: x for k, x in episode.metrics.items()}
            rows.append(metrics | row)
        new_columns = sorted({name for row in rows for name in row} - set(self._columns))
        if new_columns:
            self._columns += new_columns
            self._rewrite(until=env_steps)
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerows(rows)

    def close(self) -> None:
        self._run.log_file(self._path, "checkpoints")
