"""Score the path-finding solvers on random 20x20 maps, checking every plan with the validator.

python scripts/benchmarks/path_finding.py [--solvers policy,shielded,pibt,lacam] [--checkpoint CKPT]
"""

import argparse
import itertools
import time
from typing import Any

import numpy as np

import lightning_rl
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.mapf import find_faults
from lightning_rl.mapf.instance import random_instance
from lightning_rl.mapf.solving import solve_worlds
from lightning_rl.mapf.task import MAX_STEPS
from lightning_rl.mapf.world import World

AGENTS, DENSITIES = (8, 16, 32, 64), (0.0, 0.1, 0.2, 0.3)
MEASURES = ("success", "makespan", "sum_of_costs", "collisions", "milliseconds")


def score(
    solver: Any, shield: bool, agents: int, density: float, count: int, label: str
) -> dict[str, float]:
    """Success in %, mean costs of the solved instances, mean collisions, and median CPU time."""
    streams = [
        np.random.default_rng(derive_seed(n, label, agents, str(density))) for n in range(count)
    ]
    instances = [random_instance(stream, 20, density, agents) for stream in streams]
    batch = 1 if solver == "lacam" else 25
    outcomes, times = [], []
    for first in range(0, count, batch):
        start, some = time.process_time(), slice(first, first + batch)
        outcomes += solve_worlds(
            World.of(instances[some]), streams[some], solver, shield, MAX_STEPS
        )
        times.append(1000 * (time.process_time() - start) / len(instances[some]))
    for (grid, starts, goals), outcome in zip(instances, outcomes, strict=True):
        ends = goals if outcome.metrics["success"] else outcome.paths[-1]
        if faults := find_faults(grid, starts, ends, outcome.paths):
            raise RuntimeError(f"an invalid plan: {faults[0]}")
    every = [outcome.metrics for outcome in outcomes]
    solved = [metrics for metrics in every if metrics["success"]]
    return {
        "success": 100 * len(solved) / count,
        **{
            key: np.mean([x[key] for x in solved] or np.nan) for key in ("makespan", "sum_of_costs")
        },
        "collisions": np.mean([x["agent_collisions"] + x["obstacle_collisions"] for x in every]),
        "milliseconds": np.median(times),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solvers", default="policy,shielded,pibt,lacam")
    parser.add_argument("--checkpoint", help="in place of the shipped policy")
    parser.add_argument("--instances", type=int, default=100)
    parser.add_argument("--label", default="table", help="names the instances; tune on another")
    args = parser.parse_args()
    policy = lightning_rl.load(args.checkpoint) if args.checkpoint else "policy"
    print("| solver | agents | density |", " | ".join(MEASURES), "|\n" + "|---" * 8 + "|")
    for name in args.solvers.split(","):
        solver, successes = policy if name in ("policy", "shielded") else name, []
        for agents, density in itertools.product(AGENTS, DENSITIES):
            row = score(solver, name == "shielded", agents, density, args.instances, args.label)
            successes.append(row["success"])
            cells = [name, agents, density, *(f"{row[key]:.1f}" for key in MEASURES)]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
        print(f"| {name} | mean | | {np.mean(successes):.1f} | | | | |", flush=True)


if __name__ == "__main__":
    main()
