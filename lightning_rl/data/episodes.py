"""Finished episodes and their statistics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Episode:
    """`env` is a global index, and `reward` the sum of raw rewards, one for each objective."""

    env: int
    reward: tuple[float, ...]
    length: int
    metrics: dict[str, float]

    @property
    def total(self) -> float:
        """The return; of the first objective, where there are several."""
        return self.reward[0]


def mean_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean of each metric the env reported, and of each of several objectives' returns."""
    values = defaultdict(list)
    for episode in episodes:
        for name, value in episode.metrics.items():
            values[name].append(value)
        if len(episode.reward) > 1:
            for objective, value in enumerate(episode.reward):
                values[f"return_{objective}"].append(value)
    return {name: float(np.mean(samples)) for name, samples in values.items()}


def training_statistics(episodes: Sequence[Episode]) -> dict[str, float]:
    """Mean `return`, `length` and metrics; nothing if no episode has ended."""
    if not episodes:
        return {}
    return {
        **mean_metrics(episodes),
        "return": float(np.mean([episode.total for episode in episodes])),
        "length": float(np.mean([episode.length for episode in episodes])),
    }


def evaluation_statistics(episodes: Sequence[Episode]) -> dict[str, float]:
    returns = np.array([episode.total for episode in episodes])
    return {
        **mean_metrics(episodes),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "length_mean": float(np.mean([episode.length for episode in episodes])),
    }
