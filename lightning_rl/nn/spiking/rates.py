"""The firing rates of a spiking actor: logging them, and pulling them towards a target."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.spiking.config import SpikingConfig
from lightning_rl.nn.spiking.neurons import LIF, spiking_layers


class AuxiliaryLoss(NamedTuple):
    """A scalar to log as `name`, and to add to the loss times `weight`."""

    name: str
    value: Tensor
    weight: float


class FiringRatePenalty:
    """`rate_weight * abs(rate - target_rate)`, averaged over the neurons of some layers."""

    def __init__(self, layers: Sequence[LIF], config: SpikingConfig) -> None:
        self._step_weights: Tensor | None = None
        self._layers, self._config = layers, config
        for layer in layers:
            layer.keeps_spikes = True

    @classmethod
    def of(
        cls, policy: nn.Module, critic: nn.Module, network: NetworkConfig
    ) -> "FiringRatePenalty | None":
        """The penalty on the spiking layers of `policy` outside its `critic`, if it has any."""
        layers = [x for x in spiking_layers(policy) if x not in spiking_layers(critic)]
        return cls(layers, network.spiking) if layers and network.kind == "spiking" else None

    def weigh_steps(self, weight: Tensor) -> None:
        """Give each step this weight in the rates, until the next `take`."""
        self._step_weights = weight

    def take(self) -> list[AuxiliaryLoss]:
        """The mean rate and the penalty, from the spikes of the last pass with gradients."""
        spikes = [layer.spikes for layer in self._layers if layer.spikes is not None]
        weights, self._step_weights = self._step_weights, None
        for layer in self._layers:
            layer.spikes = None
        if not spikes:
            return []
        rates, config = firing_rates(spikes, weights), self._config
        losses = [AuxiliaryLoss("policy/firing_rate", rates.mean(), 0.0)]
        if config.rate_weight:
            distance = (rates - config.target_rate).abs().mean()
            losses.append(AuxiliaryLoss("loss/firing_rate", distance, config.rate_weight))
        return losses


def firing_rates(spikes: Sequence[Tensor], weight: Tensor | None) -> Tensor:
    """Compute every neuron's spikes per update.

    Args:
        spikes: Each layer's, `[time * passes, env, neuron]`. To a `RateBody`, each step is an env.
        weight: The weight of each step, `[time, env]`, or None for equal weights.
    """
    if weight is None:
        return torch.cat([layer.mean((0, 1)) for layer in spikes])
    weight = weight.reshape(-1, spikes[0].shape[1])
    per_update = weight.repeat_interleave(len(spikes[0]) // len(weight), 0).flatten()
    per_update = per_update / per_update.sum().clamp(min=1e-12)
    return torch.cat([per_update @ layer.flatten(0, 1).to(weight.dtype) for layer in spikes])
