"""What the algorithms that learn from shuffled steps, and not from sequences, have in common."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.firing import rate_penalty
from lightning_rl.data.rollout import Rollout
from lightning_rl.nn.spiking.neurons import LIF, spiking_layers


class SingleSteps(Algorithm):
    """Its networks have no memory, and its rewards keep one scale for the whole run."""

    measures_rewards_when: ClassVar[tuple[Any, ...]] = ("auto", True)
    can_remember = False
    _spiking_layers: tuple[LIF, ...] = ()

    def start(self) -> None:
        super().start()
        self._spiking_layers = tuple(spiking_layers(self.policy))
        for layer in self._spiking_layers:
            layer.keeps_rates = True

    def training_rewards(self, rollout: Rollout) -> Tensor:
        """The rewards of `rollout`, clipped, normalised and scaled as the settings say."""
        return self.rescale_rewards(rollout.reward, rollout.terminated, rollout.valid)

    def rescale_rewards(
        self, reward: Tensor, terminated: Tensor, valid: Tensor | None = None
    ) -> Tensor:
        settings = self.settings
        if settings.reward_clip is not None:
            reward = reward.clamp(-settings.reward_clip, settings.reward_clip)
        if settings.normalize_rewards:
            reward = self.normalization.shape(reward, terminated, settings.gamma, valid)
        return reward if settings.reward_scale == 1 else reward * settings.reward_scale

    def gradient_step(self, loss: Tensor, *optimizers: Any, **limits: Any) -> None:
        """If `loss` came through spiking layers, their firing rates are reported and penalised."""
        if rates := [x.rates for x in self._spiking_layers if x.rates is not None]:
            loss = loss + rate_penalty(torch.cat(rates), self.network.spiking, self.metrics)
            for layer in self._spiking_layers:
                layer.rates = None
        super().gradient_step(loss, *optimizers, **limits)
