"""A sweep's progress: a line for each run that starts or ends, and on a terminal a bar."""

from pathlib import Path
from typing import Self

from rich import progress
from rich.console import Console

from lightning_rl.experiment.sweeping.points import Outcome, Point


class Progress:
    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=1,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("runs", total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def started(self, point: Point, resumed: bool) -> None:
        self.say(f"{'resumed' if resumed else 'started'} {point.name}")

    def ended(self, point: Point, outcome: Outcome, log: Path) -> None:
        if outcome.status != "stopped":
            self._done += 1
        self._bar.update(self._task, completed=self._done)
        status = f"already {outcome.status}" if outcome.skipped else outcome.status
        line = f"[{self._done}/{self._total}] {status} {point.name}"
        if outcome.error:
            line += f": {outcome.error} (see {log})"
        elif outcome.eval_return_mean is not None:
            line += f": return {outcome.eval_return_mean:.5g}"
        self.say(line)

    def drop(self, count: int) -> None:
        """This many runs will not be needed after all."""
        self._total -= count
        self._bar.update(self._task, total=self._total)
