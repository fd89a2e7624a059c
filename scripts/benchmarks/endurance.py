"""What long runs cost: memory over many steps and over many fits, and the time spent saving.

python scripts/benchmarks/endurance.py [steps] [fits] [saves] [--config a2c/cartpole]

Each run is in a process of its own.
"""

import argparse
import gc
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import pytorch_lightning as pl

import lightning_rl
from lightning_rl.training.checkpointing import Checkpointer

QUIET = "trainer.enable_progress_bar=false"


class CpuClock(pl.Callback):
    def on_train_start(self, *args: object) -> None:
        self.seconds = -time.process_time()

    def on_train_end(self, *args: object) -> None:
        self.seconds += time.process_time()


def measure(preset: str, steps: int) -> str:
    clock = CpuClock()
    # Both runs log and save equally often for each step.
    rates = ["tracking.log_every_steps=2000", "checkpoint.every_steps=20000", "eval.episodes=0"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run = lightning_rl.fit(preset, [f"total_steps={steps}", *rates, QUIET], callbacks=[clock])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"{run.env_steps:,} steps: a peak of {megabytes:.0f} MB, in {clock.seconds:.0f} CPU seconds"
    )


def measure_fits(preset: str) -> str:
    """The memory in use after each of twenty short runs in one process."""
    megabytes = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for seed in range(20):
            lightning_rl.fit(preset, ["total_steps=5000", f"seed={seed}", "eval.episodes=1", QUIET])
            gc.collect()
            megabytes.append(psutil.Process().memory_info().rss / 2**20)
    return "MB after fits 1, 2, 10 and 20: " + ", ".join(
        f"{megabytes[i]:.0f}" for i in (0, 1, 9, 19)
    )


class Noise(gym.Env):
    """Observations of 64 random numbers, and a reward for telling the sign of the first."""

    observation_space = gym.spaces.Box(-1, 1, (64,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        reward = float(action == (self._shown[0] > 0))
        return self._observe(), reward, False, False, {}

    def _observe(self) -> np.ndarray:
        self._shown = 2 * self.np_random.random(64, np.float32) - 1
        return self._shown


def measure_saves() -> str:
    """DQN fills a buffer of a million steps, and by default saves after every 10,000."""
    spent, save = {"saves": 0, "wall": 0.0, "cpu": 0.0}, Checkpointer._save

    def timed(*args: Any, **kwargs: Any) -> None:
        wall, cpu = time.perf_counter(), time.process_time()
        save(*args, **kwargs)
        spent["saves"] += 1
        spent["wall"] += time.perf_counter() - wall
        spent["cpu"] += time.process_time() - cpu

    Checkpointer._save = timed
    config = {
        "total_steps": 1_000_000,
        "algorithm": {"name": "dqn", "buffer_size": 1_000_000},
        "env": {"id": "endurance:Noise", "max_episode_steps": 100},
    }
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        clock, start = CpuClock(), time.perf_counter()
        run = lightning_rl.fit(config, [QUIET], callbacks=[clock])
        wall, megabytes = (
            time.perf_counter() - start,
            Path(run.last_checkpoint).stat().st_size / 1e6,
        )
    return (
        f"{spent['saves']} saves, the last of {megabytes:.0f} MB, took {spent['wall'] / wall:.1%} "
        f"of {wall:.0f} s, and {spent['cpu'] / clock.seconds:.1%} of {clock.seconds:.0f} CPU s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["steps", "fits", "saves"])
    parser.add_argument("--config", default="a2c/cartpole")
    parser.add_argument("--steps", type=int, default=100_000)
    args = parser.parse_args()
    jobs = {
        "steps": [partial(measure, args.config, x * args.steps) for x in (1, 10)],
        "fits": [partial(measure_fits, args.config)],
        "saves": [measure_saves],
    }
    if not set(args.parts) <= jobs.keys():
        parser.error(f"choose from {', '.join(jobs)}")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for job in (job for part in args.parts for job in jobs[part]):
            print(pool.submit(job).result(), flush=True)


if __name__ == "__main__":
    main()
