"""Finished episodes and their statistics."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_rl.envs.arrays import Array, namespace, select, to_numpy
from lightning_rl.envs.batched import Step

_STEPS_READ_AT_ONCE = 2**17


@dataclass(frozen=True)
class Episode:
    """One finished episode.

    Attributes:
        env: The index of its env, among those of all ranks.
        reward: The sum of its unscaled rewards, for each objective.
        length: Its number of steps.
        metrics: The numbers that the env reported at its end.
    """

    env: int
    reward: tuple[float, ...]
    length: int
    metrics: dict[str, float]

    @property
    def total(self) -> float:
        """The return; of the first objective, where there are several."""
        return self.reward[0]


@dataclass(frozen=True, eq=False)
class Episodes(Sequence[Episode]):
    """Episodes as columns, since thousands of envs end too many to make an object of each."""

    env: np.ndarray
    reward: np.ndarray  # [episode, objective]
    length: np.ndarray
    metrics: dict[str, np.ndarray]  # NaN for the episodes that did not report it

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Episodes":
        """Arrange any sequence of episodes as columns."""
        if isinstance(episodes, Episodes):
            return episodes
        names = dict.fromkeys(name for episode in episodes for name in episode.metrics)
        return cls(
            np.array([episode.env for episode in episodes], np.int64),
            np.array([episode.reward for episode in episodes], np.float64),
            np.array([episode.length for episode in episodes], np.int64),
            {x: np.array([one.metrics.get(x, np.nan) for one in episodes], float) for x in names},
        )

    @classmethod
    def join(cls, sequences: Iterable[Sequence[Episode]]) -> "Episodes":
        """Concatenate several sequences of episodes."""
        parts = [cls.of(episodes) for episodes in sequences if len(episodes)]
        if len(parts) < 2:
            return parts[0] if parts else cls.of([])
        return cls(
            np.concatenate([part.env for part in parts]),
            np.concatenate([part.reward for part in parts]),
            np.concatenate([part.length for part in parts]),
            _join_metrics([(part.metrics, part.length) for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.env)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        metrics = {name: float(column[index]) for name, column in self.metrics.items()}
        return Episode(
            int(self.env[index]),
            tuple(self.reward[index].tolist()),
            int(self.length[index]),
            {name: value for name, value in metrics.items() if not math.isnan(value)},
        )


def _join_metrics(parts: list[tuple[dict[str, Array], Array]]) -> dict[str, Array]:
    """Each part is its metrics and any column of its length. What one lacks becomes NaN."""
    names = dict.fromkeys(name for metrics, _ in parts for name in metrics)
    xp = namespace(parts[0][1])

    def column(name: str, metrics: dict[str, Array], other: Array) -> Array:
        return metrics[name] if name in metrics else xp.full_like(other, math.nan, dtype=xp.float64)

    return {name: xp.concat([column(name, *part) for part in parts]) for name in names}


class EpisodeTracker:
    """The return and length of each env's episode so far, kept where the env's arrays are.

    Counting a step reads nothing from the device. The steps on which episodes may have ended are
    set aside, and `read` picks those episodes out of many at once.
    """

    def __init__(self, indices: Sequence[int]) -> None:
        self._indices = np.asarray(indices)
        self._unread: list[tuple[Array, Array, Array, dict[str, Array]]] = []
        self._ended: list[Episodes] = []

    def start(self, lengths: Array, returns: Array) -> None:
        """Start from these `[env]` totals. A scalar `returns` takes the first reward's shape."""
        self.lengths, self.returns = lengths, returns

    def count(self, step: Step) -> None:
        """Add one step of every env."""
        self.lengths = self.lengths + (1 if step.valid is None else step.valid)
        self.returns = self.returns + step.reward
        if step.done is not None:
            self.end(step.done, step.metrics)

    def end(self, done: Array, metrics: dict[str, Array]) -> None:
        """End the episodes of the envs that are `done`."""
        self._unread.append((done, self.returns, self.lengths, metrics))
        self.returns, self.lengths = select(done, 0, self.returns), select(done, 0, self.lengths)

    @property
    def unread_steps(self) -> int:
        return len(self._unread) * len(self._indices)

    def read(self) -> None:
        """Copy the episodes that have ended to the host."""
        rows = math.ceil(_STEPS_READ_AT_ONCE / len(self._indices))
        while self._unread:
            self._read(self._unread[:rows])
            del self._unread[:rows]

    def _read(self, steps: list[tuple[Array, Array, Array, dict[str, Array]]]) -> None:
        done, returns, lengths, metrics = zip(*steps, strict=True)
        xp = namespace(done[0])
        (ends,) = xp.where(xp.concat(done))
        columns = _join_metrics(list(zip(metrics, lengths, strict=True)))
        if len(ends):
            episodes = Episodes(
                self._indices[to_numpy(ends) % len(self._indices)],
                to_numpy(xp.concat(returns)[ends]).reshape(len(ends), -1),
                to_numpy(xp.concat(lengths)[ends]),
                {name: to_numpy(column[ends]) for name, column in columns.items()},
            )
            self._ended.append(episodes)

    def take(self) -> Episodes:
        """The episodes that have ended since the last call."""
        self.read()
        ended, self._ended = self._ended, []
        return Episodes.join(ended)


def mean_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean of each metric the env reported, and of each of several objectives' returns."""
    table = Episodes.of(episodes)
    columns = {name: column[~np.isnan(column)] for name, column in table.metrics.items()}
    if len(table) and table.reward.shape[1] > 1:
        columns |= {f"return_{i}": column for i, column in enumerate(table.reward.T)}
    return {name: float(column.mean()) for name, column in columns.items() if len(column)}


def training_statistics(episodes: Sequence[Episode]) -> dict[str, float]:
    """Mean `return`, `length` and metrics; nothing if no episode has ended."""
    if not episodes:
        return {}
    table = Episodes.of(episodes)
    return {
        **mean_metrics(table),
        "return": float(table.reward[:, 0].mean()),
        "length": float(table.length.mean()),
    }


def evaluation_statistics(episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean, deviation and extremes of the returns, and the mean length and metrics."""
    table = Episodes.of(episodes)
    returns = table.reward[:, 0]
    return {
        **mean_metrics(table),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "length_mean": float(table.length.mean()),
    }
