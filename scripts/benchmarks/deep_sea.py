"""Count the episodes that a DQN preset needs to solve Deep Sea, size by size until it fails.

python scripts/benchmarks/deep_sea.py dqn/deep_sea_phe_30 --sizes 30,40 --set algorithm.members=8

A run has solved it once half of the last 100 training episodes, over all clients, found the
treasure. Its seed also decides which action means right in each cell.
"""

import argparse
import time
from collections.abc import Callable, Sequence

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


class Dive(pl.Callback):
    """One run's training episodes, over all clients. It ends the run once `is_solved`."""

    def __init__(self, is_solved: Callable[["Dive"], bool]) -> None:
        self.is_solved = is_solved
        self.found: list[bool] = []
        self.treasures = self.rounds = self.bytes = 0
        self.solved, self.failure, self.seconds = False, "", 0.0

    @property
    def episodes(self) -> int:
        return len(self.found)

    def on_train_batch_start(self, trainer, algorithm, batch, index) -> None:
        if server := getattr(algorithm, "server", None):
            self.rounds, self.bytes = server.rounds, server.bytes_exchanged
        for rollout in getattr(batch, "rollouts", [batch]):
            found = (rollout.reward[rollout.done] > 0.5).tolist()
            self.found += found
            self.treasures += sum(found)
        trainer.should_stop = self.solved = self.is_solved(self)

    def __str__(self) -> str:
        outcome = self.failure or ("solved" if self.solved else "unsolved")
        return (
            f"{outcome} after {self.episodes} episodes, {self.treasures} treasures, "
            f"{self.rounds} rounds, {self.bytes} bytes, {self.seconds:.0f} CPU s"
        )


def mostly_finds_it(dive: Dive) -> bool:
    return sum(dive.found[-WINDOW:]) >= WINDOW / 2


def run(
    preset: str,
    size: int,
    seed: int,
    episodes: int | None,
    overrides: Sequence[str],
    is_solved: Callable[[Dive], bool] = mostly_finds_it,
) -> Dive:
    """Train until it is solved, or for these `episodes`, or else for the preset's steps."""
    dive, start = Dive(is_solved), time.process_time()
    task = [f"env.kwargs.size={size}", f"env.kwargs.mapping_seed={seed}", f"seed={seed}"]
    budget = [f"total_steps={size * episodes}"] if episodes else []
    try:
        lightning_rl.fit(preset, [*QUIET, *task, *budget, *overrides], callbacks=[dive])
    except RunError as error:
        dive.failure = f"failed ({error})"
    dive.seconds = time.process_time() - start
    print(f"{' '.join([preset, *overrides])} size {size} seed {seed}: {dive}", flush=True)
    return dive


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--sizes", type=numbers, default=[20])
    parser.add_argument("--seeds", type=numbers, default=range(5))
    parser.add_argument("--episodes", type=int, help="over all clients; default: total_steps")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    for size in args.sizes:
        dives = [run(args.preset, size, seed, args.episodes, args.set) for seed in args.seeds]
        solved = sum(dive.solved for dive in dives)
        print(f"size {size}: solved on {solved} of {len(dives)} seeds", flush=True)
        if solved < 0.8 * len(dives):
            break


if __name__ == "__main__":
    main()
