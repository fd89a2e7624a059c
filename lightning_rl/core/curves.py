"""A short record of how a run went, which checkpoints keep and the diagnosis reads."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_rl.core.ranks import Ranks
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.team import REWARD, Team

_KEPT = re.compile(
    r"train/(return|length)|eval/return_(mean|std)|policy/(entropy|temperature|approx_kl)"
    r"|value/(explained_variance|probe|q_mean(_\d+)?)|schedule/epsilon"
)
_MOST_POINTS = 200  # of one curve
_MOST_PENDING = 2048  # extreme rewards that have not been read from the device


class Point(NamedTuple):
    """The mean step and value of some consecutive reports of a metric."""

    step: float
    value: float
    reports: int


class Curves:
    """The main metrics of a run, over all of its resumes. They are the same on every rank.

    MLflow has them too, but it may be off or out of reach. A long curve is thinned by averaging.

    Attributes:
        points: Each metric's points, by name.
        first_step: The step from which they were kept. It is above 0 only after a resume from a
            checkpoint that had none.
        reward_range: The lowest and highest reward up to the last report. It is empty if the
            algorithm's batches have no rewards.
    """

    def __init__(self, first_step: int = 0) -> None:
        self.points: dict[str, list[Point]] = {}
        self.first_step = first_step
        self.reward_range: list[float] = []
        self._pending: list[Tensor] = []

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        """Take in one report."""
        for name in filter(_KEPT.fullmatch, metrics):
            points = self.points.setdefault(name, [])
            points.append(Point(step, float(metrics[name]), 1))
            if len(points) > _MOST_POINTS:
                _merge_closest(points)

    def add_rewards(self, batch: object, team: Team | None) -> None:
        """Note the extreme rewards in this rank's batch, without waiting for the device."""
        reward = getattr(batch, "reward", None)
        if isinstance(reward, Tensor) and reward.is_floating_point() and reward.numel():
            self._pending += reward.aminmax()
        if team and isinstance(batch, Rollout):  # the mean over agents may always be zero
            each = team.status(batch.next_observation)[..., REWARD, :]
            self._pending += each.to(batch.reward.dtype).aminmax()
        if len(self._pending) > _MOST_PENDING:
            self._pending = [*torch.stack(self._pending).aminmax()]

    def gather_rewards(self, ranks: Ranks) -> None:
        """Bring `reward_range` up to date. Every rank must call this."""
        own = [float(x) for x in torch.stack(self._pending).aminmax()] if self._pending else []
        self._pending = []
        rewards = [*self.reward_range, *(x for each in ranks.gather(own) for x in each)]
        self.reward_range = [min(rewards), max(rewards)] if rewards else []

    def state_dict(self) -> dict[str, Any]:
        return {
            "first_step": self.first_step,
            "reward_range": list(self.reward_range),
            "points": {name: [list(x) for x in points] for name, points in self.points.items()},
        }

    @classmethod
    def from_state_dict(cls, saved: Mapping[str, Any]) -> "Curves":
        curves = cls(saved["first_step"])
        curves.reward_range = list(saved["reward_range"])
        curves.points = {name: [Point(*x) for x in rows] for name, rows in saved["points"].items()}
        return curves


def _merge_closest(points: list[Point]) -> None:
    """Average the two neighbours that stand for the fewest reports. The two ends stay as they are.

    The first point is the best record of the untrained policy, and the last of the trained one.
    """
    i = min(range(1, len(points) - 2), key=lambda i: points[i].reports + points[i + 1].reports)
    a, b = points[i : i + 2]
    share = b.reports / (a.reports + b.reports)
    step, value = a.step + share * (b.step - a.step), a.value + share * (b.value - a.value)
    points[i : i + 2] = [Point(step, value, a.reports + b.reports)]
