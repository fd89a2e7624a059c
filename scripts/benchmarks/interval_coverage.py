"""How often do `compare`'s 95% intervals hold the true value?

Usage: python scripts/benchmarks/interval_coverage.py [--trials 1000]

Scores are drawn from known distributions. The true values come from two million draws.
"""

import argparse

import numpy as np
from scipy import stats

from lightning_rl.experiment.comparison import statistics

DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(sigma=0.75, size=n),
    "1 in 5 fails": lambda rng, n: (rng.random(n) > 0.2) + rng.normal(scale=0.05, size=n),
}
DESIGNS = [(3, 1), (5, 1), (10, 1), (20, 1), (5, 3)]  # seeds, tasks
STATISTICS = [statistics.interquartile_mean, statistics.mean, statistics.median]


def coverage(draw, seeds, tasks, trials, rng):
    """The share of trials covered, for each of STATISTICS and the probability of improvement."""
    population, other = draw(rng, 2_000_000), draw(rng, 2_000_000)
    spread = population.std()
    offsets = spread * np.arange(tasks) / 2  # tasks differ in difficulty
    lead = spread / 4
    truths = [statistic(*(population + offset for offset in offsets)) for statistic in STATISTICS]
    truths.append((population + lead > other).mean())
    hits = np.zeros(len(truths))
    for _ in range(trials):
        ours = [draw(rng, seeds) + offset for offset in offsets]
        theirs = [draw(rng, seeds) + offset - lead for offset in offsets]
        found = [statistics.estimate(statistic, *ours) for statistic in STATISTICS]
        paired = [sample for both in zip(ours, theirs, strict=True) for sample in both]
        found.append(statistics.estimate(statistics.improvement, *paired))
        hits += [x.low <= truth <= x.high for x, truth in zip(found, truths, strict=True)]
    return hits / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--plain", action="store_true", help="use the plain percentile interval")
    args = parser.parse_args()
    if args.plain:
        statistics.expanded_tail = lambda sizes: (1 - statistics.CONFIDENCE) / 2
    print(f"Standard error near 90%: {stats.binom.std(args.trials, 0.9) / args.trials:.1%}\n")
    print("| Scores | Seeds | Tasks | IQM | Mean | Median | Beats |\n|---|---|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    for name, draw in DISTRIBUTIONS.items():
        for seeds, tasks in DESIGNS:
            shares = " | ".join(f"{x:.0%}" for x in coverage(draw, seeds, tasks, args.trials, rng))
            print(f"| {name} | {seeds} | {tasks} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
