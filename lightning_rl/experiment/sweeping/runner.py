"""Run a sweep's points: skip the finished, resume the unfinished, and report progress."""

import functools
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Self

import rich.progress
from rich.console import Console

from lightning_rl.errors import InputError, RunError
from lightning_rl.experiment.sweeping.history import SweepHistory
from lightning_rl.experiment.sweeping.jobs import Preempted, SlurmJobs
from lightning_rl.experiment.sweeping.points import Outcome, Point, PrunerFactory, train
from lightning_rl.experiment.sweeping.workers import Workers

Listener = Callable[[Outcome], None]

_MAX_RESUBMISSIONS = 20  # of one point, in case it never gets far enough to save


class Progress:
    """Prints a line for each run that starts or ends, and shows a bar on a terminal."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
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

    def print(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def started(self, point: Point, resumed: bool) -> None:
        self.print(f"{'resumed' if resumed else 'started'} {point.name}")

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
            if (outcome.eval_cost_excess or 0) > 0:
                line += f", over its cost limit by {outcome.eval_cost_excess:.3g}"
        self.print(line)

    def drop(self, count: int) -> None:
        """Lower the total by `count` runs that will not be needed."""
        self._total -= count
        self._bar.update(self._task, total=self._total)


class Runner:
    """A queue of points that wait for workers. A point submitted twice runs once."""

    def __init__(
        self, workers: Workers | SlurmJobs, history: SweepHistory, folder: Path, progress: Progress
    ) -> None:
        self.points: dict[str, Point] = {}
        self.outcomes: dict[str, Outcome] = {}
        self._workers = workers
        self._history = history
        self._folder = folder
        self.progress = progress
        self._queue: deque[Point] = deque()
        self._pruners: dict[str, PrunerFactory | None] = {}
        self._resubmissions: Counter[str] = Counter()
        self._listeners: dict[str, list[Listener]] = {}

    def log_path(self, point: Point) -> Path:
        return self._folder / f"{point.key}.log"

    def submit(
        self,
        point: Point,
        listener: Listener = lambda outcome: None,
        make_pruner: PrunerFactory | None = None,
    ) -> None:
        """Queue the point, and call `listener` with its outcome when it ends."""
        if point.key in self.outcomes:
            listener(self.outcomes[point.key])
            return
        self._listeners.setdefault(point.key, []).append(listener)
        if point.key not in self.points:
            self.points[point.key], self._pruners[point.key] = point, make_pruner
            self._enqueue(point)

    def _enqueue(self, point: Point) -> None:
        can_be_pruned = self._pruners[point.key] is not None
        outcome = self._history.outcome(point, accept_pruned=can_be_pruned)
        if outcome is not None:
            self._end(point, outcome)
        else:
            self._queue.append(point)

    def run(self, submit_more: Callable[[], bool] = lambda: False) -> None:
        """Work until nothing is queued and `submit_more` has nothing more, or until a signal."""
        workers = self._workers
        while True:
            while not workers.signal and len(workers) < workers.size:
                if self._queue:
                    self._start(self._history.to_train(self._queue.popleft()))
                elif not submit_more():
                    break
            if not len(workers):
                return
            key, outcome = workers.wait()
            if isinstance(outcome, Preempted) and not workers.signal:
                self._resubmissions[key] += 1
                if self._resubmissions[key] <= _MAX_RESUBMISSIONS:
                    self.progress.print(f"interrupted {self.points[key].name}: {outcome}")
                    self._history.refresh(self.points[key])
                    self._enqueue(self.points[key])
                    continue
            if isinstance(outcome, Exception):
                failure = Outcome(status="failed", error=str(outcome))
                outcome = Outcome(status="stopped") if workers.signal else failure
            self._end(self.points[key], outcome)

    def _start(self, point: Point) -> None:
        if self._workers.reattach(point.key):
            self.progress.print(f"already submitted {point.name}")
            return
        try:
            resume = self._history.checkpoint(point)
        except (InputError, RunError) as error:
            self._end(point, Outcome(status="failed", error=str(error)))
            return
        self.progress.started(point, resumed=resume is not None)
        tags, make_pruner = self._history.tags(point), self._pruners[point.key]
        job = functools.partial(train, point, tags, resume, make_pruner)
        self._workers.start(point.key, job, self.log_path(point), point.gpus)

    def _end(self, point: Point, outcome: Outcome) -> None:
        self.outcomes[point.key] = outcome
        self.progress.ended(point, outcome, self.log_path(point))
        for listener in self._listeners.pop(point.key):
            listener(outcome)
