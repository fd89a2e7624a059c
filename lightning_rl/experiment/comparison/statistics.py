"""Estimates with bootstrap intervals. Scores come as one array of runs for each task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
RESAMPLES = 5000

# Takes one `[..., runs]` array a task, and reduces the last axis of them all.
Statistic = Callable[..., np.ndarray]


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. None is "never", or a bound that one run cannot give."""

    value: float | None
    low: float | None
    high: float | None


def mean(*tasks: np.ndarray) -> np.ndarray:
    """The mean of the tasks' means."""
    return np.mean([scores.mean(axis=-1) for scores in tasks], axis=0)


def median(*tasks: np.ndarray) -> np.ndarray:
    """The median run of a single task; over several, the median of the tasks' means."""
    if len(tasks) == 1:
        return np.median(tasks[0], axis=-1)
    return np.median([scores.mean(axis=-1) for scores in tasks], axis=0)


def interquartile_mean(*tasks: np.ndarray) -> np.ndarray:
    """The mean of all runs but the lowest and the highest quarter (rounded down)."""
    return stats.trim_mean(np.concatenate(tasks, axis=-1), 0.25, axis=-1)


def improvement(*samples: np.ndarray) -> np.ndarray:
    """The chance that a run of X outscores a run of Y, a tie counting half, averaged over tasks.

    The arguments alternate: X on the first task, Y on the first task, X on the second...
    """
    pairs = zip(samples[::2], samples[1::2], strict=True)
    signs = [np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1)) for x, y in pairs]
    return (np.mean(signs, axis=0) + 1) / 2


def expanded_tail(sizes: Sequence[int]) -> float:
    """The share of resamples to cut from each end, for strata of these sizes.

    Cutting 2.5% gives intervals that are far too narrow for a handful of seeds. This is the
    expanded percentile interval (Hesterberg, The American Statistician, 2015), which widens them
    by as much as Student's t would.
    """
    runs, degrees_of_freedom = sum(sizes), sum(sizes) - len(sizes)
    t = stats.t.ppf((1 - CONFIDENCE) / 2, degrees_of_freedom)
    return float(stats.norm.cdf(np.sqrt(runs / degrees_of_freedom) * t))


def interval(
    statistic: Statistic, samples: Sequence[np.ndarray], resamples: int = RESAMPLES
) -> tuple[np.ndarray, np.ndarray]:
    """Bounds from resampling each sample's last axis on its own: the stratified bootstrap."""
    distribution = stats.bootstrap(
        samples,
        lambda *resampled, axis: statistic(*resampled),
        n_resamples=resamples,
        batch=500,
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    ).bootstrap_distribution
    tail = expanded_tail([sample.shape[-1] for sample in samples])
    # Picking resamples rather than interpolating between them keeps infinite values meaningful.
    low = np.quantile(distribution, tail, axis=-1, method="lower")
    return low, np.quantile(distribution, 1 - tail, axis=-1, method="higher")


def estimate(statistic: Statistic, *samples: np.ndarray) -> Estimate:
    """The statistic of these samples, with an interval if each has at least two runs."""
    samples = tuple(np.sort(sample) for sample in samples)  # the order of runs must not matter
    bounds: tuple[np.ndarray | float, ...] = (np.nan, np.nan)
    if min(map(len, samples)) > 1:
        with np.errstate(invalid="ignore"):
            bounds = interval(statistic, samples)
    return Estimate(*(float(x) if np.isfinite(x) else None for x in (statistic(*samples), *bounds)))


def p_value(x: np.ndarray, y: np.ndarray) -> float:
    """Two-sided Mann-Whitney test. Unlike the interval, it is informative if every x wins."""
    p = stats.mannwhitneyu(x, y).pvalue
    return float(p) if np.isfinite(p) else 1.0
