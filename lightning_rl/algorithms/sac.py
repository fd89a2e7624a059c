"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_rl.core.idle_keys import warn_if_set
from lightning_rl.core.off_policy.critics import CriticSettings, QActorCritic
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.nn.continuous import SquashedGaussianPolicy
from lightning_rl.nn.precision import full_precision
from lightning_rl.schema import Positive


@dataclass(frozen=True, kw_only=True)
class SACSettings(CriticSettings):
    initial_temperature: Positive = 1.0
    """The weight of the policy's entropy at first."""
    learn_temperature: bool = True
    """`false` holds the temperature at that value."""
    target_entropy: float | None = None
    """The entropy that the temperature aims for. `null` is minus the number of action
    dimensions."""


class SAC(QActorCritic):
    """Maximises return plus entropy, at the temperature that keeps the entropy on target."""

    Settings: ClassVar[type] = SACSettings
    settings: SACSettings
    policy: SquashedGaussianPolicy

    def build(self) -> None:
        settings = self.settings
        self.policy = self.make_policy(critics=settings.critics, **self.critic_options)
        super().build()
        start = torch.tensor(math.log(settings.initial_temperature))
        self.log_temperature = nn.Parameter(start, settings.learn_temperature)
        wanted = settings.target_entropy
        self.target_entropy = -self.policy.actions.size if wanted is None else wanted

    def make_policy(self, **options: Any) -> SquashedGaussianPolicy:
        spaces = self.interface.observation_space, self.interface.action_space
        return SquashedGaussianPolicy(*spaces, self.network, **options)

    def _warn(self) -> None:
        super()._warn()
        if not self.settings.learn_temperature:
            warn_if_set(self.settings, ["target_entropy"], "with algorithm.learn_temperature=false")

    def start(self) -> None:
        super().start()
        if not self.settings.learn_temperature:  # the config's holds, not a checkpoint's
            self.log_temperature.fill_(math.log(self.settings.initial_temperature))

    def train_minibatch(self, batch: ReplayBatch) -> Tensor:
        draws = self.draw_noise(batch), self.draw_noise(batch)
        loss, errors = self.loss(batch, *draws)
        self.gradient_step(loss)
        self.move_targets()
        return errors

    def loss(self, batch: ReplayBatch, next_draw: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the three losses, and the sizes of the TD errors."""
        policy, temperature = self.policy, full_precision(self.log_temperature.detach()).exp()
        x, next_x = policy.prepare(batch.observation), policy.prepare(batch.next_observation)
        critic_x = policy.for_critics(x, batch.critic_observation)
        next_critic_x = policy.for_critics(next_x, batch.next_critic_observation)

        with torch.no_grad():
            next_action, next_log_prob = policy.sample(next_x, next_draw)
            next_q = self.target_value(next_critic_x, next_action)
        next_value = next_q - temperature * next_log_prob
        critic_loss, errors = self.critic_loss(critic_x, batch, next_value)

        action, log_prob = policy.sample(x, draw)
        actor_loss = batch.mean(temperature * log_prob - self.actor_value(critic_x, action))

        entropy = -log_prob.detach().mean()
        temperature_loss = self.log_temperature * (entropy - self.target_entropy)

        self.metrics.add("loss/policy", actor_loss)
        self.metrics.add("policy/entropy", entropy)
        self.metrics.add("policy/temperature", temperature)
        return critic_loss + actor_loss + temperature_loss, errors

    def target_value(self, x: Tensor, action: Tensor) -> Tensor:
        """What the critics bootstrap from: the least of their targets' values."""
        return self.target_critics(x, action).amin(0)

    def actor_value(self, x: Tensor, action: Tensor) -> Tensor:
        """What the actor climbs: the least of the critics' values."""
        return self.action_values(x, action).amin(0)
