"""One run of a preset, scored on fresh episodes."""

import time
from typing import NamedTuple

import lightning_rl


class Outcome(NamedTuple):
    best: float  # on fresh episodes, of the policy that did best in the run's own evaluations
    last: float
    seconds: float
    curve: dict[int, float]  # those evaluations, by step; the last is at the run's end
    metrics: dict[str, float]  # what else `evaluate` reports of the best policy


def train(preset: str, overrides: list[str], episodes: int) -> Outcome:
    start = time.process_time()
    run = lightning_rl.fit(preset, overrides)
    seconds = time.process_time() - start
    best, last = (
        lightning_rl.evaluate(checkpoint, episodes=episodes)
        for checkpoint in (run.best_checkpoint, run.last_checkpoint)
    )
    print(f"{preset} {overrides}: {run}\n  best: {best}\n  last: {last}", flush=True)
    curve = lightning_rl.curves(run)["eval/return_mean"].dropna().to_dict()
    return Outcome(best.return_mean, last.return_mean, seconds, curve, dict(best.metrics))
