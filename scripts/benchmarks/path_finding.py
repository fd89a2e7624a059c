"""Score the path-finding solvers on random 20x20 maps, checking every plan with the validator.

python scripts/benchmarks/path_finding.py [--solvers policy,shielded,pibt,lacam] [--checkpoint CKPT]
"""

import argparse
import itertools

import numpy as np
from fleets import score

import lightning_rl
from lightning_rl.mapf.task import MAX_STEPS, GridTask

AGENTS, DENSITIES = (8, 16, 32, 64), (0.0, 0.1, 0.2, 0.3)
MEASURES = ("success", "makespan", "sum_of_costs", "collisions", "milliseconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solvers", default="policy,shielded,pibt,lacam")
    parser.add_argument("--checkpoint", default="pico/shipped")
    parser.add_argument("--instances", type=int, default=100)
    parser.add_argument("--label", default="table", help="names the instances; tune on another")
    args = parser.parse_args()
    agent = lightning_rl.load(args.checkpoint)
    print("| solver | agents | density |", " | ".join(MEASURES), "|\n" + "|---" * 8 + "|")
    for name in args.solvers.split(","):
        successes = []
        for agents, density in itertools.product(AGENTS, DENSITIES):
            task = GridTask(agents=agents, size=[20], density=density)
            label = args.label, agents, str(density)
            row = score(name, agent, task, MAX_STEPS, args.instances, *label)
            successes.append(row["success"])
            cells = [name, agents, density, *(f"{row[key]:.1f}" for key in MEASURES)]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
        print(f"| {name} | mean | | {np.mean(successes):.1f} | | | | |", flush=True)


if __name__ == "__main__":
    main()
