"""Showing how a run is going, on standard error."""

import sys
import time
from datetime import timedelta
from typing import Any

import pytorch_lightning as pl
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 10.0


class EnvStepProgress(pl.Callback):
    """A bar in environment steps on a terminal; elsewhere, a plain line now and then."""

    def __init__(self) -> None:
        self._bar: Progress | None = None

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._started = self._shown = time.monotonic()
        self._first_step = self._shown_step = module.env_steps
        if trainer.is_global_zero and sys.stderr.isatty():
            columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
            self._bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False)
            self._task = self._bar.add_task("", total=module.total_steps)
            self._bar.start()

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *args: Any) -> None:
        if time.monotonic() - self._shown > (0.2 if self._bar else _SECONDS_BETWEEN_LINES):
            self._show(trainer, module)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            self._show(trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self._shown_step != module.env_steps:
            self._show(trainer, module)
        self._close()

    def on_exception(self, trainer: pl.Trainer, module: Any, exception: BaseException) -> None:
        self._close()

    def _show(self, trainer: pl.Trainer, module: Any) -> None:
        self._shown, self._shown_step = time.monotonic(), module.env_steps
        speed = (module.env_steps - self._first_step) / (self._shown - self._started)
        left = max(module.total_steps - module.env_steps, 0) / speed
        returns = {"return": "train/return", "eval": "eval/return_mean"}
        parts = [
            f"{module.env_steps:,}/{module.total_steps:,} steps",
            *(
                f"{k} {module.latest[key]:.5g}"
                for k, key in returns.items()
                if key in module.latest
            ),
            f"{speed:,.0f}/s",
            f"{timedelta(seconds=round(left))} left",
        ]
        if self._bar:
            text = "  ".join(parts)
            self._bar.update(self._task, completed=module.env_steps, description=text, refresh=True)
        elif trainer.is_global_zero:
            print(*parts, sep="  ", file=sys.stderr, flush=True)

    def _close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
