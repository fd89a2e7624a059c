"""Count the episodes that a DQN preset needs to solve Deep Sea, size by size until it fails.

python scripts/benchmarks/deep_sea.py dqn/deep_sea_phe --sizes 10,14 --set algorithm.variant=plain

A run has solved it once half of the last 100 training episodes, over all clients, found the
treasure. Its seed also decides which action means right in each cell.
"""

import argparse
import time
from collections import deque

import pytorch_lightning as pl

import lightning_rl
from lightning_rl.errors import RunError

WINDOW = 100
QUIET = [
    "tracking.enabled=false",
    "eval.episodes=0",
    "algorithm.save_buffer=false",
    "trainer.enable_progress_bar=false",
    "threads=1",
]


class StopWhenSolved(pl.Callback):
    """Ends the run when it is solved, or after `budget` episodes for each client."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.found: deque[bool] = deque(maxlen=WINDOW)
        self.episodes = 0.0
        self.treasures = 0

    @property
    def solved(self) -> bool:
        return sum(self.found) >= WINDOW / 2

    def on_train_batch_start(self, trainer, algorithm, batch, index) -> None:
        rollouts = getattr(batch, "rollouts", [batch])
        for rollout in rollouts:
            found = (rollout.reward[rollout.done] > 0.5).tolist()
            self.found.extend(found)
            self.treasures += sum(found)
            self.episodes += len(found) / len(rollouts)
        trainer.should_stop = self.solved or self.episodes >= self.budget


def solves(preset: str, size: int, seed: int, budget: int, overrides: list[str]) -> bool:
    stop, start = StopWhenSolved(budget), time.process_time()
    task = [f"env.kwargs.size={size}", f"env.kwargs.mapping_seed={seed}", f"seed={seed}"]
    try:
        lightning_rl.fit(preset, [*QUIET, *task, "total_steps=1e9", *overrides], callbacks=[stop])
        outcome = "solved" if stop.solved else "unsolved"
    except RunError as error:
        outcome = f"failed ({error})"
    print(
        f"{' '.join([preset, *overrides])} size {size} seed {seed}: {outcome} after "
        f"{stop.episodes:.0f} episodes a client, {stop.treasures} treasures, "
        f"{time.process_time() - start:.0f} CPU s",
        flush=True,
    )
    return stop.solved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--sizes", default="20")
    parser.add_argument("--seeds", default="0,1,2,3,4")
    parser.add_argument("--episodes", type=int, default=2000, help="the budget, for each client")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    seeds = [int(seed) for seed in args.seeds.split(",")]
    for size in map(int, args.sizes.split(",")):
        solved = sum(solves(args.preset, size, seed, args.episodes, args.set) for seed in seeds)
        print(f"size {size}: solved on {solved} of {len(seeds)} seeds", flush=True)
        if solved < 0.8 * len(seeds):
            break


if __name__ == "__main__":
    main()
