"""Showing how a run is going."""

import sys
import time
from datetime import timedelta
from typing import Any

import pytorch_lightning as pl
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from lightning_rl.core.algorithm import Algorithm

_SECONDS_BETWEEN_LINES = 10.0
_WIDTH = 20  # of a notebook's bar


class EnvStepProgress(pl.Callback):
    """A bar in environment steps, on a terminal or in a notebook; else a line now and then."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._line: str | None = None  # what a notebook's cell shows

    def on_train_start(self, trainer: pl.Trainer, module: Algorithm) -> None:
        self._started = self._shown = time.perf_counter()
        self._first_step = self._shown_step = module.env_steps
        # Rich would need ipywidgets there, and standard error is shown as a failure.
        if trainer.is_global_zero and type(sys.stdout).__module__.startswith("ipykernel"):
            self._line = ""
        elif trainer.is_global_zero and sys.stderr.isatty():
            columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
            self._bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False)
            self._task = self._bar.add_task("", total=module.total_steps)
            self._bar.start()

    def on_train_batch_end(self, trainer: pl.Trainer, module: Algorithm, *args: Any) -> None:
        is_redrawn = self._bar or self._line is not None
        if time.perf_counter() - self._shown > (0.2 if is_redrawn else _SECONDS_BETWEEN_LINES):
            self._show(trainer, module)

    def on_validation_end(self, trainer: pl.Trainer, module: Algorithm) -> None:
        if not trainer.sanity_checking:
            self._show(trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: Algorithm) -> None:
        if self._shown_step != module.env_steps:
            self._show(trainer, module)
        self._close()

    def on_exception(
        self, trainer: pl.Trainer, module: Algorithm, exception: BaseException
    ) -> None:
        self._close()

    def _show(self, trainer: pl.Trainer, module: Algorithm) -> None:
        self._shown, self._shown_step = time.perf_counter(), module.env_steps
        speed = (module.env_steps - self._first_step) / (self._shown - self._started)
        total = max(module.total_steps, module.env_steps)  # the last rollout is collected whole
        left = (total - module.env_steps) / speed
        returns = {"return": "train/return", "eval": "eval/return_mean"}
        parts = [
            f"{module.env_steps:,}/{total:,} steps",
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
        elif self._line is not None:
            done = _WIDTH * module.env_steps // total
            self._line = "  ".join([("█" * done).ljust(_WIDTH, "░"), *parts]).ljust(len(self._line))
            print(f"\r{self._line}", end="", flush=True)
        elif trainer.is_global_zero:
            print(*parts, sep="  ", file=sys.stderr, flush=True)

    def _close(self) -> None:
        if self._line:
            print()
        self._line = None
        if self._bar:
            self._bar.stop()
            self._bar = None
