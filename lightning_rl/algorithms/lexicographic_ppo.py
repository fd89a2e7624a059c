"""Lexicographic PPO (Skalse et al., 2022): ranked objectives, held by Lagrange multipliers."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rl.algorithms.ppo import PPO, PPOSettings
from lightning_rl.core.multipliers import Multipliers
from lightning_rl.core.on_policy.batch import Batch
from lightning_rl.core.ranking import RankedObjectives, Scores
from lightning_rl.core.signature import document_settings
from lightning_rl.data.checkpoint import SECTION, Checkpoint
from lightning_rl.data.rollout import Rollout
from lightning_rl.errors import InputError, SettingError
from lightning_rl.functional.losses import clipped_surrogate_loss
from lightning_rl.migrations import task_digest
from lightning_rl.schema import NonNegative, Positive, PositiveInt

_FIRST_MULTIPLIER = 3.0


@dataclass(frozen=True, kw_only=True)
class LexicographicPPOSettings(PPOSettings):
    """A list has an entry for each objective, and one number stands for them all."""

    slack: NonNegative | list[NonNegative] = 0.0
    """The episode return that an objective may give up is `slack + relative_slack * abs(best)`. One
    number, or one for each objective."""
    relative_slack: NonNegative | list[NonNegative] = 0.05
    """That tolerance's share of the best return."""
    stage_shares: Positive | list[Positive] = 1.0
    """The stages' lengths, in proportion: `[2, 1]` gives the first objective two thirds of
    `total_steps`."""
    multiplier_lr: Positive = 0.1
    """The learning rate of the Lagrange multipliers."""
    return_window: PositiveInt = 100
    """Episodes in the moving average of each objective's return."""
    entropy_weight: NonNegative = 0.01  # keeps open the choices that later objectives will make
    normalize_rewards: bool = True
    """Scale each objective for the critic. Slack stays in the environment's units."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cost_limit is not None:
            raise SettingError("algorithm.cost_limit", "algorithm.cost_limit is for ppo")


@document_settings
class LexicographicPPO(PPO):
    """Takes up the objectives in turn, each subject to those above it staying near their best.

    In stage `i` it ascends `K_i + sum(multiplier_j * K_j for j < i)`, where `K_j` is PPO's clipped
    surrogate for objective `j`, with a critic of its own.
    """

    Settings = LexicographicPPOSettings
    settings: LexicographicPPOSettings
    _objective: "Priorities"
    supports_vector_rewards = True
    supports_teams = False
    supports_games = False

    def make_objective(self) -> "Priorities":
        objectives = RankedObjectives(self.interface, self.settings)
        if objectives.count < 2:
            raise InputError(
                f"{self.interface.name} returns a scalar reward, and lexicographic_ppo ranks "
                "several; list the objectives in env.reward, or use ppo"
            )
        return Priorities(objectives, self.settings)

    def save_state(self, checkpoint: Checkpoint) -> None:
        checkpoint[SECTION]["task"] = {key: task_digest(x) for key, x in self.env.task.items()}

    def load_state(self, checkpoint: Checkpoint) -> None:
        """Forget the best returns if they are another task's, since they may be out of reach."""
        super().load_state(checkpoint)
        task = self.env.task
        if any(task_digest(task[key]) != x for key, x in checkpoint[SECTION]["task"].items()):
            checkpoint["state_dict"].update(self._objective.state_dict(prefix="_objective."))

    def loss(self, batch: Batch, clip: float | Tensor) -> tuple[Tensor, Tensor]:
        assert batch.log_prob is not None
        log_prob, entropy, value = self.score(batch)
        log_ratio = log_prob - batch.log_prob
        ratio = log_ratio.exp().unsqueeze(-1).expand_as(batch.advantage)
        surrogates = clipped_surrogate_loss(ratio, batch.advantage, clip)
        loss = self.total_loss(
            policy_loss=batch.mean((surrogates * self._objective.weights).sum(-1)),
            value_loss=batch.mean(self.value_error(value, batch)),
            entropy=batch.mean(entropy),
        )
        return loss, log_ratio.detach()


class Priorities(Multipliers):
    """The `weights` of the objectives' surrogates, from the returns of recent episodes."""

    stage: Tensor
    best: Tensor  # the highest of `recent`, while the objectives above were within their slack
    slack: Tensor
    relative_slack: Tensor

    def __init__(self, objectives: RankedObjectives, settings: LexicographicPPOSettings) -> None:
        count, slack, relative_slack = objectives.count, objectives.slack, objectives.relative_slack
        super().__init__(count, _FIRST_MULTIPLIER, settings.multiplier_lr, settings.return_window)
        self.register_buffer("stage", torch.zeros((), dtype=torch.int64))
        self.register_buffer("best", torch.full([count], torch.finfo().min))
        self.register_buffer("slack", torch.tensor(slack), persistent=False)
        self.register_buffer("relative_slack", torch.tensor(relative_slack), persistent=False)
        shares = objectives.values_of("stage_shares")
        self._stage_ends = [x / sum(shares) for x in itertools.accumulate(shares[:-1])]
        self._objectives = objectives

    def observe(self, rollout: Rollout, progress: float) -> dict[str, Tensor]:
        self.update(bisect.bisect_left(self._stage_ends, progress), *self.ended(rollout))
        return {f"schedule/weight_{i}": weight for i, weight in enumerate(self.weights.clone())}

    def is_better(self, new: Scores, best: Scores, history: Sequence[Scores]) -> bool:
        return self._objectives.is_better(new, best, history)

    def update(self, stage: int, count: Tensor, totals: Tensor) -> None:
        """Take in the `totals` of the returns of `count` episodes. No stage comes twice."""
        self.stage.clamp_(min=stage)
        rank = torch.arange(len(self.best), device=self.best.device)
        is_constrained, is_maximized = rank < self.stage, rank == self.stage
        rise = self._average(count, totals)

        is_short = (self._shortfall() > 0).float()
        is_known = (is_constrained & (self.episodes > 0)) | (
            is_maximized & (self.episodes >= self._window)
        )
        counts = is_known & (is_short.cumsum(0) == is_short)
        self.best.copy_(torch.where(counts, self.best.maximum(self.recent), self.best))

        self._adjust(self._shortfall(), rise, is_constrained, is_maximized)

    def _shortfall(self) -> Tensor:
        """How far each return is below its slack, in units of that, within -1 and 1."""
        tolerance = self.slack + self.relative_slack * self.best.abs()
        shortfall = self.best - tolerance - self.recent
        return (shortfall / tolerance.clamp(min=1e-8)).nan_to_num().clamp(-1, 1)
