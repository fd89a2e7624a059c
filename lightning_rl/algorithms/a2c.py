"""Advantage actor-critic (Mnih et al., 2016), with synchronous workers."""

from dataclasses import dataclass

from torch import Tensor

from lightning_rl.core.on_policy.base import OnPolicy
from lightning_rl.core.on_policy.batch import Batch
from lightning_rl.core.on_policy.settings import OnPolicySettings
from lightning_rl.core.signature import document_settings
from lightning_rl.functional.losses import policy_gradient_loss, value_loss
from lightning_rl.schema import Fraction, Positive, PositiveInt


@dataclass(frozen=True, kw_only=True)
class A2CSettings(OnPolicySettings):
    gae_lambda: Fraction = 1.0
    normalize_advantages: bool = False
    rollout_steps: PositiveInt = 5
    lr: Positive = 7e-4


@document_settings
class A2C(OnPolicy):
    """One gradient step on each rollout."""

    Settings = A2CSettings

    def update(self, batch: Batch) -> None:
        self.captured(self.train_minibatch, self._eager_reason)(batch)

    def train_minibatch(self, batch: Batch) -> None:
        """Take one gradient step on the whole rollout."""
        self.step(self.loss(batch.normalized(1, self.ranks, self.settings.normalize_advantages)))

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean of `-log pi(a | s) * A + c_V * (V - R)^2 - c_H * H`.

        Args:
            batch: One whole rollout, with its advantages `A` and value targets `R`.
        """
        log_prob, entropy, value = self.score(batch)
        return self.total_loss(
            policy_loss=batch.mean(policy_gradient_loss(log_prob, batch.advantage)),
            value_loss=batch.mean(value_loss(value, batch.target)),
            entropy=batch.mean(entropy),
        )
