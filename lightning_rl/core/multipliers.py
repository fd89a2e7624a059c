"""Lagrange multipliers, which weigh objectives so that some episode returns stay within bounds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lightning_rl.core.local_state import LocalState
from lightning_rl.core.rewards import DiscountedReturns
from lightning_rl.data.episodes import Episode, mean_metrics
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from lightning_rl.errors import SettingError, prefix_errors
from lightning_rl.nn.precision import FullPrecisionModule

_LEAST_MULTIPLIER, _GREATEST_MULTIPLIER = 0.03, 100.0


class Multipliers(FullPrecisionModule):
    """A weight for each objective, from a moving average of the episodes' returns.

    Args:
        objectives: Their number.
        initial: Where each multiplier starts.
        lr: The step of a multiplier's logarithm at the largest violation.
        window: The episodes in the moving average.
    """

    weights: Tensor  # they add up to one
    log_multiplier: Tensor
    episodes: Tensor
    recent: Tensor  # the moving average of each objective's return

    def __init__(self, objectives: int, initial: float, lr: float, window: int) -> None:
        super().__init__()
        self._lr, self._window = lr, window
        self.register_buffer("weights", torch.eye(objectives)[0].clone())
        self.register_buffer("log_multiplier", torch.full([objectives], math.log(initial)))
        self.register_buffer("episodes", torch.zeros(1))
        self.register_buffer("recent", torch.zeros(objectives))

    def start(self, local: LocalState, num_envs: int) -> None:
        """Begin to follow the episodes of this rank's envs."""
        earned = DiscountedReturns(1.0, (num_envs, len(self.recent)), self.recent.device)
        self._earned, self._ranks = local.keep("earned", earned), local.ranks

    def ended(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Count the episodes that end in all ranks' rollouts, `[1]`, and sum their returns."""
        returns = self._earned.advance(rollout, rollout.reward.float())
        done = rollout.done.unsqueeze(-1)
        sums = self._ranks.sum(torch.cat([done, returns * done], -1).sum((0, 1)))
        return sums[:1], sums[1:]

    def _average(self, count: Tensor, totals: Tensor) -> Tensor:
        """Add episodes to `recent`, and return how much it rose: NaN if there are none."""
        self.episodes += count
        span = self.episodes.clamp(1, self._window).maximum(count)
        rise = (totals - count * self.recent) / span
        self.recent += rise
        return rise.where(count > 0, torch.nan)

    def _adjust(
        self, violation: Tensor, gain: Tensor, is_constrained: Tensor, is_maximized: Tensor
    ) -> None:
        """Set the weights. All arguments are `[objective]`.

        Args:
            violation: From -1 to 1, and positive where a return is outside its bound.
            gain: How much each return has just improved. NaN if no episode has ended.
            is_constrained: True for the objectives that have a bound.
            is_maximized: True for the one that is maximised.
        """
        is_not_approaching = violation * gain <= 0  # if the return is on its way to the bound, wait
        self.log_multiplier += self._lr * violation * (is_constrained & is_not_approaching)
        self.log_multiplier.clamp_(math.log(_LEAST_MULTIPLIER), math.log(_GREATEST_MULTIPLIER))
        # The violation itself damps a multiplier that would swing for ever (Stooke et al., 2020).
        weights = (self.log_multiplier + violation).exp() * is_constrained + is_maximized
        self.weights.copy_(weights / weights.sum())


class CostLimit(Multipliers):
    """PPO-Lagrangian (Ray, Achiam and Amodei, 2019), for the objectives reward and cost.

    Args:
        limit: The bound on the mean of an episode's summed cost.
    """

    def __init__(self, limit: float) -> None:
        super().__init__(objectives=2, initial=1.0, lr=0.2, window=20)
        self._limit = limit

    def update(self, rollout: Rollout) -> Tensor:
        """Take in the episodes that end in a new rollout, and return the multiplier `lambda`."""
        count, totals = self.ended(rollout)
        cost_drop = -self._average(count, totals)
        excess = (self.recent - self._limit) / max(self._limit / 2, 1e-8)
        violation = excess.clamp(-1, 1) * (self.episodes > 0)
        is_cost = torch.arange(2, device=count.device) == 1
        self._adjust(violation, cost_drop, is_cost, ~is_cost)
        return self.weights[1] / self.weights[0]

    def combine(self, advantage: Tensor) -> Tensor:
        """From advantages `[..., 2]` to `(A_reward - lambda * A_cost) / (1 + lambda)`."""
        reward, cost = (advantage * self.weights).unbind(-1)
        return reward - cost

    def violation(self, episodes: Sequence[Episode]) -> float:
        """How far their mean cost is above the limit, or zero."""
        return self._excess(mean_metrics(episodes)["return_1"])

    def is_better(self, new: Mapping[str, float], best: Mapping[str, float]) -> bool:
        """Within the limit, the higher return is better, and outside it the lower cost."""
        ours, theirs = (
            (-self._excess(x["eval/return_1"]), x["eval/return_mean"]) for x in (new, best)
        )
        return ours >= theirs

    def _excess(self, cost: float) -> float:
        return max(cost - self._limit, 0.0)


def with_cost(env: EnvConfig) -> EnvConfig:
    """The `env` section with `info["cost"]` as a second objective, or a `SettingError`."""
    key = "algorithm.cost_limit"
    if env.reward[1:] == ["cost"]:
        return env
    interface = inspect_env(env)
    if interface.team or interface.reward_shape:
        raise SettingError(key, f"{key} is for one agent with one reward, unlike {interface.name}")
    env = replace(env, reward=[*(env.reward or ["reward"]), "cost"])
    with prefix_errors(f'{key} needs info["cost"] at every step'):
        inspect_env(env)
    return env
