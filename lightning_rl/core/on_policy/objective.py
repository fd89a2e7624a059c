"""What PPO maximises: a return, alone or under constraints, or a score against opponents."""

from collections.abc import Sequence

from torch import Tensor

from lightning_rl.core.capture import Captures
from lightning_rl.core.local_state import LocalState
from lightning_rl.core.ranking import Scores
from lightning_rl.data.collector import Collector
from lightning_rl.data.episodes import Episode
from lightning_rl.data.rollout import Rollout
from lightning_rl.nn.precision import FullPrecisionModule


class Objective(FullPrecisionModule):
    """The part of PPO that differs with the kind of problem. This base class is a plain return.

    Attributes:
        needs_sampling: Whether greedy actions may violate what the sampled ones satisfy.
        entropy_weight: Added to the setting of that name.
    """

    needs_sampling = False
    entropy_weight = 0.0

    def start(self, collector: Collector, local: LocalState, captures: Captures) -> None:
        """Join this rank's envs, and the state that is saved with the run."""

    def before_rollout(self) -> None:
        """Prepare the envs for the next rollout."""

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
