"""Train SAC on Pendulum, collect its episodes, and score BC and IQL on them at default settings.

python scripts/benchmarks/offline.py --seeds 0,1,2

The mixed dataset has as many episodes as the expert's, of which half are random.
"""

import argparse
import tempfile
from pathlib import Path

import lightning_rl

QUIET = ["tracking.enabled=false", "trainer.enable_progress_bar=false", "threads=1"]
RANDOM_FRACTIONS = {"expert": 0.0, "mixed": 0.5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0,1,2", help="of the learners; SAC has the first")
    parser.add_argument("--updates", type=int, default=10_000)
    args = parser.parse_args()
    seeds = args.seeds.split(",")
    with tempfile.TemporaryDirectory() as folder:

        def fit(config: str | dict, seed: str) -> lightning_rl.FitResult:
            own = [f"seed={seed}", f"checkpoint.dir={tempfile.mkdtemp(dir=folder)}"]
            return lightning_rl.fit(config, QUIET + own)

        expert = fit("sac/pendulum", seeds[0])
        print("| Dataset | Its return | Algorithm | Last checkpoint |\n|---|--:|---|---|")
        for name, fraction in RANDOM_FRACTIONS.items():
            out = Path(folder, name)
            data = lightning_rl.collect(expert, episodes=100, out=out, random_fraction=fraction)
            for algorithm in ("bc", "iql"):
                config = {"algorithm": algorithm, "dataset": data.path, "total_steps": args.updates}
                runs = (fit(config | {"eval": {"episodes": 0}}, seed) for seed in seeds)
                scores = (lightning_rl.evaluate(x.last_checkpoint, episodes=100) for x in runs)
                cell = ", ".join(f"{score.return_mean:.0f}" for score in scores)
                print(f"| {name} | {data.return_mean:.0f} | `{algorithm}` | {cell} |", flush=True)


if __name__ == "__main__":
    main()
