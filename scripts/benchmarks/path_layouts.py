"""Score the path-finding solvers on generated layouts: success in %, or lifelong goals a step.

python scripts/benchmarks/path_layouts.py [--solvers policy,shielded,pibt] [--cells 'maze*']
"""

import argparse
import fnmatch

from fleets import score

import lightning_rl
from lightning_rl.mapf.task import GridTask, Layout

SIZES = [17, 19, 21]
RANDOM = [Layout(kind="random", density=x) for x in (0.1, 0.15, 0.2, 0.25, 0.3)]
CELLS = {
    "maze, 32": GridTask(agents=32, layouts=["maze"], size=SIZES),
    "maze, 64": GridTask(agents=64, layouts=["maze"], size=SIZES),
    "random, 64": GridTask(agents=64, layouts=RANDOM, size=SIZES),
    "rooms, 64": GridTask(agents=64, layouts=["rooms"], size=SIZES),
    "warehouse, 64": GridTask(agents=64, layouts=["warehouse"], size=SIZES),
    "lifelong maze, 48": GridTask(agents=48, layouts=["maze"], size=SIZES, lifelong=True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solvers", default="policy,shielded,pibt,expert")
    parser.add_argument("--cells", default="*")
    parser.add_argument("--checkpoint", default="pico/shipped")
    parser.add_argument("--instances", type=int, default=100)
    parser.add_argument("--label", default="layouts", help="names the instances; tune on another")
    args = parser.parse_args()
    agent = lightning_rl.load(args.checkpoint)
    for cell in fnmatch.filter(CELLS, args.cells):
        task = CELLS[cell]
        for name in args.solvers.split(","):
            if task.lifelong and name == "lacam":
                continue
            steps = 256 if task.lifelong else 128
            row = score(name, agent, task, steps, args.instances, args.label, cell)
            once = "{success:.0f} / {makespan:.0f} / {sum_of_costs:.0f}"
            result = ("{throughput:.3f}" if task.lifelong else once).format(**row)
            print(f"{cell}, {name}: {result}; {row['collisions']:.0f} collisions", flush=True)
