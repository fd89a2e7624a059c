"""Train presets over seeds, score each run on fresh episodes, and rewrite their rows of the table.

python scripts/benchmarks/presets.py ppo/cartpole a2c/cartpole [--curves docs/images/curves.png]

A preset that Stable-Baselines3 can match is trained there too, seed by seed. Empty the
folder of --keep after changing a preset or the code.
"""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import preset_runs
import sb3_twin
from filelock import FileLock
from joblib import Memory
from matplotlib.figure import Figure
from preset_runs import Outcome
from scipy import stats

TABLE = Path(__file__).parents[2] / "docs" / "results.md"
HEADER = (
    "| Preset | Steps | Score | Seeds | Each seed | Last checkpoint | CPU s "
    "| SB3's score | SB3's CPU s | Also |\n|---|--:|--:|---|---|---|--:|--:|--:|---|\n"
)
OURS, THEIRS = "lightning_rl", "Stable-Baselines3"
Outcomes = dict[str, list[Outcome]]  # by library


def measure(preset: str, args: argparse.Namespace) -> tuple[str, Outcomes]:
    """One row of the table, and the runs behind it."""
    seeds, ours, theirs, kept = [], [], [], Memory(args.keep, verbose=0).cache
    for seed in args.seeds.split(",") if args.seeds else usual_seeds(ours):
        seeds.append(str(seed))
        overrides = [f"seed={seed}", "tracking.experiment=presets", "threads=1", *args.set]
        if preset in sb3_twin.PRESETS:  # which is always scored by its greedy actions
            overrides.append("eval.greedy=true")
        ours.append(kept(preset_runs.train)(preset, overrides, args.episodes))
        if preset in sb3_twin.PRESETS and len(theirs) < args.twin_seeds:
            theirs.append(kept(sb3_twin.train)(preset, overrides, args.episodes))
            print(f"  {THEIRS}: {theirs[-1]}", flush=True)
    cells = [
        f"`{' '.join([preset, *args.set])}`",
        f"{max(ours[0].curve):,}",
        with_interval([x.best for x in ours]),
        ", ".join(seeds),
        listed([x.best for x in ours]),
        listed([x.last for x in ours]),
        f"{statistics.median(x.seconds for x in ours):.0f}",
        with_interval([x.best for x in theirs], usually=len(ours)) if theirs else "",
        f"{statistics.median(x.seconds for x in theirs):.0f}" if theirs else "",
        "; ".join(f"{key} {listed([x.metrics[key] for x in ours])}" for key in args.metric),
    ]
    return f"| {' | '.join(cells)} |", {OURS: ours, THEIRS: theirs}


def usual_seeds(done: Sequence[Outcome]) -> Iterator[int]:
    """Five if the first run takes under two minutes, three if under twenty, and otherwise one."""
    yield 0
    seconds = done[0].seconds
    yield from range(1, 5 if seconds < 120 else 3 if seconds < 1200 else 1)


def with_interval(scores: list[float], usually: int | None = None) -> str:
    """The mean, half the width of its 95% interval by Student's t, and any unusual seed count."""
    if len(scores) == 1:
        return f"{listed(scores)} (one seed)"
    half = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    count = "" if usually in (None, len(scores)) else f" ({len(scores)} seeds)"
    return f"{listed([statistics.mean(scores)])} ± {half:.{0 if half >= 10 else 1}f}{count}"


def listed(values: list[float]) -> str:
    return ", ".join(f"{x:.0f}" if abs(x) >= 100 else f"{x:.3g}" for x in values)


def rewrite(table: Path, row: str) -> None:
    """Put `row` in place of the one for the same preset, keeping the text above the table."""
    with FileLock(table.with_suffix(".lock")):
        text, _, old = table.read_text().partition(HEADER) if table.exists() else ("", "", "")
        rows = {line.split("`")[1]: line for line in [*old.splitlines(), row]}
        table.write_text(text + HEADER + "".join(f"{rows[name]}\n" for name in sorted(rows)))


def plot(presets: dict[str, Outcomes], file: Path) -> None:
    """For each preset and library, the mean and the range over seeds of the runs' evaluations."""
    columns = min(len(presets), 3)
    rows = -(-len(presets) // columns)
    figure = Figure(figsize=(3.6 * columns, 2.8 * rows), layout="constrained")
    for number, (preset, libraries) in enumerate(presets.items(), 1):
        axes = figure.add_subplot(rows, columns, number, title=preset)
        for library, runs in libraries.items():
            if runs:
                steps = list(runs[0].curve)
                scores = np.array(
                    [np.interp(steps, list(x.curve), list(x.curve.values())) for x in runs]
                )
                axes.plot(steps, scores.mean(0), label=library)
                axes.fill_between(steps, scores.min(0), scores.max(0), alpha=0.2)
        axes.set(xlabel="Environment steps", ylabel="Evaluation return")
        axes.ticklabel_format(axis="x", scilimits=(0, 4))
    figure.axes[0].legend()
    figure.savefig(file, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--seeds", help="such as 0,1,2; by default, as many as a run's time allows")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--metric", action="append", default=[], help="one of evaluate's metrics")
    parser.add_argument("--twin-seeds", type=int, default=5, help=f"the most to give {THEIRS}")
    parser.add_argument("--curves", type=Path, help="a picture of the learning curves")
    parser.add_argument("--keep", help="a folder of finished runs, which are not trained again")
    parser.add_argument("--table", type=Path, default=TABLE)
    args = parser.parse_args()
    outcomes = {}
    for preset in args.presets:
        row, outcomes[preset] = measure(preset, args)
        rewrite(args.table, row)
        print(row, flush=True)
    if args.curves:
        plot(outcomes, args.curves)


if __name__ == "__main__":
    main()
