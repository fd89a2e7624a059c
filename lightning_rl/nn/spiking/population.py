"""Population coding of inputs and outputs (Tang et al., 2020)."""

import math

import torch
from torch import Tensor, nn

from lightning_rl.nn.spiking.config import SpikingConfig
from lightning_rl.nn.spiking.neurons import LIF, THRESHOLD

INPUT_LIMIT = 3.0  # inputs are clipped to this: three standard deviations, if normalised
_INITIAL_WIDTH = 0.58  # of a receptive field, in units of the distance between two centres
# Input neurons barely leak, and receive just over one threshold of current at a field's centre.
# A neuron's firing rate therefore equals the activation of its field.
INPUT_BETA, PEAK_CURRENT = 0.999, 1.002 * THRESHOLD


class ReceptiveFields(nn.Module):
    """Maps `[..., inputs]` to currents `[..., inputs * population]` by Gaussian fields."""

    def __init__(self, inputs: int, population: int) -> None:
        super().__init__()
        spacing = 2 * INPUT_LIMIT / (population - 1)
        self.centre = nn.Parameter(
            torch.linspace(-INPUT_LIMIT, INPUT_LIMIT, population).repeat(inputs, 1)
        )
        self.log_width = nn.Parameter(
            torch.full((inputs, population), math.log(_INITIAL_WIDTH * spacing))
        )

    def forward(self, x: Tensor) -> Tensor:
        distance = (
            x.clamp(-INPUT_LIMIT, INPUT_LIMIT).unsqueeze(-1) - self.centre
        ) / self.log_width.exp()
        return PEAK_CURRENT * (-0.5 * distance.square()).exp().flatten(-2)


def input_population(inputs: int, config: SpikingConfig) -> list[nn.Module]:
    """Build the layers that encode each input as the spikes of `config.population_in` neurons."""
    assert config.population_in
    neurons = SpikingConfig(
        beta=INPUT_BETA,
        leak="fixed",
        reset="subtract",
        surrogate=config.surrogate,
        slope=config.slope,
    )
    return [
        ReceptiveFields(inputs, config.population_in).requires_grad_(config.fields == "learned"),
        LIF(inputs * config.population_in, neurons),
    ]


class PopulationReadout(nn.Module):
    """Computes each output as a linear function of the firing rates of its own population.

    Args:
        outputs: The number of outputs.
        population: The number of neurons per output.
        first: The index of the first population to read.
        members: The number of ensemble members, which all read the same neurons.
    """

    def __init__(self, outputs: int, population: int, first: int = 0, members: int = 1) -> None:
        super().__init__()
        self.columns = slice(first * population, (first + outputs) * population)
        weight = torch.rand(outputs, population, members)
        self.weight = nn.Parameter(weight - weight.mean(1, keepdim=True))  # equal rates give zero
        self.bias = nn.Parameter(torch.zeros(outputs, 1, members))

    def forward(self, x: Tensor) -> Tensor:
        """Map rates `[..., neuron]` to `[..., outputs]`, or to `[member, batch, outputs]`."""
        outputs, population, members = self.weight.shape
        rates = x[..., self.columns].reshape(-1, outputs, population).transpose(0, 1)
        values = torch.baddbmm(self.bias, rates, self.weight).permute(2, 1, 0).contiguous()
        return values if members > 1 else values.view(*x.shape[:-1], outputs)
