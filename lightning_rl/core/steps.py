"""A run's position, counted in environment steps."""

from dataclasses import dataclass


@dataclass(eq=False)
class StepCounter:
    """Counts environment steps over all ranks, and says what is due at the current count.

    Lightning's own counters are of batches and optimiser steps, which cannot be compared between
    algorithms.

    Attributes:
        total_steps: The count at which training ends.
        log_every_steps: The interval between reports of training metrics.
        eval_every_steps: The interval between evaluations, or None for no evaluation.
        env_steps: The steps so far, including the rollout that is being learned from.
        previous_steps: The steps before that rollout.
        train_seconds: The time spent so far, without evaluation.
        evaluated_at: The count at the latest evaluation.
        interrupted: Whether a signal has stopped the run before `total_steps`.
    """

    total_steps: int
    log_every_steps: int
    eval_every_steps: int | None
    env_steps: int = 0
    previous_steps: int = 0
    train_seconds: float = 0.0
    evaluated_at: int = 0
    interrupted: bool = False

    def advance(self, steps: int) -> None:
        """Count a new rollout of `steps` steps."""
        self.previous_steps = self.env_steps
        self.env_steps += steps

    def move_to(self, env_steps: int, train_seconds: float, evaluated_at: int) -> None:
        """Continue from a checkpoint's position, or from zero."""
        self.previous_steps = self.env_steps = env_steps
        self.train_seconds, self.evaluated_at = train_seconds, evaluated_at

    @property
    def rollout_size(self) -> int:
        """The steps in the current rollout, over all ranks."""
        return self.env_steps - self.previous_steps

    @property
    def progress(self) -> float:
        """The fraction of `total_steps` taken before the current rollout."""
        return self.previous_steps / self.total_steps

    @property
    def finished(self) -> bool:
        """Whether `total_steps` has been reached."""
        return self.env_steps >= self.total_steps

    def crossed(self, interval: int) -> int:
        """Count the multiples of `interval` that the current rollout reached."""
        return self.env_steps // interval - self.previous_steps // interval

    @property
    def is_report_due(self) -> bool:
        """Whether metrics are logged after this rollout. Compute costly diagnostics only then."""
        return self.finished or self.crossed(self.log_every_steps) > 0

    def is_evaluation_due(self, is_stopping: bool = False) -> bool:
        """Whether to evaluate now: after each interval, and when the run ends or stops early."""
        every = self.eval_every_steps
        if every is None or self.interrupted or self.evaluated_at == self.env_steps:
            return False
        is_last = self.finished or is_stopping
        return is_last or self.env_steps // every > self.evaluated_at // every
