"""The hidden layers of a spiking network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_rl.nn.spiking.config import SpikingConfig
from lightning_rl.nn.spiking.neurons import LIF, THRESHOLD
from lightning_rl.nn.spiking.population import input_population
from lightning_rl.nn.stack import Stack


def _layers(inputs: int, hidden: Sequence[int], config: SpikingConfig) -> list[nn.Module]:
    """Any input population, and then synapses and neurons in turn."""
    layers = input_population(inputs, config) if config.population_in else []
    inputs *= config.population_in or 1
    for width in hidden:
        synapses = nn.Linear(inputs, width)
        with torch.no_grad():  # the current that holds a membrane at the threshold
            synapses.bias.add_((1 - config.beta) * THRESHOLD)
        layers += [synapses, LIF(width, config)]
        inputs = width
    return layers


class SpikingBody(Stack):
    """Is updated `passes` times on each input, keeps its membranes, and gives the last spikes."""

    def __init__(self, inputs: int, hidden: Sequence[int], config: SpikingConfig) -> None:
        super().__init__(_layers(inputs, hidden, config))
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


class RateBody(nn.Module):
    """Is updated `passes` times on each input from zero membranes, and gives the last rates."""

    def __init__(self, inputs: int, hidden: Sequence[int], config: SpikingConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_layers(inputs, hidden, config))
        self.passes = config.passes

    def forward(self, x: Tensor) -> Tensor:
        shape, x = x.shape[:-1], x.reshape(-1, x.shape[-1])
        starts = x.new_zeros((self.passes, x.shape[0]), dtype=torch.bool)
        for layer in self.layers:
            if isinstance(layer, LIF):
                current = x.expand(self.passes, -1, -1)  # the first layer's is the same each pass
                unroll = layer.unroll if self.training else layer.step_through
                x = unroll(current, torch.zeros_like(current[0]), starts)
            else:
                x = layer(x)
        return x.mean(0).view(*shape, x.shape[-1])
