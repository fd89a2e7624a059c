"""Advantage actor-critic (Mnih et al., 2016), with synchronous workers."""

from dataclasses import dataclass

from torch import Tensor

from lightning_rl.core.on_policy.base import OnPolicy
from lightning_rl.core.on_policy.batch import Batch, balance
from lightning_rl.core.on_policy.settings import OnPolicySettings
from lightning_rl.functional.losses import policy_gradient_loss, value_loss
from lightning_rl.schema import Fraction, Positive, PositiveInt


@dataclass(frozen=True, kw_only=True)
class A2CSettings(OnPolicySettings):
    gae_lambda: Fraction = 1.0
    normalize_advantages: bool = False
    rollout_steps: PositiveInt = 5
    lr: Positive = 7e-4


class A2C(OnPolicy):
    """One gradient step on each rollout."""

    Settings = A2CSettings

    def start(self) -> None:
        super().start()
        self._numpy_gradient = self._make_numpy_gradient(A2C)

    def update(self, batch: Batch) -> None:
        (batch,) = balance([batch], self.ranks, self.settings.normalize_advantages)
        if self._numpy_gradient and self._numpy_gradient.takes(batch):
            self._numpy_gradient(batch)
            self._step_on_numpy_gradient()
        else:
            self.step(self.compiled(self.loss)(batch))

    def loss(self, batch: Batch) -> Tensor:
        log_prob, entropy, value = self.score(batch)
        return self.total_loss(
            policy_loss=batch.mean(policy_gradient_loss(log_prob, batch.advantage)),
            value_loss=batch.mean(value_loss(value, batch.target)),
            entropy=batch.mean(entropy),
        )
