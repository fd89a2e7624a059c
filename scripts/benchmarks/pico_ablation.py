"""What communication and the RL phase each add to PICO, on equal numbers of environment steps.

python scripts/benchmarks/pico_ablation.py [--preset pico/quick] [--seeds 0,1,2] [--set k=v ...]
"""

import argparse
import tempfile
from collections import defaultdict

import numpy as np
from path_finding import score

import lightning_rl

VARIANTS = {
    "full": [],
    "no messages": ["algorithm.communication=none"],
    "imitation only": ["algorithm.imitation_probability=1"],
    "neighbour averaging": ["algorithm.communication=average"],
    "policy rollouts, no RL loss": ["algorithm.rl_weight=0"],
}
CELLS = ((32, 0.2), (32, 0.3), (64, 0.2))  # hard enough to tell the variants apart
QUIET = ["tracking.enabled=false", "eval.episodes=0", "trainer.enable_progress_bar=false"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="pico/quick")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--instances", type=int, default=50, help="in each of three cells")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    results = defaultdict(list)
    for seed in args.seeds.split(","):
        for name, overrides in VARIANTS.items():
            with tempfile.TemporaryDirectory() as folder:
                own = [f"seed={seed}", f"checkpoint.dir={folder}", *args.set, *overrides]
                run = lightning_rl.fit(args.preset, QUIET + own)
                agent = lightning_rl.load(run.last_checkpoint)
            rows = [score(agent, False, *cell, args.instances, "ablation") for cell in CELLS]
            means = [np.mean([row[key] for row in rows]) for key in ("success", "collisions")]
            results[name].append([*means, rows[0]["sum_of_costs"]])
            print(f"seed {seed}, {name}:", np.round(results[name][-1], 1), flush=True)
    print("| variant | success % | collisions | sum of costs, first cell |\n|---|---|---|---|")
    for name, runs in results.items():
        cells = [
            f"{column.mean():.0f} ({', '.join(f'{x:.0f}' for x in column)})"
            for column in np.transpose(runs)
        ]
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
