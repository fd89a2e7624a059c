"""Train a spiking CartPole agent and its dense twins without noise, then score them with it.

python scripts/benchmarks/spiking_noise.py --out docs/images/spiking-noise.png
"""

import argparse
from pathlib import Path

import numpy as np

import lightning_rl
from lightning_rl.experiment.plots import plot_noise

NOISE = [0, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3]
DENSE = ["network.kind=mlp", "network.dense_critic=true"]
NETWORKS = {
    "Spiking, leaky readout": [],
    "Dense, leaky readout": DENSE,
    "Dense": [*DENSE, "network.readout=linear"],
}


def returns(overrides: list[str], seed: str, episodes: int) -> list[float]:
    settings = [f"seed={seed}", "threads=1", "tracking.enabled=false", *overrides]
    run = lightning_rl.fit("ppo/cartpole_spiking", settings)
    at_once = [f"eval.num_envs={episodes}"]
    score = lightning_rl.evaluate(run.best_checkpoint, at_once, episodes=episodes, noise=NOISE)
    means = [row["return_mean"] for row in score.noise_sweep]
    print(f"seed {seed} {overrides}: {np.round(means).tolist()}", flush=True)
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("spiking_noise.png"))
    args = parser.parse_args()
    curves = {}
    for name, overrides in NETWORKS.items():
        runs = np.array([returns(overrides, x, args.episodes) for x in args.seeds.split(",")])
        curves[name] = np.stack([runs.mean(0), runs.min(0), runs.max(0)])
    plot_noise(NOISE, curves, "worst to best seed", args.out)
    print(f"| Noise | {' | '.join(curves)} |\n|--:|{'--:|' * len(curves)}")
    for index, level in enumerate(NOISE):
        cells = ["{:.0f} ({:.0f} to {:.0f})".format(*x[:, index]) for x in curves.values()]
        print(f"| {level} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
