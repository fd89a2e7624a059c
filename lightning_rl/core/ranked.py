"""What algorithms with ranked objectives share: a setting for each, and which agent is best."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.errors import SettingError
from lightning_rl.functional.lexicographic import lexicographic_floors


class Ranked(Algorithm):
    """The env pays a vector whose first entry ranks highest.

    A subclass's settings have `slack` and `relative_slack`.
    """

    takes_vector_rewards = True
    _evaluations: tuple[list[float], ...] = ()  # each objective's mean return, in all so far

    @property
    def objectives(self) -> int:
        return math.prod(self.interface.reward_shape)

    def for_each(self, name: str, count: int | None = None) -> list[float]:
        """A setting that is one number or a list, for the first `count` objectives or for all."""
        given, count = getattr(self.settings, name), self.objectives if count is None else count
        if not isinstance(given, list):
            return [given] * count
        if len(given) not in (count, self.objectives):
            raise SettingError(
                f"algorithm.{name}",
                f"algorithm.{name} lists {len(given)} values, and {self.interface.name} has "
                f"{self.objectives} objectives; give one for each, or one number for all",
            )
        return given[:count]

    def is_better(self, new: dict[str, float], best: dict[str, float]) -> bool:
        """Returns within an objective's slack count as equal, and the next objective decides.

        The slack is measured from the best of all evaluations, so small losses cannot add up.
        """
        both = self._mean_returns(new), self._mean_returns(best)
        slacks = self.for_each("slack"), self.for_each("relative_slack")
        seen = torch.tensor([*self._evaluations, *both], dtype=torch.float64)
        floors = [*lexicographic_floors(seen, *slacks)[:-1].tolist(), math.inf]
        ours, theirs = ([*map(min, returns, floors), *returns] for returns in both)
        return ours >= theirs

    def _mean_returns(self, metrics: Mapping[str, float]) -> list[float]:
        later = (metrics[f"eval/return_{i}"] for i in range(1, self.objectives))
        return [metrics["eval/return_mean"], *later]

    def report(self, metrics: dict[str, float]) -> None:
        if "eval/return_mean" in metrics:
            self._evaluations += (self._mean_returns(metrics),)
        super().report(metrics)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[SECTION]["evaluations"] = list(self._evaluations)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._evaluations = tuple(checkpoint[SECTION].get("evaluations", ()))
