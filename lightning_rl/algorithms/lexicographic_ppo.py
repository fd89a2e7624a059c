"""Lexicographic PPO (Skalse et al., 2022): ranked objectives, held by Lagrange multipliers."""

import bisect
import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rl.algorithms.ppo import PPO, PPOSettings
from lightning_rl.core.objectives import RankedObjectives, Scores
from lightning_rl.core.on_policy.batch import Batch
from lightning_rl.core.rewards import DiscountedReturns
from lightning_rl.core.signature import document_settings
from lightning_rl.data.checkpoint import SECTION, Checkpoint
from lightning_rl.data.rollout import Rollout
from lightning_rl.errors import InputError
from lightning_rl.functional.losses import clipped_surrogate_loss
from lightning_rl.migrations import task_digest
from lightning_rl.nn.precision import FullPrecisionModule
from lightning_rl.schema import NonNegative, Positive, PositiveInt

_FIRST_MULTIPLIER, _LEAST_MULTIPLIER, _GREATEST_MULTIPLIER = 3.0, 0.03, 100.0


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


@document_settings
class LexicographicPPO(PPO):
    """Takes up the objectives in turn, each subject to those above it staying near their best.

    In stage `i` it ascends `K_i + sum(multiplier_j * K_j for j < i)`, where `K_j` is PPO's clipped
    surrogate for objective `j`, with a critic of its own.
    """

    Settings = LexicographicPPOSettings
    settings: LexicographicPPOSettings
    supports_vector_rewards = True
    supports_teams = False

    def build(self) -> None:
        self.objectives = objectives = RankedObjectives(self.interface, self.settings)
        if objectives.count < 2:
            raise InputError(
                f"{self.interface.name} returns a scalar reward, and lexicographic_ppo ranks "
                "several; list the objectives in env.reward, or use ppo"
            )
        super().build()
        shares = objectives.values_of("stage_shares")
        self.stage_ends = [x / sum(shares) for x in itertools.accumulate(shares[:-1])]
        self.priorities = Priorities(objectives.slack, objectives.relative_slack, self.settings)

    def start(self) -> None:
        super().start()
        shape = (self.collector.envs.num_envs, self.objectives.count)
        self._earned = self.local.keep("earned", DiscountedReturns(1.0, shape, self.device))

    def training_step(self, rollout: Rollout) -> None:
        returns = self._earned.advance(rollout, rollout.reward.float())
        ended = rollout.done.unsqueeze(-1)
        count_and_totals = torch.cat([ended, returns * ended], -1).sum((0, 1))
        count, totals = self.ranks.sum(count_and_totals).split([1, self.objectives.count])
        self.priorities.update(bisect.bisect_left(self.stage_ends, self.progress), count, totals)
        for objective, weight in enumerate(self.priorities.weights.clone()):
            self.metrics.add(f"schedule/weight_{objective}", weight)
        super().training_step(rollout)

    def is_better(self, new: Scores, best: Scores) -> bool:
        return self.objectives.is_better(new, best, self.evaluations)

    def save_state(self, checkpoint: Checkpoint) -> None:
        checkpoint[SECTION]["task"] = {key: task_digest(x) for key, x in self.env.task.items()}

    def load_state(self, checkpoint: Checkpoint) -> None:
        """Forget the best returns if they are another task's, since they may be out of reach."""
        super().load_state(checkpoint)
        task = self.env.task
        if any(task_digest(task[key]) != x for key, x in checkpoint[SECTION]["task"].items()):
            checkpoint["state_dict"].update(self.priorities.state_dict(prefix="priorities."))

    def loss(self, batch: Batch, clip: float | Tensor) -> tuple[Tensor, Tensor]:
        assert batch.log_prob is not None
        log_prob, entropy, value = self.score(batch)
        log_ratio = log_prob - batch.log_prob
        ratio = log_ratio.exp().unsqueeze(-1).expand_as(batch.advantage)
        surrogates = clipped_surrogate_loss(ratio, batch.advantage, clip)
        loss = self.total_loss(
            policy_loss=batch.mean((surrogates * self.priorities.weights).sum(-1)),
            value_loss=batch.mean(self.value_error(value, batch).mean(-1)),
            entropy=batch.mean(entropy),
        )
        return loss, log_ratio.detach()


class Priorities(FullPrecisionModule):
    """The `weights` of the objectives' surrogates, from the returns of recent episodes."""

    weights: Tensor  # they add up to one
    stage: Tensor
    log_multiplier: Tensor
    episodes: Tensor
    recent: Tensor  # a moving average of each objective's return
    best: Tensor  # the highest that it has been, while the objectives above were within their slack
    slack: Tensor
    relative_slack: Tensor

    def __init__(
        self, slack: list[float], relative_slack: list[float], settings: LexicographicPPOSettings
    ) -> None:
        super().__init__()
        self._lr, self._window, count = settings.multiplier_lr, settings.return_window, len(slack)
        self.register_buffer("weights", torch.eye(count)[0].clone())
        self.register_buffer("log_multiplier", torch.full([count], math.log(_FIRST_MULTIPLIER)))
        self.register_buffer("stage", torch.zeros((), dtype=torch.int64))
        self.register_buffer("episodes", torch.zeros(1))
        self.register_buffer("recent", torch.zeros(count))
        self.register_buffer("best", torch.full([count], torch.finfo().min))
        self.register_buffer("slack", torch.tensor(slack), persistent=False)
        self.register_buffer("relative_slack", torch.tensor(relative_slack), persistent=False)

    def update(self, stage: int, count: Tensor, totals: Tensor) -> None:
        """Take in the `totals` of the returns of `count` episodes. No stage comes twice."""
        self.stage.clamp_(min=stage)
        rank = torch.arange(len(self.best), device=self.best.device)
        is_held, is_sought = rank < self.stage, rank == self.stage
        self.episodes += count
        span = self.episodes.clamp(1, self._window).maximum(count)
        rise = (totals - count * self.recent) / span
        self.recent += rise

        is_short = (self._violation() > 0).float()
        is_known = (is_held & (self.episodes > 0)) | (is_sought & (self.episodes >= self._window))
        counts = is_known & (is_short.cumsum(0) == is_short)
        self.best.copy_(torch.where(counts, self.best.maximum(self.recent), self.best))

        violation = self._violation()
        is_stuck = violation * rise <= 0  # if the return is on its way to the edge, wait
        self.log_multiplier += self._lr * violation * (is_held & is_stuck & (count > 0))
        self.log_multiplier.clamp_(math.log(_LEAST_MULTIPLIER), math.log(_GREATEST_MULTIPLIER))
        # The violation itself damps a multiplier that would swing for ever (Stooke et al., 2020).
        weights = (self.log_multiplier + violation).exp() * is_held + is_sought
        self.weights.copy_(weights / weights.sum())

    def _violation(self) -> Tensor:
        """How far each return is below its slack, in units of that, within -1 and 1."""
        tolerance = self.slack + self.relative_slack * self.best.abs()
        shortfall = self.best - tolerance - self.recent
        return (shortfall / tolerance.clamp(min=1e-8)).nan_to_num().clamp(-1, 1)
