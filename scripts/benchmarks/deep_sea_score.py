"""bsuite's Deep Sea score for each DQN variant: the share of sizes 10, 12, ..., 50 that it solves.

python scripts/benchmarks/deep_sea_score.py bootstrapped phe

As in bsuite, a size is solved once under 80% of all episodes so far have missed the treasure,
within 10,000 episodes and within 2^size + 100, which dithering would need.
"""

import argparse

from deep_sea import Dive, run

SIZES = range(10, 51, 2)
MOST_EPISODES = 10_000
# The three that have no preset of their own run the table of dqn/deep_sea_50, without its ensemble.
_DITHERING = ["algorithm.adam_eps=2.4e-3", "algorithm.epsilon_steps=5000"]
VARIANTS = {
    "plain": ("dqn/deep_sea_50", _DITHERING),
    "double": ("dqn/deep_sea_50", _DITHERING),
    "noisy": ("dqn/deep_sea_50", _DITHERING),
    "bootstrapped": ("dqn/deep_sea_50", []),
    "phe": ("dqn/deep_sea_phe_30", []),
    "langevin": ("dqn/deep_sea_langevin_20", []),
}


def has_few_bad_episodes(dive: Dive) -> bool:
    return dive.episodes - dive.treasures < 0.8 * dive.episodes


def score(variant: str, seed: int, patience: int, overrides: list[str]) -> str:
    preset, own = VARIANTS[variant]
    own = [f"algorithm.variant={variant}", *own, *overrides]
    solved, missed = {}, []
    for size in SIZES:
        budget = min(MOST_EPISODES, 2**size + 99)
        dive = run(preset, size, seed, budget, own, has_few_bad_episodes)
        if dive.solved and dive.episodes <= budget:
            solved[size] = dive.episodes
        else:
            missed.append(size)
        if sum(each > max(solved, default=0) for each in missed) >= patience:
            break
    cells = [f"{len(solved) / len(SIZES):.2f}", *(solved.get(size, "-") for size in SIZES[::5])]
    cells += [", ".join(map(str, missed)) or "-", size]
    return f"| {variant} | {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", help=f"default: {', '.join(VARIANTS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--patience",
        type=int,
        default=len(SIZES),
        help="after this many unsolved sizes in a row, count the larger ones as unsolved too",
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    if unknown := set(args.variants) - VARIANTS.keys():
        parser.error(f"no variant is called {min(unknown)}; choose from {', '.join(VARIANTS)}")
    rows = [score(name, args.seed, args.patience, args.set) for name in args.variants or VARIANTS]
    sizes = " | ".join(f"Episodes at {size}" for size in SIZES[::5])
    print(f"| Variant | Score | {sizes} | Unsolved | Largest tried |", *rows, sep="\n")


if __name__ == "__main__":
    main()
