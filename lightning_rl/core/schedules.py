"""Settings that change over a run."""

from typing import Literal

Schedule = Literal["constant", "linear"]


def scheduled(value: float, schedule: Schedule, progress: float) -> float:
    """`value`, falling to zero over the run if the schedule is linear."""
    return value * (1 - progress) if schedule == "linear" else value
