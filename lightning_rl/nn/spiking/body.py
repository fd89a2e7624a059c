"""The hidden layers of a spiking network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_rl.nn.spiking.config import SpikingConfig
from lightning_rl.nn.spiking.neurons import LIF, THRESHOLD
from lightning_rl.nn.stack import Stack


class SpikingBody(Stack):
    """Synapses and neurons in turn, updated `passes` times on each input; gives the last spikes."""

    def __init__(self, inputs: int, hidden: Sequence[int], config: SpikingConfig) -> None:
        layers: list[nn.Module] = []
        for width in hidden:
            synapses = nn.Linear(inputs, width)
            with torch.no_grad():  # the current that holds a membrane at the threshold
                synapses.bias.add_((1 - config.beta) * THRESHOLD)
            layers += [synapses, LIF(width, config)]
            inputs = width
        super().__init__(layers)
        self.passes = config.passes

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(self.passes):
            spikes, state = super().forward(x, state)
        return spikes, state

    def unroll(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        if self.passes == 1:
            return super().unroll(x, state, starts)
        first_passes = starts.new_zeros(len(starts) * self.passes, starts.shape[1])
        first_passes[:: self.passes] = starts
        spikes = super().unroll(x.repeat_interleave(self.passes, 0), state, first_passes)
        return spikes[self.passes - 1 :: self.passes]


def firing_rates(spikes: Sequence[Tensor], weight: Tensor) -> Tensor:
    """Every neuron's spikes per update, with the steps weighted by `weight`, `[time, env]`.

    `spikes` has one entry for each layer, `[time * passes, env, neuron]`.
    """
    per_update = weight.repeat_interleave(len(spikes[0]) // len(weight), 0).flatten()
    per_update = per_update / per_update.sum().clamp(min=1e-12)
    return torch.cat([per_update @ layer.flatten(0, 1).to(weight.dtype) for layer in spikes])
