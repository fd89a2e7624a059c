"""The `network.spiking` and `network.readout` sections of a config."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from lightning_rl.schema import (
    Condition,
    Fraction,
    NonNegative,
    Positive,
    PositiveInt,
    Range,
    parse,
    setting,
)

Beta = Annotated[float, Range(gt=0, lt=1)]
Population = Annotated[int, Range(2, 1024)]
LearnBeta = Literal["fixed", "per_layer", "per_neuron"]

_OWN_BODY = Condition("with network.class_path", lambda run: run.network.class_path)
_NO_PENALTY = Condition(
    "without network.spiking.rate_weight", lambda run: not run.network.spiking.rate_weight
)
_NO_FIELDS = Condition(
    "without network.spiking.population_in", lambda run: not run.network.spiking.population_in
)
_LINEAR = Condition(
    "without network.readout.kind=leaky", lambda run: run.network.readout.kind != "leaky"
)
_LEAK_LEARNED = Condition("if the leak is learned", lambda run: run.network.spiking.leak != "fixed")
_READOUT_LEAK_LEARNED = Condition(
    "if the leak is learned", lambda run: run.network.readout.leak != "fixed"
)


class Firing(NamedTuple):
    """How a layer's neurons spike, in a form that Numba takes. By default they never do."""

    threshold: float = math.inf
    resets_to_zero: bool = False
    is_arctan: bool = False
    slope: float = 0.0


@dataclass(frozen=True, kw_only=True)
class SpikingConfig:
    """The hidden neurons of `kind: spiking`."""

    beta: Beta = setting(0.5, unused=_OWN_BODY, resume="initial", resume_when=_LEAK_LEARNED)
    """The share of its potential that a membrane keeps each update, at first."""
    leak: LearnBeta = setting("per_layer", unused=_OWN_BODY, resume="weights")
    """Whether `beta` is fixed, or learned for each layer or for each neuron."""
    reset: Literal["zero", "subtract"] = setting("zero", unused=_OWN_BODY, resume="weights")
    """After a spike, the potential is set to zero or loses the threshold."""
    surrogate: Literal["fast_sigmoid", "arctan"] = setting("fast_sigmoid", unused=_OWN_BODY)
    """The function whose derivative stands in for that of a spike."""
    slope: Positive | None = None
    """The surrogate's steepness. `null` is 25, or 2 for `arctan`."""
    passes: PositiveInt = setting(1, resume="weights")
    """Updates of the hidden layers for each observation."""
    memory: bool = setting(True, resume="weights")
    """`false` starts each observation from zero membranes and reads firing rates. It is the default
    for algorithms that replay single steps. `passes` and `slope` then default to 5."""
    population_in: Population | None = setting(None, unused=_OWN_BODY, resume="weights")
    """Neurons that encode each input, through Gaussian fields."""
    fields: Literal["learned", "fixed"] = setting("learned", unused=_NO_FIELDS, resume="fixed")
    """Whether the receptive fields' centres and widths are learned. Very narrow fields do better
    fixed, as they drift in training."""
    population_out: Population | None = setting(None, unused=_OWN_BODY, resume="weights")
    """Neurons of a last spiking layer for each output."""
    rate_weight: NonNegative = 0.0
    """Adds `rate_weight * abs(rate - target_rate)`, averaged over the actor's neurons, to the
    loss."""
    target_rate: Fraction = setting(0.0, unused=_NO_PENALTY)
    """The firing rate that this penalty aims for."""


def spiking_defaults(network: Mapping[str, Any], supports_recurrent: bool) -> dict[str, Any]:
    """The defaults that this `network` section changes: one pass would leave no rate to read."""
    given = network.get("spiking", {})
    if network.get("kind") != "spiking" or not isinstance(given, Mapping):
        return {}
    return (
        {}
        if given.get("memory", supports_recurrent)
        else {"memory": False, "passes": 5, "slope": 5}
    )


@dataclass(frozen=True, kw_only=True)
class ReadoutConfig:
    """The last layer: linear, or linear into leaky integrators."""

    kind: Literal["linear", "leaky"] = setting("linear", resume="weights")
    """A linear layer, or one that feeds leaky integrators."""
    beta: Beta = setting(0.25, unused=_LINEAR, resume="initial", resume_when=_READOUT_LEAK_LEARNED)
    """The share of its value that an integrator keeps each step, at first."""
    leak: LearnBeta = setting("per_neuron", unused=_LINEAR, resume="weights")
    """Whether `beta` is fixed, or learned for the layer or for each neuron."""

    @classmethod
    def from_shorthand(cls, value: Any) -> "ReadoutConfig":
        return parse(cls, {"kind": value}, "network.readout")
