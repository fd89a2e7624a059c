"""XQC: soft actor-critic with well-conditioned critics (Palenicek et al., 2025)."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor

from lightning_rl.algorithms.sac import SAC, SACSettings, initial_temperature
from lightning_rl.core.off_policy.critics import DelayedActor
from lightning_rl.core.rewards import DiscountedReturns
from lightning_rl.core.schedules import Schedule
from lightning_rl.core.signature import document_settings
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.data.rollout import Rollout
from lightning_rl.functional.categorical import project_onto_atoms
from lightning_rl.functional.returns import td_target
from lightning_rl.nn.batch_normalized import (
    LAST_ATOM,
    BatchNormalizedPolicy,
    CategoricalCritics,
    running_statistics,
)
from lightning_rl.schema import Positive, PositiveInt, setting
from lightning_rl.schema.ranges import PositiveFraction, Range

_HEADROOM = 1.25  # the range of the atoms over the largest return seen


@dataclass(frozen=True, kw_only=True)
class XQCSettings(SACSettings):
    lr: Positive = 1e-3
    lr_schedule: Schedule = "linear"
    batch_size: PositiveInt = 128
    tau: PositiveFraction = 0.03
    initial_temperature: Positive = initial_temperature(0.01)
    atoms: Annotated[int, Range(ge=2)] = setting(101, resume="weights")
    """The values that each critic gives a probability to."""
    policy_delay: PositiveInt = 3
    """Updates of the critics for each one of the actor."""

    @property
    def adapts_reward_units(self) -> bool:
        return False  # the range of the atoms follows the returns instead


@document_settings
class XQC(DelayedActor, SAC):
    """SAC with batch norm, weights of unit length, and critics that learn by cross-entropy."""

    Settings: type = XQCSettings
    defaults: ClassVar[dict[str, Any]] = {"network": {"hidden": [128] * 3, "activation": "relu"}}
    entropy_per_action = -0.5
    settings: XQCSettings
    policy: BatchNormalizedPolicy
    target_critics: CategoricalCritics

    def make_policy(self, **options: Any) -> BatchNormalizedPolicy:
        spaces = self.interface.observation_space, self.interface.action_space
        policy = BatchNormalizedPolicy(*spaces, self.network, atoms=self.settings.atoms, **options)
        policy.normalize_weights()
        return policy

    def start(self) -> None:
        super().start()
        returns = DiscountedReturns(self.settings.gamma, self.collector.envs.num_envs, self.device)
        self.returns = self.local.keep("returns", returns)

    def training_step(self, rollout: Rollout) -> None:
        reward = self._transform_rewards(rollout.reward, rollout.terminated, rollout.valid)
        # Values bootstrap through a time limit, so the returns that size them run through it too.
        untruncated = replace(rollout, truncated=torch.zeros_like(rollout.truncated))
        self.policy.critics.range.cover(_HEADROOM * self.returns.advance(untruncated, reward))
        super().training_step(rollout)
        self._share_statistics()

    def train_minibatch(self, batch: ReplayBatch, with_actor: bool = True) -> Tensor:
        """Take one gradient step on `loss`, and return the sizes of the TD errors, `[batch]`."""
        noise = self.sample_noise(batch) if with_actor else None
        loss, errors = self.loss(batch, self.sample_noise(batch), noise)
        self.gradient_step(loss)
        self.policy.normalize_weights()
        self.update_targets()
        return errors

    def loss(
        self, batch: ReplayBatch, next_noise: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Compute the critics' loss, and with `noise` those of the actor and the temperature.

        The arguments and results are those of `SAC.loss`.
        """
        policy, critics, size = self.policy, self.policy.critics, len(batch.action)
        x, next_x = policy.prepare(batch.observation), policy.prepare(batch.next_observation)
        critic_x = policy.critic_features(x, batch.critic_observation)
        next_critic_x = policy.critic_features(next_x, batch.next_critic_observation)

        with torch.no_grad():
            next_action, next_log_prob = policy.sample(next_x, next_noise)
            # One batch of both halves, so that values and their targets share batch statistics.
            both = torch.cat([critic_x, next_critic_x]), torch.cat([batch.action, next_action])
            features = self.target_critics.features(*both, by_batch=True)[:, size:]
            next_probs = self.target_critics.log_probs(features).exp()
            target = self.target_distribution(batch, next_probs, next_log_prob)
        log_probs = critics.log_probs(critics.features(*both, by_batch=True)[:, :size])
        loss = -batch.mean((target * log_probs).sum(-1))
        value = critics.expectation(log_probs.detach().exp())
        errors = self._log_critics(loss, value, critics.expectation(target) - value)
        if noise is None:
            return loss, errors

        action, log_prob = policy.squash(policy.actor(x, by_batch=True), noise)
        value = self.actor_value(critic_x, action) / critics.range.unit
        return loss + self.actor_loss(batch, value, log_prob), errors

    def target_distribution(
        self, batch: ReplayBatch, next_probs: Tensor, next_log_prob: Tensor
    ) -> Tensor:
        """Compute the soft Bellman target, from the target critic with the lowest mean.

        Args:
            batch: The transitions.
            next_probs: The target critics' distributions, `[member, batch, atom]`.
            next_log_prob: The log-density of the next action, `[batch]`.

        Returns:
            The probability of each atom, `[batch, atom]`.
        """
        critics = self.policy.critics
        next_values = critics.expectation(next_probs)
        next_value = next_values.amin(0)
        is_lowest = (next_values <= next_value).to(next_probs.dtype).unsqueeze(-1)
        mass = (is_lowest / is_lowest.sum(0) * next_probs).sum(0)
        # A bonus, demonstrations or hindsight can earn more than any return that was collected.
        critics.range.cover(td_target(batch.reward, batch.discount, next_value))
        entropy_bonus = -self.temperature * next_log_prob
        shift = td_target(batch.reward / critics.range.unit, batch.discount, entropy_bonus)
        moved = shift.unsqueeze(-1) + batch.discount.unsqueeze(-1) * critics.atoms
        return project_onto_atoms(mass, moved, LAST_ATOM)

    def _share_statistics(self) -> None:
        """Give all ranks the same running statistics and range, as they have the same weights."""
        if self.ranks.size == 1:
            return
        ranks, statistics = self.ranks, running_statistics(self)
        limits = self.policy.critics.range.limit.new_zeros(ranks.size)
        limits[ranks.index] = self.policy.critics.range.limit
        total = ranks.sum(torch.cat([limits, *(x.flatten() for x in statistics)]))
        limits, *sums = total.split([ranks.size, *(x.numel() for x in statistics)])
        for critics in (self.policy.critics, self.target_critics):
            critics.range.cover(limits)
        for x, summed in zip(statistics, sums, strict=True):
            x.copy_(summed.view_as(x) / ranks.size)
