"""Kill runs with SIGKILL at random moments, resume each, and compare with an unbroken run.

python scripts/benchmarks/faults.py [--kills 30] [config overrides]
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

import lightning_rl
from lightning_rl.data.checkpoint import SECTION, read_checkpoint

# Saving after every short rollout puts many of the kills in the middle of a write.
RUN = [
    "total_steps=1280",
    "env.num_envs=4",
    "algorithm.rollout_steps=16",
    "algorithm.epochs=1",
    "eval.episodes=0",
    "checkpoint.every_steps=1",
    "trainer.enable_progress_bar=false",
]


def fit(preset: str, overrides: list[str], folder: Path) -> None:
    last = folder / "last.ckpt"
    if last.exists():
        lightning_rl.fit(resume=last)
    else:
        lightning_rl.fit(preset, [*RUN, *overrides, f"checkpoint.dir={folder}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--config", default="ppo/lunar_lander_continuous")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    context = multiprocessing.get_context("forkserver")
    heavy = ["lightning_rl.experiment.fitting", "mlflow.store.tracking.sqlalchemy_store"]
    context.set_forkserver_preload([*heavy, "torch._dynamo", "gymnasium.envs.box2d"])
    moments = random.Random(args.seed)

    def start(folder: Path) -> multiprocessing.process.BaseProcess:
        """A run, once it has a checkpoint."""
        process = context.Process(target=fit, args=(args.config, args.overrides, folder))
        process.start()
        while process.is_alive() and not (folder / "last.ckpt").exists():
            time.sleep(0.002)
        return process

    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        unbroken, began = start(Path("unbroken")), time.time()
        unbroken.join()
        seconds = Path("unbroken/last.ckpt").stat().st_mtime - began
        expected = read_checkpoint("unbroken/last.ckpt")
        kills = exact = 0
        while kills < args.kills:
            folder = Path(tempfile.mkdtemp(dir=root))
            process = start(folder)
            time.sleep(moments.uniform(0, seconds))
            process.kill()
            process.join()
            step = read_checkpoint(folder / "last.ckpt")[SECTION]["env_steps"]
            if step == expected[SECTION]["env_steps"]:
                continue  # it had finished, which shows nothing
            in_write = any(folder.glob(".partial-*"))
            start(folder).join()
            weights = read_checkpoint(folder / "last.ckpt")["state_dict"]
            same = all(torch.equal(weights[name], x) for name, x in expected["state_dict"].items())
            kills, exact = kills + 1, exact + same
            print(f"killed after step {step}{', while writing' * in_write}: identical={same}")
    print(f"{exact} of {kills} resumed runs ended with the unbroken run's weights")
    sys.exit(exact != kills)


if __name__ == "__main__":
    main()
