"""Ranked objectives: a setting's value for each of them, and which of two agents is better."""

import math
from collections.abc import Mapping, Sequence

import torch

from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import SettingError
from lightning_rl.functional.lexicographic import lexicographic_floors

Scores = Mapping[str, float]


class RankedObjectives:
    """The entries of an env's vector reward, of which the first ranks highest.

    Args:
        interface: The env's.
        settings: The algorithm's, with `slack` and `relative_slack`.
    """

    def __init__(self, interface: EnvInterface, settings: object) -> None:
        self.count = math.prod(interface.reward_shape)
        self._env_name, self._settings = interface.name, settings
        self.slack = self.values_of("slack")
        self.relative_slack = self.values_of("relative_slack")

    def values_of(self, name: str, count: int | None = None) -> list[float]:
        """A setting that is one number or a list, for the first `count` objectives or for all."""
        given, count = getattr(self._settings, name), self.count if count is None else count
        if not isinstance(given, list):
            return [given] * count
        if len(given) not in (count, self.count):
            raise SettingError(
                f"algorithm.{name}",
                f"algorithm.{name} lists {len(given)} values, and {self._env_name} has "
                f"{self.count} objectives; give one for each, or one number for all",
            )
        return given[:count]

    def is_better(self, new: Scores, best: Scores, history: Sequence[Scores]) -> bool:
        """Returns within an objective's slack count as equal, and the next objective decides.

        The slack is measured from the best of all evaluations, so small losses cannot add up.
        """
        returns = [self._mean_returns(scores) for scores in (*history, new, best)]
        seen = torch.tensor(returns, dtype=torch.float64)
        floors = lexicographic_floors(seen, self.slack, self.relative_slack)[:-1].tolist()
        ours, theirs = ([*map(min, x, [*floors, math.inf]), *x] for x in returns[-2:])
        return ours >= theirs

    def _mean_returns(self, scores: Scores) -> list[float]:
        later = (scores[f"eval/return_{i}"] for i in range(1, self.count))
        return [scores["eval/return_mean"], *later]
