"""Score PPO and DQN at default settings, with and without a bonus, on Deep Sea with free moves.

python scripts/benchmarks/bonuses.py --seeds 0,1,2
"""

import argparse
import itertools
import tempfile

import lightning_rl

QUIET = ["tracking.enabled=false", "trainer.enable_progress_bar=false", "threads=1"]
TASK = {"id": "lightning_rl/DeepSea-v0", "kwargs": {"size": 16, "cost": 0}}


def score(algorithm: str, bonus: str | None, seed: str) -> float | None:
    """The return of the last evaluation."""
    config = {"algorithm": {"name": algorithm, "bonus": bonus}, "env": TASK, "total_steps": 50_000}
    with tempfile.TemporaryDirectory() as folder:
        overrides = [*QUIET, f"seed={seed}", f"checkpoint.dir={folder}"]
        return lightning_rl.fit(config, overrides).eval_return_mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0,1,2")
    seeds = parser.parse_args().seeds.split(",")
    print("| Algorithm | Bonus | Last evaluation |\n|---|---|---|")
    for algorithm, bonus in itertools.product(("ppo", "dqn"), (None, "rnd")):
        cell = ", ".join(f"{score(algorithm, bonus, seed):g}" for seed in seeds)
        print(f"| `{algorithm}` | {bonus or 'none'} | {cell} |", flush=True)


if __name__ == "__main__":
    main()
