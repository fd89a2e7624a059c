"""`algorithm.cost_limit`: the cost becomes a second objective, whose return has a fixed bound."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from lightning_rl.core.multipliers import Multipliers
from lightning_rl.core.ranking import Scores
from lightning_rl.data.episodes import Episode, Episodes
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from lightning_rl.errors import InputError, SettingError

_KEY = "algorithm.cost_limit"


class CostLimit(Multipliers):
    """PPO-Lagrangian (Ray, Achiam and Amodei, 2019), for the objectives reward and cost.

    Args:
        limit: The bound on the mean of an episode's summed cost.
    """

    needs_sampling = True

    def __init__(self, limit: float) -> None:
        super().__init__(objectives=2, initial=1.0, lr=0.2, window=20)
        self._limit = limit

    def observe(self, rollout: Rollout, progress: float) -> dict[str, Tensor]:
        count, totals = self.ended(rollout)
        cost_drop = -self._average(count, totals)
        excess = (self.recent - self._limit) / max(self._limit / 2, 1e-8)
        violation = excess.clamp(-1, 1) * (self.episodes > 0)
        is_cost = torch.arange(2, device=count.device) == 1
        self._adjust(violation, cost_drop, is_cost, ~is_cost)
        return {"schedule/cost_multiplier": self.weights[1] / self.weights[0]}

    def combine(self, advantage: Tensor) -> Tensor:
        """From advantages `[..., 2]` to `(A_reward - lambda * A_cost) / (1 + lambda)`."""
        reward, cost = (advantage * self.weights).unbind(-1)
        return reward - cost

    def violation(self, episodes: Sequence[Episode]) -> float:
        return self._above_limit(float(Episodes.of(episodes).reward[:, 1].mean()))

    def is_better(self, new: Scores, best: Scores, history: Sequence[Scores]) -> bool:
        """Within the limit, the higher return is better, and outside it the lower cost."""
        ours, theirs = (
            (-self._above_limit(x["eval/cost"]), x["eval/return_mean"]) for x in (new, best)
        )
        return ours >= theirs

    def _above_limit(self, cost: float) -> float:
        return max(cost - self._limit, 0.0)


def with_cost(env: EnvConfig, limit: float | None) -> EnvConfig:
    """The `env` section, with `info["cost"]` as a second objective if there is a limit."""
    if limit is None or env.reward[1:] == ["cost"]:
        return env
    if len(env.reward) > 1:
        raise SettingError(_KEY, f"{_KEY} is for one reward, and env.reward lists several")
    return replace(env, reward=[*(env.reward or ["reward"]), "cost"])


def name_cost(statistics: Mapping[str, float], limit: float | None) -> dict[str, float]:
    """Under a limit, call the second objective's return `cost`, and add its `cost_excess`."""
    named = dict(statistics)
    if limit is not None and "return_1" in named:
        del named["return_0"]
        cost = named.pop("return_1")
        named |= {"cost": cost, "cost_excess": cost - limit}
    return named


@contextmanager
def explaining_missing_cost(env: EnvConfig, limit: float | None) -> Iterator[None]:
    """Wrap the inspection of what `with_cost` gave, and say so if the cost is why it fails."""
    try:
        yield
    except InputError as error:
        if limit is None or getattr(error, "key", "").startswith("eval"):
            raise
        reward = [] if env.reward[0] == "reward" else env.reward[:1]
        plain = inspect_env(replace(env, reward=reward))  # which raises any other cause
        if plain.team or plain.reward_shape:
            problem = f"is for one agent with one reward, unlike {plain.name}"
        elif "'cost'" in str(error):
            problem = f'needs info["cost"] at every step: {error}'
        else:
            raise
        raise SettingError(_KEY, f"{_KEY} {problem}") from None
