"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rl.core.off_policy.critics import CriticSettings, DelayedActor
from lightning_rl.core.off_policy.targets import TargetUpdater, frozen_copy
from lightning_rl.core.signature import document_settings
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.functional.squashing import smoothed_action
from lightning_rl.nn.continuous import DeterministicPolicy
from lightning_rl.nn.policy import critic_options
from lightning_rl.nn.precision import full_precision
from lightning_rl.schema import Condition, NonNegative, PositiveInt, setting

_NO_TARGET_NOISE = Condition(
    "with algorithm.target_noise=0", lambda run: not run.settings.target_noise
)


@dataclass(frozen=True, kw_only=True)
class TD3Settings(CriticSettings):
    """Noise is in units of half an action's range."""

    exploration_noise: NonNegative = 0.1
    """The standard deviation of the noise on actions while collecting."""
    target_noise: NonNegative = 0.2
    """The standard deviation of the noise on the target's action."""
    target_noise_clip: NonNegative = setting(0.5, unused=_NO_TARGET_NOISE)
    """The limit on that noise."""
    policy_delay: PositiveInt = 2
    """Updates of the critics for each one of the actor."""


@document_settings
class TD3(DelayedActor):
    """Fits the critics to the minimum of smoothed targets, and updates the actor less often."""

    Settings = TD3Settings
    settings: TD3Settings
    policy: DeterministicPolicy

    def build(self) -> None:
        spaces = self.interface.observation_space, self.interface.action_space
        critics, sigma = self.settings.critics, self.settings.exploration_noise
        self.policy = DeterministicPolicy(
            *spaces,
            self.network,
            critics,
            sigma=sigma,
            **critic_options(self.interface.critic_space),
        )
        super().build()
        self.target_actor = frozen_copy(self.policy.actor)

    def reset_targets(self) -> None:
        super().reset_targets()
        self.target_actor.load_state_dict(self.policy.actor.state_dict())

    def start(self) -> None:
        super().start()
        self.target_updaters.append(TargetUpdater(self.target_actor, self.policy.actor))

    def train_minibatch(self, batch: ReplayBatch, with_actor: bool) -> Tensor:
        """Take one gradient step on `loss`, and return the sizes of the TD errors, `[batch]`."""
        loss, errors = self.loss(batch, self.sample_noise(batch), with_actor)
        self.gradient_step(loss)
        if with_actor:
            self.update_targets()
        return errors

    def loss(self, batch: ReplayBatch, noise: Tensor, with_actor: bool) -> tuple[Tensor, Tensor]:
        """Compute the critics' loss, and on some updates the actor's.

        Args:
            batch: The transitions.
            noise: Standard normal noise for target policy smoothing, `[batch, actions]`.
            with_actor: Whether to add the actor's loss.

        Returns:
            The scalar loss, and the size of each TD error, `[batch]`.
        """
        settings, policy = self.settings, self.policy
        x, next_x = policy.prepare(batch.observation), policy.prepare(batch.next_observation)
        critic_x = policy.critic_features(x, batch.critic_observation)
        next_critic_x = policy.critic_features(next_x, batch.next_critic_observation)

        with torch.no_grad():
            target_action = full_precision(self.target_actor(next_x)).tanh()
            noise = settings.target_noise * noise
            next_action = smoothed_action(target_action, noise, settings.target_noise_clip)
            next_q = self.target_critics(next_critic_x, next_action).amin(0)
        critic_loss, errors = self.critic_loss(critic_x, batch, next_q)
        if not with_actor:
            return critic_loss, errors

        actor_loss = -batch.mean(self.action_values(critic_x, policy.actor(x).tanh())[0])
        self.metrics.add("loss/policy", actor_loss)
        return critic_loss + actor_loss, errors
