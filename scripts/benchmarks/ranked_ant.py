"""Train Ant presets, and tabulate and plot how each best checkpoint walks in fresh episodes.

python scripts/benchmarks/ranked_ant.py lexicographic_dqn/ant --plot docs/images/ant_paths.png

Runs are kept in --folder and used again, so several commands can share the training.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import lightning_rl
from lightning_rl.data.episodes import evaluation_statistics
from lightning_rl.experiment.evaluating import fresh_seed, playing
from lightning_rl.experiment.saved import open_saved
from lightning_rl.training.paths import Walk, draw_walks, record_walks

HEADER = """\
| Preset | Seed | Score | Final x (m) | From the origin (m) | Falls | Length | Control cost a step |
|---|--:|--:|--:|--:|--:|--:|--:|"""


def train(preset: str, seed: int, folder: Path) -> Path:
    """The best checkpoint of a run, which goes on from wherever it stopped before."""
    folder = folder.resolve() / preset / str(seed)
    if (folder / "last.ckpt").exists():
        lightning_rl.fit(resume=folder / "last.ckpt")
    else:
        overrides = [f"seed={seed}", f"checkpoint.dir={folder}", "tracking.experiment=ranked_ant"]
        lightning_rl.fit(preset, [*overrides, "threads=1"])
    return folder / "best.ckpt"


def measure(preset: str, seed: int, checkpoint: Path, episodes: int) -> list[Walk]:
    """Print one row of the table, from the episodes that `evaluate` plays."""
    with playing(open_saved(checkpoint), []) as (policy, config):
        played, walks = record_walks(policy, config.env, config.eval, fresh_seed(config), episodes)
    means = evaluation_statistics(played)
    length = means["length_mean"]
    print(
        f"| `{preset}` | {seed} | {means['return_mean']:.0f} | {means['x_position']:.1f} "
        f"| {means['distance_from_origin']:.1f} "
        f"| {sum(walk.terminated for walk in walks)} of {episodes} | {length:.0f} "
        f"| {abs(means['reward_ctrl']) / length:.3f} |",
        flush=True,
    )
    return walks


def plot(walks: dict[str, list[Walk]], file: Path) -> None:
    """A panel for each preset, all to one scale."""
    columns = min(len(walks), 4)
    rows = -(-len(walks) // columns)
    figure = Figure(figsize=(3.2 * columns, 3.2 * rows), layout="constrained")
    reach = 1.05 * max(abs(walk.points).max() for own in walks.values() for walk in own)
    for number, (preset, own) in enumerate(walks.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        draw_walks(axes, own, preset.replace("/", "/\n"))
        axes.set(adjustable="box", xlim=(-reach, reach), ylim=(-reach, reach))
    figure.savefig(file, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--seeds", default="0", help="the first is plotted")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--folder", type=Path, default=Path("lightning_logs/ranked_ant"))
    args = parser.parse_args()
    print(HEADER)
    plotted: dict[str, list[Walk]] = {}
    for seed in map(int, args.seeds.split(",")):
        for preset in args.presets:
            checkpoint = train(preset, seed, args.folder)
            plotted.setdefault(preset, measure(preset, seed, checkpoint, args.episodes))
    if args.plot:
        plot(plotted, args.plot)


if __name__ == "__main__":
    main()
