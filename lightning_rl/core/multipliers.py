"""Bounds on episode returns, and the Lagrange multipliers that hold PPO to them."""

import math

import torch
from torch import Tensor

from lightning_rl.core.capture import Captures
from lightning_rl.core.local_state import LocalState
from lightning_rl.core.on_policy.objective import Objective
from lightning_rl.core.rewards import DiscountedReturns
from lightning_rl.data.collector import Collector
from lightning_rl.data.rollout import Rollout

_LEAST_MULTIPLIER, _GREATEST_MULTIPLIER = 0.03, 100.0


class Multipliers(Objective):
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

    def start(self, collector: Collector, local: LocalState, captures: Captures) -> None:
        shape = collector.envs.num_envs, len(self.recent)
        earned = DiscountedReturns(1.0, shape, self.recent.device)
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
