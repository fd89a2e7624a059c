"""Peak memory and speed of a run, and of one ten times as long, each in a process of its own.

python scripts/benchmarks/endurance.py [--config a2c/cartpole] [--steps 100000]
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import pytorch_lightning as pl

import lightning_rl


class CpuClock(pl.Callback):
    def on_train_start(self, *args: object) -> None:
        self.seconds = -time.process_time()

    def on_train_end(self, *args: object) -> None:
        self.seconds += time.process_time()


def measure(preset: str, steps: int) -> str:
    clock = CpuClock()
    # Both runs log and save equally often for each step.
    rates = ["tracking.log_every_steps=2000", "checkpoint.every_steps=20000", "eval.episodes=0"]
    quiet = "trainer.enable_progress_bar=false"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run = lightning_rl.fit(preset, [f"total_steps={steps}", *rates, quiet], callbacks=[clock])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"| {run.env_steps:,} | {megabytes:.0f} | {run.env_steps / clock.seconds:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="a2c/cartpole")
    parser.add_argument("--steps", type=int, default=100_000)
    args = parser.parse_args()
    print("| Steps | Peak MB | Steps a CPU second |\n|--:|--:|--:|")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for steps in (args.steps, 10 * args.steps):
            print(pool.submit(measure, args.config, steps).result(), flush=True)


if __name__ == "__main__":
    main()
