"""Steps a second on several ranks, as a multiple of one rank's, with one thread for each.

python scripts/benchmarks/scaling.py ppo/ant ppo/cartpole [--devices 2] [--steps 60_000]
"""

import argparse
import os
import statistics
import tempfile

import lightning_rl


def speed(preset: str, devices: int, args: argparse.Namespace) -> float:
    overrides = [f"total_steps={args.steps}", f"trainer.devices={devices}", "threads=1"]
    overrides += ["eval.episodes=0", "trainer.enable_progress_bar=false", *args.set]
    run = lightning_rl.fit(preset, overrides)
    return run.env_steps / run.train_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--devices", type=int, default=2)
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    print(f"| Preset | Steps/s, 1 rank | {args.devices} ranks | Ratio (each pair) |")
    print("|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for preset in args.presets:
            pairs = [[speed(preset, n, args) for n in (1, args.devices)] for _ in range(args.pairs)]
            one, many = map(statistics.median, zip(*pairs, strict=True))
            ratios = [b / a for a, b in pairs]
            ratio = f"**{statistics.median(ratios):.2f}** ({', '.join(f'{x:.2f}' for x in ratios)})"
            print(f"| `{preset}` | {one:,.0f} | {many:,.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
