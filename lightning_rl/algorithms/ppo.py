"""Proximal policy optimisation (Schulman et al., 2017)."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rl.core import lint
from lightning_rl.core.capture import live
from lightning_rl.core.cost_limit import CostLimit, explaining_missing_cost, name_cost, with_cost
from lightning_rl.core.on_policy.base import OnPolicy
from lightning_rl.core.on_policy.batch import Batch
from lightning_rl.core.on_policy.objective import Objective
from lightning_rl.core.on_policy.settings import OnPolicySettings
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.schedules import Schedule, scheduled
from lightning_rl.core.self_play import SelfPlay, SelfPlaySettings
from lightning_rl.core.signature import document_settings
from lightning_rl.data.episodes import Episode
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.functional.chunks import join
from lightning_rl.functional.losses import (
    approximate_kl,
    clipped_surrogate_loss,
    clipped_value_loss,
    value_loss,
)
from lightning_rl.nn.modes import evaluating
from lightning_rl.schema import NonNegative, Positive, PositiveInt, setting

_MOST_STEPS_SHUFFLED_AT_ONCE = 2**16  # a longer rollout is not copied whole for each epoch


@dataclass(frozen=True, kw_only=True)
class PPOSettings(SelfPlaySettings, OnPolicySettings):
    lr: Positive = 6e-4
    epochs: PositiveInt = 10
    """Passes over each rollout."""
    batch_size: PositiveInt | None = 128
    """Steps in a minibatch, over all devices. `null` is the whole rollout."""
    clip: Positive = 0.2
    """How far the probability ratio may move from 1 before it is clipped."""
    clip_schedule: Schedule = "constant"
    """`linear` takes `clip` to zero at `total_steps`."""
    value_clip: Positive | None = None
    """How far a value may move from its old estimate before it is clipped."""
    max_kl: Positive | None = None
    """The rest of a rollout's update is skipped once the estimated KL divergence exceeds this."""
    cost_limit: NonNegative | None = setting(
        None, resume="fixed", compare_by=lambda limit: limit is None
    )
    """Keep the mean over episodes of the summed `info["cost"]` [under this](cost-limits.md). A
    resume may change it, but not add or remove it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_opponent_shares()


class _KLEarlyStop(Exception):
    """The policy is further than `max_kl` from the one that acted, which ends the update."""


@document_settings
class PPO(OnPolicy):
    """Several epochs of minibatch steps on each rollout, with the ratio clipped."""

    Settings: type = PPOSettings
    settings: PPOSettings
    supports_games = True

    @classmethod
    def adapt_env(cls, env: EnvConfig, settings: PPOSettings) -> EnvConfig:
        return with_cost(env, settings.cost_limit)

    @classmethod
    def name_statistics(
        cls, statistics: dict[str, float], settings: PPOSettings
    ) -> dict[str, float]:
        return name_cost(statistics, settings.cost_limit)

    @property
    def supports_vector_rewards(self) -> bool:  # type: ignore[override]
        return self.settings.cost_limit is not None  # the cost is a second objective

    def inspect_env(self) -> EnvInterface:
        with explaining_missing_cost(self.env, self.settings.cost_limit):
            return super().inspect_env()

    def make_objective(self) -> Objective:
        """Make the part that knows what is maximised, and ranks evaluations by it."""
        if self.interface.is_turn_based:
            return SelfPlay(self.settings, self.eval_config.episodes)
        limit = self.settings.cost_limit
        return Objective() if limit is None else CostLimit(limit)

    def build(self) -> None:
        super().build()
        self._objective = self.make_objective()
        if self._objective.needs_sampling:
            self.policy.acts_greedily = False

    def start(self) -> None:
        super().start()
        self._order = self.local.generator("minibatches")
        self._objective.start(self.collector, self.local, self.captures)

    def collect(self) -> Rollout:
        self._objective.before_rollout()
        return super().collect()

    def training_step(self, rollout: Rollout) -> None:
        for name, value in self._objective.observe(rollout, self.progress).items():
            self.metrics.add(name, value)
        super().training_step(rollout)

    def update(self, batch: Batch) -> None:
        settings = self.settings
        clip: float | Tensor = scheduled(settings.clip, settings.clip_schedule, self.progress)
        # A value that changes must be a tensor to be replayed.
        if settings.clip_schedule != "constant":
            clip = batch.advantage.new_full((), float(clip))
        with torch.no_grad(), evaluating(self.policy):  # cheaper than step by step while acting
            parts = (self.score(part).log_prob for part in batch.split(batch.passes))
            batch = batch._replace(log_prob=join(parts, len(batch.state), batch.axis))

        train_minibatch = self.captured(self.train_minibatch, self._eager_reason)
        with suppress(_KLEarlyStop):
            for epoch, minibatch in self._minibatches(batch):
                measures_kl = bool(settings.max_kl) or (
                    epoch == settings.epochs - 1 and self.steps.is_report_due
                )
                train_minibatch(minibatch, clip, measures_kl)

    def train_minibatch(self, batch: Batch, clip: float | Tensor, measures_kl: bool) -> None:
        """Take one gradient step on `loss`, unless the KL divergence has exceeded `max_kl`.

        Args:
            batch: One minibatch.
            clip: The present clip range, after its schedule.
            measures_kl: Whether to compute the KL divergence, for a report or for `max_kl`.
        """
        batch = batch._replace(advantage=self._objective.combine(batch.advantage))
        loss, log_ratio = self.loss(batch, clip)
        if measures_kl:
            kl = batch.mean(approximate_kl(log_ratio))
            clipped = (log_ratio.expm1().abs() > clip).to(log_ratio.dtype)
            self.metrics.add("policy/approx_kl", kl)
            self.metrics.add("policy/clip_fraction", batch.mean(clipped))
            if self.settings.max_kl:
                self._stop_above(self.settings.max_kl, kl)
        self.step(loss)

    @live
    def _stop_above(self, max_kl: float, kl: Tensor) -> None:
        if self.ranks.sum(kl) / self.ranks.size > max_kl:
            raise _KLEarlyStop

    def loss(self, batch: Batch, clip: float | Tensor) -> tuple[Tensor, Tensor]:
        """Compute the clipped surrogate loss, plus the value loss, minus the entropy bonus.

        Args:
            batch: A minibatch, with `log_prob` under the policy that collected it.
            clip: How far the probability ratio may move from 1.

        Returns:
            The scalar loss, and each step's `log(new / old)` probability ratio with no gradient.
        """
        assert batch.log_prob is not None
        log_prob, entropy, value = self.score(batch)
        log_ratio = log_prob - batch.log_prob
        loss = self.total_loss(
            policy_loss=batch.mean(clipped_surrogate_loss(log_ratio.exp(), batch.advantage, clip)),
            value_loss=batch.mean(self.value_error(value, batch)),
            entropy=batch.mean(entropy),
        )
        return loss, log_ratio.detach()

    def total_loss(self, policy_loss: Tensor, value_loss: Tensor, entropy: Tensor) -> Tensor:
        loss = super().total_loss(policy_loss, value_loss, entropy)
        weight = self._objective.entropy_weight
        return loss.sub(entropy, alpha=weight) if weight else loss

    def value_error(self, value: Tensor, batch: Batch) -> Tensor:
        """Return each step's squared error of `value`, clipped if `value_clip` is set.

        Args:
            value: The critic's present output, shaped as `batch.target`.
            batch: The minibatch, with its targets and the values from before the update.
        """
        if self.settings.value_clip is None:
            return value_loss(value, batch.target)
        return clipped_value_loss(value, batch.value, batch.target, self.settings.value_clip)

    def is_better(self, new: Mapping[str, float], best: Mapping[str, float]) -> bool:
        return self._objective.is_better(new, best, self.evaluations)

    def check_resources(self, ranks: Ranks) -> None:
        super().check_resources(ranks)
        if self.settings.batch_size is not None:
            ranks.share("algorithm.batch_size", self.settings.batch_size)

    def _many_envs_warnings(self, rollout_steps: int) -> Iterator[str]:
        yield from super()._many_envs_warnings(rollout_steps)
        yield from lint.about_minibatches(self.settings.batch_size, rollout_steps)

    def _violation(self, episodes: Sequence[Episode]) -> float:
        return self._objective.violation(episodes)

    def _updates_per_rollout(self, rollout_steps: int) -> int:
        return self.settings.epochs * self._count_minibatches(rollout_steps)

    def _count_minibatches(self, steps: int) -> int:
        return math.ceil(steps / (self.settings.batch_size or steps))

    def _minibatches(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """Every epoch's minibatches; each rank makes the same number, however many steps it has."""
        settings, steps = self.settings, self.steps.rollout_size
        # Steps that only reset an env stay in the batch, with no weight.
        if self.interface.has_reset_steps and not settings.whole_episodes:
            steps = self.min_rollout_steps()
        count = self._count_minibatches(steps)
        if self.policy.state_size:  # sequences are not cut
            count = min(count, len(batch.state))
        normalize = settings.normalize_advantages
        minibatches: Iterable[Batch] = ()
        for epoch in range(settings.epochs):
            if count > 1 and steps > _MOST_STEPS_SHUFFLED_AT_ONCE:
                orders = batch.random_order(self._order).tensor_split(count)
                minibatches = (batch.take(x).normalized(1, self.ranks, normalize) for x in orders)
            elif count > 1 or epoch == 0:
                shuffled = batch.shuffled(self._order) if count > 1 else batch
                minibatches = shuffled.normalized(count, self.ranks, normalize).split(count)
            yield from ((epoch, minibatch) for minibatch in minibatches)
