"""Solve each MovingAI map in a folder with its random-1 scenario, and check the plans.

python scripts/benchmarks/movingai_maps.py FOLDER [--agents 32] [--maps 'warehouse*']
"""

import argparse
import time
from pathlib import Path

from lightning_rl.mapf import find_faults, read_movingai, solve

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--agents", type=int, default=32)
    parser.add_argument("--maps", default="*")
    parser.add_argument("--solvers", default="policy,shielded,pibt,lacam")
    args = parser.parse_args()
    for path in sorted(args.folder.glob(f"{args.maps}.map")):
        instance = read_movingai(path, path.with_name(f"{path.stem}-random-1.scen"), args.agents)
        for name in args.solvers.split(","):
            start, shield = time.process_time(), name == "shielded"
            plan = solve(*instance, "policy" if shield else name, shield)
            seconds, faults = time.process_time() - start, find_faults(*instance, plan.paths)
            verdict = "; ".join(faults[:3]) or f"valid, {plan.makespan} / {plan.sum_of_costs}"
            print(f"{path.stem}, {name}: {verdict} ({seconds:.2f} CPU s)", flush=True)
