"""Bounds on episode returns, and the Lagrange multipliers that hold PPO to them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_rl.core.local_state import LocalState
from lightning_rl.core.objectives import Scores
from lightning_rl.core.rewards import DiscountedReturns
from lightning_rl.data.episodes import Episode
from lightning_rl.data.rollout import Rollout
from lightning_rl.nn.precision import FullPrecisionModule

_LEAST_MULTIPLIER, _GREATEST_MULTIPLIER = 0.03, 100.0


class Constraints(FullPrecisionModule):
    """The constraints under which PPO maximises a return. This base class has none.

    Attributes:
        needs_sampling: Whether greedy actions may violate what the sampled ones satisfy.
    """

    needs_sampling = False

    def start(self, local: LocalState, num_envs: int) -> None:
        """Begin to follow the episodes of this rank's envs."""

    def observe(self, rollout: Rollout, progress: float) -> dict[str, Tensor]:
        """Take in a new rollout before it is learned from, and return metrics to log."""
        return {}

    def combine(self, advantage: Tensor) -> Tensor:
        """From a minibatch's standardised advantages to those that `PPO.loss` gets."""
        return advantage

    def violation(self, episodes: Sequence[Episode]) -> float:
        """How far these episodes are beyond a fixed bound, or zero."""
        return 0.0

    def is_better(self, new: Scores, best: Scores, history: Sequence[Scores]) -> bool:
        """Whether the `new` evaluation replaces the `best`, among all those of `history`."""
        return new["eval/return_mean"] >= best["eval/return_mean"]


class Multipliers(Constraints):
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
