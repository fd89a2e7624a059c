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

    beta: Beta = 0.5  # the share of its potential that a membrane keeps from step to step
    leak: LearnBeta = "per_layer"
    reset: Literal["zero", "subtract"] = "zero"
    surrogate: Literal["fast_sigmoid", "arctan"] = "fast_sigmoid"
    slope: Positive | None = None  # None: 25 for the fast sigmoid, 2 for the arctangent
    passes: PositiveInt = 1
    memory: bool = True  # False: each observation starts from zero membranes, and rates are read
    population_in: Population | None = None  # neurons for each input
    population_out: Population | None = None  # neurons for each output
    rate_weight: NonNegative = 0.0
    target_rate: Fraction = 0.0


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
    beta: Beta = 0.25
    leak: LearnBeta = "per_neuron"

    @classmethod
    def from_shorthand(cls, value: Any) -> "ReadoutConfig":
        return parse(cls, {"kind": value}, "network.readout")
