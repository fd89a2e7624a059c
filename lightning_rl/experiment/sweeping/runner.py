"""Take points to their end: skip what is done, resume what is not, and survive failures."""

import functools
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning_rl.errors import InputError, RunError
from lightning_rl.experiment.sweeping.ledger import Ledger
from lightning_rl.experiment.sweeping.points import Outcome, Point, train
from lightning_rl.experiment.sweeping.progress import Progress
from lightning_rl.experiment.sweeping.workers import Workers

Listener = Callable[[Outcome], None]


class Runner:
    """A queue of points before a few workers. A point submitted twice runs once."""

    def __init__(self, workers: Workers, ledger: Ledger, folder: Path, progress: Progress) -> None:
        self.points: dict[str, Point] = {}
        self.outcomes: dict[str, Outcome] = {}
        self._workers = workers
        self._ledger = ledger
        self._folder = folder
        self._progress = progress
        self._queue: deque[tuple[Point, Callable[[], Any] | None]] = deque()
        self._listeners: dict[str, list[Listener]] = {}

    def log(self, point: Point) -> Path:
        return self._folder / f"{point.key}.log"

    def submit(
        self,
        point: Point,
        listener: Listener = lambda outcome: None,
        make_pruner: Callable[[], Any] | None = None,
    ) -> None:
        """Have the point run, and `listener` told how it ended."""
        if point.key in self.outcomes:
            listener(self.outcomes[point.key])
            return
        self._listeners.setdefault(point.key, []).append(listener)
        if point.key not in self.points:
            self.points[point.key] = point
            if outcome := self._ledger.done(point.key, or_pruned=make_pruner is not None):
                self._end(point, outcome)
            else:
                self._queue.append((point, make_pruner))

    def run(self, submit_more: Callable[[], bool] = lambda: False) -> None:
        """Work until nothing is queued and `submit_more` has nothing more, or until a signal."""
        workers = self._workers
        while True:
            while not workers.signal and len(workers) < workers.size:
                if self._queue:
                    self._start(*self._queue.popleft())
                elif not submit_more():
                    break
            if not len(workers):
                return
            key, outcome = workers.wait()
            if isinstance(outcome, Exception):
                failure = Outcome(status="failed", error=str(outcome))
                outcome = Outcome(status="stopped") if workers.signal else failure
            self._end(self.points[key], outcome)

    def _start(self, point: Point, make_pruner: Callable[[], Any] | None) -> None:
        try:
            resume = self._ledger.checkpoint(point.key)
        except (InputError, RunError) as error:
            self._end(point, Outcome(status="failed", error=str(error)))
            return
        self._progress.started(point, resumed=resume is not None)
        job = functools.partial(train, point, self._ledger.tags(point.key), resume, make_pruner)
        self._workers.start(point.key, job, self.log(point))

    def _end(self, point: Point, outcome: Outcome) -> None:
        self.outcomes[point.key] = outcome
        self._progress.ended(point, outcome, self.log(point))
        for listener in self._listeners.pop(point.key):
            listener(outcome)
