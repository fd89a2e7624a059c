"""Truncated quantile critics (Kuznetsov et al., 2020)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lightning_rl.algorithms.sac import SAC, SACSettings
from lightning_rl.core.signature import document_settings
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.errors import SettingError
from lightning_rl.functional.quantiles import quantile_huber_loss, truncated_mixture
from lightning_rl.functional.returns import td_target
from lightning_rl.nn.continuous import QuantileCriticPolicy
from lightning_rl.schema import NonNegativeInt, PositiveInt, setting


@dataclass(frozen=True, kw_only=True)
class TQCSettings(SACSettings):
    quantiles: PositiveInt = setting(25, resume="weights")
    """The [quantiles](quantiles.md) that each critic gives."""
    dropped_quantiles: NonNegativeInt = 2
    """How many of the largest are left out of the target, for each critic."""

    def __post_init__(self) -> None:
        if self.dropped_quantiles >= self.quantiles:
            raise SettingError(
                "algorithm.dropped_quantiles",
                f"algorithm.dropped_quantiles={self.dropped_quantiles} would leave none of "
                f"algorithm.quantiles={self.quantiles}; it must be smaller",
            )


@document_settings
class TQC(SAC):
    """SAC whose critics give quantiles of the return, `[quantile, member, batch]`.

    Dropping the largest of them, in place of taking the least critic, keeps values from inflating.
    """

    Settings: type = TQCSettings
    settings: TQCSettings

    def make_policy(self, **options: Any) -> QuantileCriticPolicy:
        spaces = self.interface.observation_space, self.interface.action_space
        quantiles = self.settings.quantiles
        return QuantileCriticPolicy(*spaces, self.network, quantiles=quantiles, **options)

    def _quantile_pairs(self) -> int:
        return (self.settings.critics * self.settings.quantiles) ** 2

    def target_value(self, x: Tensor, action: Tensor) -> Tensor:
        """The quantiles that are kept, `[kept, batch]`."""
        return truncated_mixture(self.target_critics(x, action), self.settings.dropped_quantiles)

    def critic_loss(
        self, x: Tensor, batch: ReplayBatch, next_value: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Every critic regresses on the same kept quantiles."""
        quantiles = self.policy.critics(x, batch.action)
        reward, discount = batch.reward.expand_as(next_value), batch.discount.expand_as(next_value)
        target = td_target(reward, discount, next_value)
        for_each_critic = target.unsqueeze(1).expand(-1, *quantiles.shape[1:])
        loss = batch.mean(quantile_huber_loss(quantiles, for_each_critic))
        value = quantiles.detach().mean(0)
        return loss, self._log_critics(loss, value, target.mean(0) - value)

    def actor_value(self, x: Tensor, action: Tensor) -> Tensor:
        """The mean of all quantiles of all critics, with none dropped."""
        return self.action_values(x, action).mean((0, 1))
