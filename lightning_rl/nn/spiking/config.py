"""The `network.spiking` and `network.readout` sections of a config."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from lightning_rl.schema import Fraction, NonNegative, Positive, PositiveInt, Range, parse

Beta = Annotated[float, Range(gt=0, lt=1)]
Population = Annotated[int, Range(2, 1024)]
LearnBeta = Literal["fixed", "per_layer", "per_neuron"]


class Firing(NamedTuple):
    """How a layer's neurons spike, in a form that Numba takes. By default they never do."""

    threshold: float = math.inf
    resets_to_zero: bool = False
    is_arctan: bool = False
    slope: float = 0.0


@dataclass(frozen=True, kw_only=True)
class SpikingConfig:
    """The hidden neurons of `kind: spiking`."""

    beta: Beta = 0.5
    """The share of its potential that a membrane keeps each update, at first."""
    leak: LearnBeta = "per_layer"
    """Whether `beta` is fixed, or learned for each layer or for each neuron."""
    reset: Literal["zero", "subtract"] = "zero"
    """After a spike, the potential is set to zero or loses the threshold."""
    surrogate: Literal["fast_sigmoid", "arctan"] = "fast_sigmoid"
    """The function whose derivative stands in for that of a spike."""
    slope: Positive | None = None
    """The surrogate's steepness. `null` is 25, or 2 for `arctan`."""
    passes: PositiveInt = 1
    """Updates of the hidden layers for each observation."""
    memory: bool = True
    """`false` starts each observation from zero membranes and reads firing rates. It is the default
    for algorithms that replay single steps. `passes` and `slope` then default to 5."""
    population_in: Population | None = None
    """Neurons that encode each input, through learned Gaussian fields."""
    population_out: Population | None = None
    """Neurons of a last spiking layer for each output."""
    rate_weight: NonNegative = 0.0
    """Adds `rate_weight * abs(rate - target_rate)`, averaged over the actor's neurons, to the
    loss."""
    target_rate: Fraction = 0.0
    """The firing rate that this penalty aims for."""


def spiking_defaults(network: Mapping[str, Any], can_remember: bool) -> dict[str, Any]:
    """The defaults that this `network` section changes: one pass would leave no rate to read."""
    given = network.get("spiking", {})
    if network.get("kind") != "spiking" or not isinstance(given, Mapping):
        return {}
    return {} if given.get("memory", can_remember) else {"memory": False, "passes": 5, "slope": 5}


@dataclass(frozen=True, kw_only=True)
class ReadoutConfig:
    """The last layer: linear, or linear into leaky integrators."""

    kind: Literal["linear", "leaky"] = "linear"
    """A linear layer, or one that feeds leaky integrators."""
    beta: Beta = 0.25
    """The share of its value that an integrator keeps each step, at first."""
    leak: LearnBeta = "per_neuron"
    """Whether `beta` is fixed, or learned for the layer or for each neuron."""

    @classmethod
    def from_shorthand(cls, value: Any) -> "ReadoutConfig":
        return parse(cls, {"kind": value}, "network.readout")
