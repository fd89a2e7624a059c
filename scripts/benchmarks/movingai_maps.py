"""Solve each MovingAI map in a folder with its random-1 scenario, and check the plans.

python scripts/benchmarks/movingai_maps.py FOLDER [--agents 32] [--maps 'warehouse*'] [--lifelong]
"""

import argparse
import time
from pathlib import Path

import numpy as np

from lightning_rl.mapf import find_faults, read_movingai, solve, solve_lifelong
from lightning_rl.mapf.lifelong import with_random_goals

STEPS = 256  # of a lifelong run

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--agents", type=int, default=32)
    parser.add_argument("--maps", default="*")
    parser.add_argument("--solvers", default="policy,shielded,pibt,lacam")
    parser.add_argument("--lifelong", action="store_true")
    args = parser.parse_args()
    for path in sorted(args.folder.glob(f"{args.maps}.map")):
        instance = read_movingai(path, path.with_name(f"{path.stem}-random-1.scen"), args.agents)
        if args.lifelong:
            instance = with_random_goals(np.random.default_rng(0), instance, STEPS + 1)
        for name in args.solvers.split(","):
            shield = name == "shielded"
            solver = "policy" if shield else name
            solve([[0, 0]], [(0, 0)], [(0, 1)], solver, shield)  # loads the solver
            start = time.process_time()
            if args.lifelong:
                plan = solve_lifelong(*instance, STEPS, solver, shield)
                result = f"{plan.throughput:.2f} goals a step"
            else:
                plan = solve(*instance, solver, shield)
                result = f"{plan.makespan} / {plan.sum_of_costs}"
            seconds, faults = time.process_time() - start, find_faults(*instance, plan.paths)
            verdict = "; ".join(faults[:3]) or f"valid, {result}"
            cost = f"{seconds:.2f} CPU s, {1000 * seconds / len(plan.paths):.1f} ms a step"
            print(f"{path.stem}, {name}: {verdict} ({cost})", flush=True)
