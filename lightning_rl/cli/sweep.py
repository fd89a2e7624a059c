"""Train many runs: configs x grid x seeds, or a search. Run it again to resume."""

import argparse
import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

from lightning_rl.cli._shared import command_line

TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    many: Any = {"action": "append", "default": []}
    add("--config", "-c", metavar="FILE_OR_PRESET", help="may repeat; each is swept", **many)
    add("--seeds", help="such as 0,1,2 or 0-4 (default: the config's own)")
    add("--grid", metavar="KEY=A,B", help="try every value; may repeat", **many)
    add("--jobs", type=int, help="runs at a time (default: 1, or all of a grid on a cluster)")
    add("--launcher", choices=("local", "slurm"), default="local", help="where the runs go")
    add("--sbatch", metavar="OPTION=VALUE", help="such as partition=gpu; may repeat", **many)
    add("--experiment", metavar="NAME", help="short for tracking.experiment=NAME")
    add("--search", metavar="KEY=RANGE", help="[log:][int:]LOW:HIGH or A,B; may repeat", **many)
    add("--trials", type=int, default=20, help="of a search (default: 20)")
    add("--no-prune", action="store_true", help="let a search's poor trials run to their end")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.experiment.sweeping import Plan, axes, sweep

    quoted = args.experiment and args.experiment.replace("'", "''")
    plan = Plan(
        configs=args.config,
        seeds=() if args.seeds is None else axes.read_seeds(args.seeds),
        grid=args.grid,
        overrides=[*args.overrides, *([f"tracking.experiment='{quoted}'"] if quoted else [])],
        jobs=args.jobs,
        search=args.search,
        trials=args.trials,
        prune=not args.no_prune,
        launcher=args.launcher,
        sbatch=args.sbatch,
    )
    result = sweep(plan)
    if result.signal:
        args.exit_status = 128 + result.signal
    elif plan.search:  # some of a search's trials are expected to fail
        args.exit_status = int(result.best is None)
    else:
        args.exit_status = int(any(run["status"] != "finished" for run in result.runs))
    return dataclasses.asdict(result)


def describe(result: Mapping[str, Any]) -> str:
    counts = Counter(run["status"] for run in result["runs"])
    lines = [f"Runs: {', '.join(f'{n} {status}' for status, n in counts.items()) or 'none new'}."]
    lines += [f"  {run['name']}: {run['error']}" for run in result["runs"] if run["error"]]
    best = result["best"]
    if best:
        lines.append(f"Best: {' '.join(best['overrides'])} (return {best['eval_return_mean']:.5g})")
        if best.get("eval_cost_excess", 0) > 0:
            lines.append("No trial kept to its cost limit, and that one came nearest.")
    if result["signal"] or (counts["failed"] and not best):
        lines.append("Run the same command again to resume the unfinished runs.")
    if counts["finished"] or best:
        store = ["--uri", result["uri"]] if result["uri"] else []
        words = ["--experiment", result["experiment"], *store, "--out", "report.html"]
        lines += ["Next:", f"  {command_line('compare', *words)}"]
    return "\n".join(lines)
