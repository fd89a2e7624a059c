"""Numbers as the firing of populations of neurons (Tang et al., 2020)."""

import math

import torch
from torch import Tensor, nn

from lightning_rl.nn.spiking.config import SpikingConfig
from lightning_rl.nn.spiking.neurons import LIF, THRESHOLD

REACH = 3.0  # inputs are clipped to this, which for a normalised one is three deviations
_WIDTH = 0.58  # of a field at first, in units of the distance to the next
# Input neurons keep nearly all their charge, and gain just over a threshold at a field's centre.
# So one spikes in the share of updates that its field gives.
KEPT, PEAK = 0.999, 1.002 * THRESHOLD


class ReceptiveFields(nn.Module):
    """`[..., inputs]` to currents `[..., inputs * population]`, by learned Gaussian fields."""

    def __init__(self, inputs: int, population: int) -> None:
        super().__init__()
        spacing = 2 * REACH / (population - 1)
        self.centre = nn.Parameter(torch.linspace(-REACH, REACH, population).repeat(inputs, 1))
        self.log_width = nn.Parameter(torch.full((inputs, population), math.log(_WIDTH * spacing)))

    def forward(self, x: Tensor) -> Tensor:
        distance = (x.clamp(-REACH, REACH).unsqueeze(-1) - self.centre) / self.log_width.exp()
        return PEAK * (-0.5 * distance.square()).exp().flatten(-2)


def input_population(inputs: int, config: SpikingConfig) -> list[nn.Module]:
    """The layers that turn each input into the spikes of `config.population_in` neurons."""
    assert config.population_in
    own = SpikingConfig(
        beta=KEPT, leak="fixed", reset="subtract", surrogate=config.surrogate, slope=config.slope
    )
    return [ReceptiveFields(inputs, config.population_in), LIF(inputs * config.population_in, own)]


class PopulationReadout(nn.Module):
    """Each output is a linear function of its own population: the `first`, and those after it.

    Gives `[..., outputs]`, or for an ensemble, whose members read the same neurons,
    `[member, batch, outputs]`.
    """

    def __init__(self, outputs: int, population: int, first: int = 0, members: int = 1) -> None:
        super().__init__()
        self.columns = slice(first * population, (first + outputs) * population)
        weight = torch.rand(outputs, population, members)
        self.weight = nn.Parameter(weight - weight.mean(1, keepdim=True))  # equal rates give zero
        self.bias = nn.Parameter(torch.zeros(outputs, 1, members))

    def forward(self, x: Tensor) -> Tensor:
        outputs, population, members = self.weight.shape
        rates = x[..., self.columns].reshape(-1, outputs, population).transpose(0, 1)
        values = torch.baddbmm(self.bias, rates, self.weight).permute(2, 1, 0).contiguous()
        return values if members > 1 else values.view(*x.shape[:-1], outputs)
