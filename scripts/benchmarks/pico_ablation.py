"""What communication, priorities and RL each add to PICO, on equal numbers of environment steps.

python scripts/benchmarks/pico_ablation.py [--study paper|window] [--seeds 0,1,2] [--set k=v ...]
"""

import argparse
import tempfile
from collections import defaultdict

import numpy as np
from fleets import score

import lightning_rl
from lightning_rl.experiment.agent import Agent
from lightning_rl.mapf.task import MAX_STEPS, GridTask

PAPER = {
    "no messages": ["algorithm.communication=none"],
    "plain averaging": ["algorithm.communication=average"],
    "prioritised clusters": [],
    "shuffled priorities": ["algorithm.communication=shuffled"],
    "right-of-way label": ["algorithm.priority_label=right_of_way"],
}
WINDOW = {
    "full": [],
    "no messages": ["algorithm.communication=none"],
    "imitation only": ["algorithm.imitation_probability=1"],
    "neighbour averaging": ["algorithm.communication=average"],
    "policy rollouts, no RL loss": ["algorithm.rl_weight=0"],
}
QUIET = ["tracking.enabled=false", "eval.episodes=0", "trainer.enable_progress_bar=false"]


def measure_paper(agent: Agent, count: int) -> dict[str, float]:
    cells = ((8, 10, 0.2), (16, 12, 0.1), (16, 20, 0.1))  # agents, side, density
    tasks = [GridTask(agents=n, size=[side], density=density) for n, side, density in cells]

    def means(name: str) -> dict[str, float]:
        rows = [score(name, agent, task, 128, count, "paper", i) for i, task in enumerate(tasks)]
        return {key: np.mean([row[key] for row in rows]) for key in ("success", "collisions")}

    return means("policy") | {name: means(name)["success"] for name in ("shielded", "by_priority")}


def measure_window(agent: Agent, count: int) -> dict[str, float]:
    rows = []
    for agents, density in ((32, 0.2), (32, 0.3), (64, 0.2)):  # hard enough to tell variants apart
        task = GridTask(agents=agents, size=[20], density=density)
        label = "ablation", agents, str(density)
        rows.append(score("policy", agent, task, MAX_STEPS, count, *label))
    means = {key: np.mean([row[key] for row in rows]) for key in ("success", "collisions")}
    return means | {"sum of costs, first cell": rows[0]["sum_of_costs"]}


STUDIES = {
    "paper": ("pico/paper", PAPER, measure_paper),
    "window": ("pico/quick", WINDOW, measure_window),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", choices=STUDIES, default="paper")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--instances", type=int, default=50, help="in each of three cells")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    preset, variants, measure = STUDIES[args.study]
    results = defaultdict(list)
    for seed in args.seeds.split(","):
        for name, overrides in variants.items():
            with tempfile.TemporaryDirectory() as folder:
                own = [f"seed={seed}", f"checkpoint.dir={folder}", *args.set, *overrides]
                agent = lightning_rl.load(lightning_rl.fit(preset, QUIET + own).last_checkpoint)
            row = measure(agent, args.instances)
            results[name].append(list(row.values()))
            print(f"seed {seed}, {name}:", np.round(results[name][-1], 1), flush=True)
    print("| variant |", " | ".join(row), "|\n" + "|---" * (len(row) + 1) + "|")
    for name, runs in results.items():
        cells = [
            f"{column.mean():.0f} ({', '.join(f'{x:.0f}' for x in column)})"
            for column in np.transpose(runs)
        ]
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
