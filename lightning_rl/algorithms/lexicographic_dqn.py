"""Lexicographic DQN (Skalse et al., 2022): objectives in order of priority, with no weights."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from lightning_rl.algorithms.branching_dqn import BranchingDQN, BranchingSettings
from lightning_rl.algorithms.dqn.variants import Double
from lightning_rl.core.ranking import RankedObjectives, Scores
from lightning_rl.core.signature import document_settings
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.errors import SettingError
from lightning_rl.functional.q_learning import action_value
from lightning_rl.functional.returns import td_target
from lightning_rl.nn.lexicographic import LexicographicPolicy
from lightning_rl.nn.precision import FullPrecisionModule
from lightning_rl.nn.q_policy import QPolicy
from lightning_rl.schema import Fraction, NonNegative, Positive


@dataclass(frozen=True, kw_only=True)
class LexicographicSettings(BranchingSettings):
    """A list has an entry for each objective, and one number stands for them all."""

    variant: Literal["plain", "double", "noisy", "langevin"] = "double"
    joint_actions: bool | Literal["auto"] = "auto"
    normalize_rewards: bool = False
    """`true` is refused, since slack is in the environment's units."""
    gamma: Fraction | list[Fraction] = 0.99  # type: ignore[assignment]
    """The discount. One number, or one for each objective."""
    slack: NonNegative | list[NonNegative] = 0.1
    """The value that an objective gives up in one decision, in the reward's units before
    `reward_scale`."""
    relative_slack: NonNegative | list[NonNegative] = 0.0
    """Further slack, as a share of the best value. Only for actions of one dimension."""
    loss_gate: Positive | list[Positive] | None = None
    """An objective starts to train once the loss of the one above, averaged over 100 updates, is
    under this. `null` trains all from the start."""


@document_settings
class LexicographicDQN(BranchingDQN):
    """Learns a Q for each objective, bootstrapping from the actions that those above it accept."""

    Settings: type = LexicographicSettings
    supports_vector_rewards = True
    settings: LexicographicSettings
    policy: LexicographicPolicy

    def build(self) -> None:
        if self.settings.normalize_rewards:
            raise SettingError(
                "algorithm.normalize_rewards",
                "algorithm.normalize_rewards would change what algorithm.slack means; weight the "
                "objectives in env.reward, or set algorithm.reward_scale",
            )
        if self.settings.quantiles:
            key = "algorithm.quantiles"
            raise SettingError(key, f"{key} is for dqn and branching_dqn, not lexicographic_dqn")
        self.objectives = RankedObjectives(self.interface, self.settings)
        self.gammas = self.objectives.values_of("gamma")
        super().build()
        if len(self.policy.choices) > 1 and any(self.policy.options["relative_slack"]):
            raise SettingError(
                "algorithm.relative_slack",
                "algorithm.relative_slack needs actions of one dimension, since with several the "
                "level of each one's values is arbitrary; use algorithm.slack",
            )
        self.gate: LossGate | None = None
        if self.settings.loss_gate is not None:
            self.gate = LossGate(self.objectives.values_of("loss_gate", self.objectives.count - 1))

    def policy_class(self) -> type[QPolicy]:
        return LexicographicPolicy

    def make_policy(self, **options: Any) -> QPolicy:
        return super().make_policy(
            slack=[self.settings.reward_scale * each for each in self.objectives.slack],
            relative_slack=self.objectives.relative_slack,
            **options,
        )

    def is_better(self, new: Scores, best: Scores) -> bool:
        return self.objectives.is_better(new, best, self.evaluations)

    def _discounts(self) -> float | list[float]:
        return self.gammas if self.interface.reward_shape else self.gammas[0]

    def train_minibatch(self, batch: ReplayBatch, logs_diagnostics: bool) -> Tensor:
        errors, value, target = self.errors(batch)
        losses = torch.stack([batch.mean(each) for each in errors])
        td_errors = (target - value).abs()
        for objective, loss in enumerate(losses):
            self.metrics.add(f"loss/q_{objective}", loss)
            if logs_diagnostics:
                self.metrics.add(f"value/q_mean_{objective}", value[objective].mean())

        if self.gate is not None:
            is_open = self.gate(self.ranks.sum(losses.detach()) / self.ranks.size)
            losses, td_errors = losses * is_open, td_errors * is_open.unsqueeze(1)
            self.metrics.add("schedule/objectives_trained", is_open.sum())
        loss = losses.mean()
        self.metrics.add("loss/q", loss)
        self.gradient_step(loss, max_norm=self.settings.max_grad_norm)
        return td_errors.mean(0)

    def predictions(self, batch: ReplayBatch) -> Tensor:
        """Each objective's Q of the actions taken, `[objective, batch]`."""
        values = self.policy.values(batch.observation, self.variant.generator)[0]
        return action_value(values, self.policy.to_choice(batch.action).unsqueeze(1)).T

    def targets(self, batch: ReplayBatch) -> Tensor:
        observation, generator = batch.next_observation, self.variant.generator
        values = self.target.values(observation, generator)
        is_double = isinstance(self.variant, Double)
        choosing = self.policy.values(observation, generator) if is_double else values
        best, _ = self.policy.select(choosing, self.policy.allowed(batch.next_action_mask))
        next_value = action_value(values[0], best)
        reward, discount = (x.view_as(next_value) for x in (batch.reward, batch.discount))
        return td_target(reward, discount, next_value).T


class LossGate(FullPrecisionModule):
    """Lets an objective train, for good, once the loss of the one above is under its threshold.

    Losses are averaged over `window` updates, as one minibatch may hold no reward at all.
    """

    window = 100
    thresholds: Tensor
    is_open: Tensor
    total: Tensor
    count: Tensor

    def __init__(self, thresholds: list[float]) -> None:
        super().__init__()
        self.register_buffer("thresholds", torch.tensor(thresholds), persistent=False)
        self.register_buffer("is_open", torch.arange(len(thresholds) + 1) == 0)
        self.register_buffer("total", torch.zeros(len(thresholds)))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def forward(self, losses: Tensor) -> Tensor:
        """Take in each objective's loss, and say which ones train now."""
        self.total.add_(losses[:-1])
        self.count.add_(1)
        is_due = self.count % self.window == 0
        has_settled = self.is_open[:-1] & (self.total / self.window < self.thresholds)
        self.is_open[1:].bitwise_or_(is_due & has_settled)
        self.total.mul_(~is_due)
        return self.is_open
