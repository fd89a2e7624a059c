"""Small tasks that ask a question about a set or a graph."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lightning_rl.schema import PositiveInt
from lightning_rl.schema.convert import convert


class _Questions(gym.Env):
    """An episode is one question, and the right answer earns 1."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._observation, self._answer = self._ask()
        return self._observation, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._observation, float(action == self._answer), True, False, {}

    def _ask(self) -> tuple[Any, int]:
        raise NotImplementedError


class NearestPoint(_Questions):
    """Shows up to `points` points in a square. Which quadrant holds the one nearest the centre?

    The answer is `2 * (x > 0) + (y > 0)`, or 4 if there are no points.
    """

    def __init__(self, points: int = 8) -> None:
        self._most = convert(PositiveInt, points, "env.kwargs.points")
        self.observation_space = spaces.Sequence(spaces.Box(-1, 1, (2,), np.float32), stack=True)
        self.action_space = spaces.Discrete(5)

    def _ask(self) -> tuple[np.ndarray, int]:
        count = self.np_random.integers(self._most + 1)
        points = self.np_random.uniform(-1, 1, (count, 2)).astype(np.float32)
        if not count:
            return points, 4
        x, y = points[np.square(points).sum(1).argmin()]
        return points, int(2 * (x > 0) + (y > 0))


class Reachable(_Questions):
    """Shows two directed paths of equal length, up to `hops`. Does the start lead to the goal?

    The start, labelled 1, is the first node of one path. The goal, labelled 2, is the last node of
    either. The nodes are shuffled, and labels and degrees are the same for both answers.
    """

    def __init__(self, hops: int = 3) -> None:
        self._most = convert(PositiveInt, hops, "env.kwargs.hops")
        self.observation_space = spaces.Graph(spaces.Discrete(3), spaces.Discrete(1))
        self.action_space = spaces.Discrete(2)

    def _ask(self) -> tuple[spaces.GraphInstance, int]:
        hops, answer = self.np_random.integers([1, 0], [self._most + 1, 2])
        paths = self.np_random.permutation(2 * (hops + 1)).reshape(2, -1)
        labels = np.zeros(paths.size, np.int64)
        labels[paths[1, 0]], labels[paths[answer, -1]] = 1, 2
        links = np.stack([paths[:, :-1].ravel(), paths[:, 1:].ravel()], 1)
        return spaces.GraphInstance(labels, np.zeros(len(links), np.int64), links), int(answer)
