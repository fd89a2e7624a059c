"""Bodies: the hidden layers between an encoder and a readout."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import nn

from lightning_rl.errors import SettingError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.recurrent import GRU, LSTM
from lightning_rl.nn.spiking.body import RateBody, SpikingBody
from lightning_rl.nn.spiking.neurons import LeakyIntegrator
from lightning_rl.nn.spiking.population import PopulationReadout
from lightning_rl.nn.stack import Stack
from lightning_rl.plugins import Plugin

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}


class Body(NamedTuple):
    """Layers, some of which may be stateful, and the number of features they give."""

    layers: list[nn.Module]
    size: int


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    """A linear layer with orthogonal weights of the given gain and no initial bias."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def layered_body(
    make_linear: Callable[[int, int], nn.Module],
    inputs: int,
    hidden: Sequence[int],
    config: NetworkConfig,
    learned_norm: bool = False,  # off for ensembles, whose members would share its parameters
) -> Body:
    """Hidden layers of any kind of linear layer, such as `partial(EnsembleLinear, members)`."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers.append(make_linear(inputs, width))
        if config.layer_norm:
            layers.append(nn.LayerNorm(width, elementwise_affine=learned_norm))
        activation = ACTIVATIONS[config.activation]
        layers.append(nn.ReLU(inplace=True) if activation is nn.ReLU else activation())
        inputs = width
    return Body(layers, inputs)


def dense_body(inputs: int, hidden: Sequence[int], config: NetworkConfig) -> Body:
    return layered_body(linear, inputs, hidden, config, learned_norm=True)


def recurrent_body(inputs: int, hidden: Sequence[int], config: NetworkConfig) -> Body:
    """Dense layers, then a recurrent one of the last width."""
    dense = dense_body(inputs, hidden[:-1], config)
    memory = {"lstm": LSTM, "gru": GRU}[config.kind](dense.size, hidden[-1])
    return Body([*dense.layers, memory], hidden[-1])


def spiking_body(inputs: int, hidden: Sequence[int], config: NetworkConfig) -> Body:
    body = SpikingBody if config.spiking.memory else RateBody
    return Body([body(inputs, hidden, config.spiking)], hidden[-1])


BODIES: dict[str, Callable[[int, Sequence[int], NetworkConfig], Body]] = {
    "mlp": dense_body,
    "lstm": recurrent_body,
    "gru": recurrent_body,
    "spiking": spiking_body,
}


def build_body(inputs: int, hidden: Sequence[int], config: NetworkConfig, outputs: int = 0) -> Body:
    """The body of `config.kind`, or the user's `class_path(inputs, **init_args)`.

    A spiking one may end in a population for each of the `outputs` that will be read from it.
    """
    if config.population_out and outputs:
        hidden = [*hidden, outputs * config.population_out]
    if config.class_path is None:
        return BODIES[config.kind](inputs, hidden, config)
    layer = Plugin(class_path=config.class_path, init_args=config.init_args).build(inputs)
    stack = Stack([layer])
    with torch.no_grad():
        features, _ = stack(torch.zeros(2, inputs), torch.zeros(2, stack.state_size))
    return Body([layer], features.shape[-1])


def with_readout(
    body: Body, outputs: int, gain: float, config: NetworkConfig, first: int = 0
) -> Stack:
    """`body`, then a linear layer, then leaky integrators if the readout is leaky.

    Of output populations, it reads the `first` and those after it.
    """
    layers, readout = list(body.layers), config.readout
    if config.population_out:
        layers.append(PopulationReadout(outputs, config.population_out, first))
    else:
        layers.append(linear(body.size, outputs, gain))
    if readout.kind == "leaky":
        layers.append(LeakyIntegrator(outputs, readout.beta, readout.leak))
    return Stack(layers)


def check_has_no_memory(layers: Iterable[nn.Module], config: NetworkConfig) -> None:
    """Replay and shuffled minibatches hold single steps, and no state to go with them."""
    if Stack(layers).state_size or config.readout.kind == "leaky":
        part = "class_path" if config.class_path else "kind"
        if config.readout.kind == "leaky":
            part = "readout"
        elif config.is_spiking:
            part = "spiking.memory"
        key = f"network.{part}"
        raise SettingError(
            key, f"{key} gives a network with a memory, which single steps cannot train; use ppo"
        )
