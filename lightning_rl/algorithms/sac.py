"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_rl.core.off_policy.critics import CriticSettings, QActorCritic
from lightning_rl.core.signature import document_settings
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.nn.continuous import SquashedGaussianPolicy
from lightning_rl.nn.policy import critic_options
from lightning_rl.nn.precision import full_precision
from lightning_rl.schema import Condition, Positive, setting

_LEARNED = Condition("if the temperature is learned", lambda run: run.settings.learn_temperature)
_FIXED = Condition(
    "with algorithm.learn_temperature=false", lambda run: not run.settings.learn_temperature
)


def initial_temperature(default: float) -> float:
    """Declare that setting, with an algorithm's own default."""
    return setting(default, resume="initial", resume_when=_LEARNED, initializes="log_temperature")


@dataclass(frozen=True, kw_only=True)
class SACSettings(CriticSettings):
    initial_temperature: Positive = initial_temperature(1.0)
    """The weight of the policy's entropy at first."""
    learn_temperature: bool = True
    """`false` holds the temperature at that value."""
    target_entropy: float | None = setting(None, unused=_FIXED)
    """The entropy that the temperature aims for. `null` is minus the number of action
    dimensions, or half of that for `xqc`."""


@document_settings
class SAC(QActorCritic):
    """Maximises return plus entropy, at the temperature that keeps the entropy on target."""

    Settings: type = SACSettings
    entropy_per_action: ClassVar[float] = -1.0  # the default target, for each action dimension
    settings: SACSettings
    policy: SquashedGaussianPolicy

    def build(self) -> None:
        settings = self.settings
        self.policy = self.make_policy(
            critics=settings.critics, **critic_options(self.interface.critic_space)
        )
        super().build()
        start = torch.tensor(math.log(settings.initial_temperature))
        self.log_temperature = nn.Parameter(start, settings.learn_temperature)
        wanted, usual = settings.target_entropy, self.entropy_per_action * self.policy.actions.size
        self.target_entropy = usual if wanted is None else wanted

    def make_policy(self, **options: Any) -> SquashedGaussianPolicy:
        """Make the actor and the critics. `options` are for the policy's constructor."""
        spaces = self.interface.observation_space, self.interface.action_space
        return SquashedGaussianPolicy(*spaces, self.network, **options)

    def start(self) -> None:
        super().start()
        if not self.settings.learn_temperature:  # the config's holds, not a checkpoint's
            self.log_temperature.fill_(math.log(self.settings.initial_temperature))

    @property
    def temperature(self) -> Tensor:
        """The weight of the policy's entropy, with no gradient."""
        return full_precision(self.log_temperature.detach()).exp()

    def train_minibatch(self, batch: ReplayBatch) -> Tensor:
        """Take one gradient step on `loss`, and return the sizes of the TD errors, `[batch]`."""
        loss, errors = self.loss(batch, self.sample_noise(batch), self.sample_noise(batch))
        self.gradient_step(loss)
        self.update_targets()
        return errors

    def loss(self, batch: ReplayBatch, next_noise: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the losses of the critics, the actor and the temperature.

        Args:
            batch: The transitions.
            next_noise: Standard normal noise for the next actions, `[batch, actions]`.
            noise: The same for the current actions.

        Returns:
            The sum of the three losses, and the size of each TD error, `[batch]`.
        """
        policy = self.policy
        x, next_x = policy.prepare(batch.observation), policy.prepare(batch.next_observation)
        critic_x = policy.critic_features(x, batch.critic_observation)
        next_critic_x = policy.critic_features(next_x, batch.next_critic_observation)

        with torch.no_grad():
            next_action, next_log_prob = policy.sample(next_x, next_noise)
            next_q = self.target_value(next_critic_x, next_action)
        next_value = next_q - self.temperature * next_log_prob
        critic_loss, errors = self.critic_loss(critic_x, batch, next_value)

        action, log_prob = policy.sample(x, noise)
        actor_loss = self.actor_loss(batch, self.actor_value(critic_x, action), log_prob)
        return critic_loss + actor_loss, errors

    def actor_loss(self, batch: ReplayBatch, value: Tensor, log_prob: Tensor) -> Tensor:
        """Compute the sum of the actor's loss and the temperature's.

        Args:
            batch: The transitions.
            value: The value of an action that the actor has sampled for each, `[batch]`.
            log_prob: That action's log-density, `[batch]`.
        """
        temperature = self.temperature
        loss = batch.mean(temperature * log_prob - value)
        entropy = -log_prob.detach().mean()
        temperature_loss = self.log_temperature * (entropy - self.target_entropy)

        self.metrics.add("loss/policy", loss)
        self.metrics.add("policy/entropy", entropy)
        self.metrics.add("policy/temperature", temperature)
        return loss + temperature_loss

    def target_value(self, x: Tensor, action: Tensor) -> Tensor:
        """Return the value to bootstrap from, `[batch]`: the minimum over the target critics.

        Args:
            x: What the critics read of each next observation, `[batch, features]`.
            action: An action that the policy sampled there, `[batch, actions]`, in [-1, 1].
        """
        return self.target_critics(x, action).amin(0)

    def actor_value(self, x: Tensor, action: Tensor) -> Tensor:
        """Return the value that the actor maximises, `[batch]`: the minimum over the critics.

        Args:
            x: What the critics read of each observation, `[batch, features]`.
            action: An action that the policy sampled there, `[batch, actions]`, in [-1, 1].
        """
        return self.action_values(x, action).amin(0)
