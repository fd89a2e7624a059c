"""Train Ant presets, and tabulate and plot how each best checkpoint walks in fresh episodes.

python scripts/benchmarks/ranked_ant.py lexicographic_dqn/ant --plot docs/images/ant_paths.png
"""

import argparse
import time
from pathlib import Path

from matplotlib.figure import Figure

import lightning_rl
from lightning_rl.data.episodes import evaluation_statistics
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.experiment.evaluating import open_policy
from lightning_rl.training.paths import Walk, draw_walks, record_walks

HEADER = """\
| Preset | Seed | Final x (m) | Falls | Length | Control cost a step | CPU s |
|---|--:|--:|--:|--:|--:|--:|"""


def measure(preset: str, seed: int, episodes: int) -> list[Walk]:
    """Print one row of the table, from the episodes that `evaluate` plays."""
    start = time.process_time()
    run = lightning_rl.fit(preset, [f"seed={seed}", "tracking.experiment=ranked_ant"])
    seconds = time.process_time() - start
    policy, config = open_policy(run.best_checkpoint, [])
    fresh = derive_seed(seed, "fresh episodes")
    played, walks = record_walks(policy, config.env, config.eval, fresh, episodes)
    means = evaluation_statistics(played)
    length = means["length_mean"]
    print(
        f"| `{preset}` | {seed} | {means['x_position']:.1f} "
        f"| {sum(walk.terminated for walk in walks)} of {episodes} | {length:.0f} "
        f"| {abs(means['reward_ctrl']) / length:.3f} | {seconds:.0f} |",
        flush=True,
    )
    return walks


def plot(walks: dict[str, list[Walk]], file: Path) -> None:
    figure = Figure(figsize=(7, 2.3 * len(walks)), layout="constrained")
    panels = figure.subplots(len(walks), squeeze=False, sharex=True)[:, 0]
    for axes, (preset, own) in zip(panels, walks.items(), strict=True):
        draw_walks(axes, own, preset)
    figure.savefig(file, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--seeds", default="0", help="the first is plotted")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    print(HEADER)
    plotted: dict[str, list[Walk]] = {}
    for seed in map(int, args.seeds.split(",")):
        for preset in args.presets:
            plotted.setdefault(preset, measure(preset, seed, args.episodes))
    if args.plot:
        plot(plotted, args.plot)


if __name__ == "__main__":
    main()
