"""Train dqn/mario_phe with each variant for the same steps, and score its last checkpoint.

python scripts/benchmarks/mario_exploration.py double phe
"""

import argparse
import tempfile
import time

import pytorch_lightning as pl
from deep_sea import QUIET

import lightning_rl
from lightning_rl.data.episodes import Episodes


class KeepEpisodes(pl.Callback):
    def __init__(self) -> None:
        self.parts: list[Episodes] = []

    def on_train_start(self, trainer, algorithm) -> None:
        algorithm.episode_listeners.append(lambda step, stage, ended: self.parts.append(ended))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    print(
        "| Variant | Training episodes | Flags | Furthest x | Mean x of the last 100 "
        "| Greedy x | Greedy flag | CPU minutes |"
    )
    for variant in args.variants:
        kept, start = KeepEpisodes(), time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            own = [f"algorithm.variant={variant}", f"checkpoint.dir={folder}"]
            run = lightning_rl.fit("dqn/mario_phe", [*QUIET, *own, *args.set], callbacks=[kept])
            minutes = (time.process_time() - start) / 60
            greedy = lightning_rl.evaluate(run.last_checkpoint, episodes=1).metrics
        played = Episodes.join(kept.parts).metrics
        x = played["x_position"]
        print(
            f"| {variant} | {len(x)} | {played['flag'].sum():.0f} | {x.max():.0f} "
            f"| {x[-100:].mean():.0f} | {greedy['x_position']:.0f} | {greedy['flag']:.0f} "
            f"| {minutes:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
