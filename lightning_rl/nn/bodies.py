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
    """Layers, some of which may be stateful, and their number of output features."""

    layers: list[nn.Module]
    size: int


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    """Build a linear layer with orthogonal weights of the given gain and a zero bias."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def dense_body(
    make_linear: Callable[[int, int], nn.Module],
    inputs: int,
    hidden: Sequence[int],
    config: NetworkConfig,
    learned_norm: bool = False,
) -> Body:
    """Build fully connected hidden layers, with the configured activation and layer norm.

    Args:
        make_linear: Builds a layer from its input and output sizes, as `nn.Linear` does.
        inputs: The number of input features.
        hidden: The width of each layer.
        config: The `network` section.
        learned_norm: Whether layer norm has a learned scale and shift. Leave it off for an
            ensemble, whose members would share them.

    Returns:
        The layers and their number of output features.
    """
    layers: list[nn.Module] = []
    for width in hidden:
        layers.append(make_linear(inputs, width))
        if config.layer_norm:
            layers.append(nn.LayerNorm(width, elementwise_affine=learned_norm))
        activation = ACTIVATIONS[config.activation]
        layers.append(nn.ReLU(inplace=True) if activation is nn.ReLU else activation())
        inputs = width
    return Body(layers, inputs)


def build_body(inputs: int, hidden: Sequence[int], config: NetworkConfig, outputs: int = 0) -> Body:
    """Build the hidden layers of `config.kind`, or the user's `config.class_path`.

    Args:
        inputs: The number of features that the encoder returns.
        hidden: The width of each layer. In a recurrent body, only the last layer is recurrent.
        config: The `network` section.
        outputs: The number of outputs that will be read from the body. With
            `spiking.population_out`, the body ends in a population of neurons for each.

    Returns:
        The layers and their number of output features.
    """
    if config.class_path is not None:
        layer = Plugin(class_path=config.class_path, init_args=config.init_args).build(inputs)
        stack = Stack([layer])
        with torch.no_grad():
            features, _ = stack(torch.zeros(2, inputs), torch.zeros(2, stack.state_size))
        return Body([layer], features.shape[-1])
    if config.kind == "mlp":
        return dense_body(linear, inputs, hidden, config, learned_norm=True)
    if config.kind == "spiking":
        if config.population_out and outputs:
            hidden = [*hidden, outputs * config.population_out]
        body = SpikingBody if config.spiking.memory else RateBody
        return Body([body(inputs, hidden, config.spiking)], hidden[-1])
    dense = dense_body(linear, inputs, hidden[:-1], config, learned_norm=True)
    recurrent = LSTM if config.kind == "lstm" else GRU
    return Body([*dense.layers, recurrent(dense.size, hidden[-1])], hidden[-1])


def with_readout(
    body: Body, outputs: int, gain: float, config: NetworkConfig, first: int = 0
) -> Stack:
    """Add the output layer to a body, and leaky integrators if `config.readout` is leaky.

    Args:
        body: The hidden layers.
        outputs: The number of outputs.
        gain: The scale of the output layer's initial weights.
        config: The `network` section.
        first: With output populations, the index of the first one that this readout uses.

    Returns:
        The whole network.
    """
    layers, readout = list(body.layers), config.readout
    if config.population_out:
        layers.append(PopulationReadout(outputs, config.population_out, first))
    else:
        layers.append(linear(body.size, outputs, gain))
    if readout.kind == "leaky":
        layers.append(LeakyIntegrator(outputs, readout.beta, readout.leak))
    return Stack(layers)


def check_is_stateless(layers: Iterable[nn.Module], config: NetworkConfig) -> None:
    """Raise `SettingError` if the network has a hidden state, which transitions do not store."""
    if config.readout.kind == "leaky":
        key = "network.readout"
    elif not Stack(layers).state_size:
        return
    elif config.is_spiking:
        key = "network.spiking.memory"
    else:
        key = "network.class_path" if config.class_path else "network.kind"
    raise SettingError(
        key,
        f"{key} gives the network a memory, which this algorithm does not support; use ppo",
    )
