"""Train presets over seeds, score each run on fresh episodes, and rewrite their rows of the table.

python scripts/benchmarks/presets.py ppo/cartpole a2c/cartpole --seeds 0,1,2 --set trainer.devices=2
"""

import argparse
import statistics
import time
from pathlib import Path

from filelock import FileLock

import lightning_rl

TABLE = Path(__file__).parents[2] / "docs" / "results.md"
HEADER = """\
| Preset | Steps | Seeds | Best checkpoint | Last checkpoint | Also, for the best | CPU s |
|---|--:|---|---|---|---|--:|
"""


def measure(preset: str, args: argparse.Namespace) -> str:
    """One row of the table."""
    best, last, seconds = [], [], []
    for seed in args.seeds.split(","):
        start = time.process_time()
        overrides = [f"seed={seed}", "tracking.experiment=presets", "threads=1", *args.set]
        run = lightning_rl.fit(preset, overrides)
        seconds.append(time.process_time() - start)
        for scores, checkpoint in ((best, run.best_checkpoint), (last, run.last_checkpoint)):
            scores.append(lightning_rl.evaluate(checkpoint, episodes=args.episodes))
        print(f"{preset} seed {seed}: {run}\n  best: {best[-1]}\n  last: {last[-1]}", flush=True)
    cells = [
        f"`{' '.join([preset, *args.set])}`",
        f"{run.env_steps:,}",
        args.seeds.replace(",", ", "),
        listed([score.return_mean for score in best]),
        listed([score.return_mean for score in last]),
        "; ".join(f"{name} {listed([x.metrics[name] for x in best])}" for name in args.metric),
        f"{statistics.median(seconds):.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def listed(values: list[float]) -> str:
    return ", ".join(f"{x:.0f}" if abs(x) >= 100 else f"{x:.3g}" for x in values)


def rewrite(table: Path, row: str) -> None:
    """Put `row` in place of the one for the same preset, keeping the text above the table."""
    with FileLock(table.with_suffix(".lock")):
        text, _, old = table.read_text().partition(HEADER) if table.exists() else ("", "", "")
        rows = {line.split("|")[1]: line for line in [*old.splitlines(), row]}
        table.write_text(text + HEADER + "".join(f"{rows[name]}\n" for name in sorted(rows)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--metric", action="append", default=[], help="one of evaluate's metrics")
    parser.add_argument("--table", type=Path, default=TABLE)
    args = parser.parse_args()
    for preset in args.presets:
        row = measure(preset, args)
        rewrite(args.table, row)
        print(row, flush=True)


if __name__ == "__main__":
    main()
