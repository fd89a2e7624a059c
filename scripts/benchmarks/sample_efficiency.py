"""XQC's presets, and SAC with as many steps and updates, scored by their last checkpoints.

python scripts/benchmarks/sample_efficiency.py [walker2d ant humanoid] [--algorithms xqc,sac]
"""

import argparse
import statistics

import preset_runs

EPISODES = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["walker2d", "ant", "humanoid"])
    parser.add_argument("--algorithms", default="xqc,sac")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    rows = ["| Task | Algorithm | Mean | Each seed | CPU minutes |\n|---|---|--:|---|--:|"]
    for task in args.tasks:
        for name in args.algorithms.split(","):
            overrides = [f"algorithm.name={name}", "threads=1", *args.set]
            runs = [
                preset_runs.train(f"xqc/{task}", [*overrides, f"seed={seed}"], EPISODES)
                for seed in args.seeds.split(",")
            ]
            mean, each = statistics.mean(x.last for x in runs), (f"{x.last:.0f}" for x in runs)
            minutes = statistics.median(x.seconds for x in runs) / 60
            rows.append(f"| {task} | `{name}` | {mean:.0f} | {', '.join(each)} | {minutes:.0f} |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
