"""Take points to their end: skip what is done, resume what is not, and survive failures."""

import functools
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning_rl.errors import InputError, RunError
from lightning_rl.experiment.sweeping.jobs import Preempted, SlurmJobs
from lightning_rl.experiment.sweeping.ledger import Ledger
from lightning_rl.experiment.sweeping.points import Outcome, Point, train
from lightning_rl.experiment.sweeping.progress import Progress
from lightning_rl.experiment.sweeping.workers import Workers

Listener = Callable[[Outcome], None]

_MOST_RESUBMISSIONS = 20  # of one point, in case it never gets far enough to save


class Runner:
    """A queue of points that wait for workers. A point submitted twice runs once."""

    def __init__(
        self, workers: Workers | SlurmJobs, ledger: Ledger, folder: Path, progress: Progress
    ) -> None:
        self.points: dict[str, Point] = {}
        self.outcomes: dict[str, Outcome] = {}
        self._workers = workers
        self._ledger = ledger
        self._folder = folder
        self._progress = progress
        self._queue: deque[Point] = deque()
        self._pruners: dict[str, Callable[[], Any] | None] = {}
        self._resubmissions: Counter[str] = Counter()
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
            self.points[point.key], self._pruners[point.key] = point, make_pruner
            self._ledger.adopt(point.key, point.released_key)
            self._enqueue(point)

    def _enqueue(self, point: Point) -> None:
        if outcome := self._ledger.done(point.key, or_pruned=self._pruners[point.key] is not None):
            self._end(point, outcome)
        else:
            self._queue.append(point)

    def run(self, submit_more: Callable[[], bool] = lambda: False) -> None:
        """Work until nothing is queued and `submit_more` has nothing more, or until a signal."""
        workers = self._workers
        while True:
            while not workers.signal and len(workers) < workers.size:
                if self._queue:
                    self._start(self._queue.popleft())
                elif not submit_more():
                    break
            if not len(workers):
                return
            key, outcome = workers.wait()
            if isinstance(outcome, Preempted) and not workers.signal:
                self._resubmissions[key] += 1
                if self._resubmissions[key] <= _MOST_RESUBMISSIONS:
                    self._progress.say(f"interrupted {self.points[key].name}: {outcome}")
                    self._ledger.refresh(key)
                    self._enqueue(self.points[key])
                    continue
            if isinstance(outcome, Exception):
                failure = Outcome(status="failed", error=str(outcome))
                outcome = Outcome(status="stopped") if workers.signal else failure
            self._end(self.points[key], outcome)

    def _start(self, point: Point) -> None:
        if self._workers.reattach(point.key):
            self._progress.say(f"already submitted {point.name}")
            return
        try:
            resume = self._ledger.checkpoint(point.key)
        except (InputError, RunError) as error:
            self._end(point, Outcome(status="failed", error=str(error)))
            return
        self._progress.started(point, resumed=resume is not None)
        tags, make_pruner = self._ledger.tags(point.key), self._pruners[point.key]
        job = functools.partial(train, point, tags, resume, make_pruner)
        self._workers.start(point.key, job, self.log(point), point.gpus)

    def _end(self, point: Point, outcome: Outcome) -> None:
        self.outcomes[point.key] = outcome
        self._progress.ended(point, outcome, self.log(point))
        for listener in self._listeners.pop(point.key):
            listener(outcome)
