"""Implicit Q-learning (Kostrikov et al., 2021)."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from torch import Tensor

from lightning_rl.core.off_policy.targets import TargetUpdater, frozen_copy
from lightning_rl.core.offline import Offline, OfflineSettings
from lightning_rl.core.rewards import RewardNormalization, RewardSettings, transform_rewards
from lightning_rl.core.signature import document_settings
from lightning_rl.data.datasets.dataset import Transitions
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import SettingError
from lightning_rl.functional.losses import expectile_loss, value_loss
from lightning_rl.functional.returns import td_target
from lightning_rl.nn.continuous import Critics
from lightning_rl.nn.modes import evaluating
from lightning_rl.schema import NonNegative, Positive, PositiveInt, Range
from lightning_rl.schema.ranges import PositiveFraction


@dataclass(frozen=True, kw_only=True)
class IQLSettings(OfflineSettings, RewardSettings):
    expectile: Annotated[float, Range(gt=0, lt=1)] = 0.7
    """The expectile of Q that V learns. 0.5 values the dataset's own policy, and near 1 its best
    actions."""
    beta: NonNegative = 3.0
    """How much more a better action counts, for each unit of advantage. 0 is cloning."""
    max_weight: Positive = 100.0
    """The most that one action counts."""
    critics: PositiveInt = 2
    """The size of the ensemble of critics."""
    tau: PositiveFraction = 0.02
    """How far a target network moves towards its source at each of its updates."""

    normalize_rewards: RewardNormalization = True  # as larger rewards act as a larger `beta`


@document_settings
class IQL(Offline):
    """Values the best of the dataset's own actions, and clones those that have an advantage.

    V is the policy's critic. No network is ever asked about an action that the dataset lacks.
    """

    Settings: type = IQLSettings
    settings: IQLSettings

    def inspect_env(self) -> EnvInterface:
        interface = super().inspect_env()
        if self.dataset.reward.ndim > 1:
            raise SettingError(
                "dataset.path",
                f"the dataset {interface.name} has a vector of rewards, and iql needs one number; "
                "collect it with weights under env.reward",
            )
        return interface

    def build(self) -> None:
        super().build()
        policy, actions = self.policy, self.policy.actions
        size = actions.size * max(actions.choices or [1])
        network = replace(self.network, shared=None, dense_critic=None)  # those are about V
        self.critics = Critics(policy.observations, size, network, self.settings.critics)
        self.target_critics = frozen_copy(self.critics)

    def reset_targets(self) -> None:
        self.target_critics.load_state_dict(self.critics.state_dict())

    def start(self) -> None:
        super().start()
        self._target_updater = TargetUpdater(self.target_critics, self.critics)
        if self.normalization is not None and not self.env_steps:
            reward, terminated = (
                self.dataset.reward.to(self.device),
                self.dataset.terminated.to(self.device),
            )
            self.normalization.update(
                transform_rewards(self.settings, reward, terminated), terminated
            )

    def train_minibatch(self, batch: Transitions) -> None:
        super().train_minibatch(batch)
        self._target_updater.step(self.settings.tau)

    def loss(self, batch: Transitions) -> Tensor:
        """The sum of the three losses, of V, Q and the policy; each takes the others as given."""
        settings, policy = self.settings, self.policy
        x, action = policy.prepare(batch.observation), self._encode_action(batch.action)
        state = policy.initial_state(len(x))

        with torch.no_grad():
            target_q = self.target_critics(x, action).amin(0)
        value = policy.value(batch.observation, state)
        advantage = target_q - value
        v_loss = expectile_loss(advantage, settings.expectile).mean()

        q = self.critics(x, action)
        q_loss = value_loss(q, self.targets(batch).expand_as(q)).mean()

        log_weight = (settings.beta * advantage.detach()).clamp(max=math.log(settings.max_weight))
        policy_loss = -(log_weight.exp() * self.log_prob(batch)).mean()

        self.metrics.add("loss/value", v_loss)
        self.metrics.add("loss/q", q_loss)
        self.metrics.add("loss/policy", policy_loss)
        self.metrics.add("value/q_mean", target_q.mean())
        self.metrics.add("value/advantage_size", advantage.detach().abs().mean())
        return v_loss + q_loss + policy_loss

    @torch.no_grad()
    def targets(self, batch: Transitions) -> Tensor:
        """`r + gamma V(s')`, to which Q is fitted."""
        with evaluating(self.policy):
            state = self.policy.initial_state(len(batch.action))
            next_value = self.policy.value(batch.next_observation, state)
        discount = self.settings.gamma * (~batch.terminated).to(next_value.dtype)
        reward = transform_rewards(self.settings, batch.reward, batch.terminated)
        if self.normalization is not None:
            reward = self.normalization.convert_steps(reward, batch.terminated)
        return td_target(reward, discount, next_value)

    def _encode_action(self, action: Tensor) -> Tensor:
        """Discrete actions enter one-hot."""
        choices = self.policy.actions.choices
        if choices is None:
            return action
        return (action[..., None] == torch.arange(max(choices), device=action.device)).flatten(1)
