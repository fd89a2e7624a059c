"""Bodies: the hidden layers between an encoder and a readout."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import nn

from lightning_rl.errors import SettingError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.recurrent import GRU, LSTM
from lightning_rl.nn.spiking.body import SpikingBody
from lightning_rl.nn.spiking.neurons import LeakyIntegrator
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
    return Body([SpikingBody(inputs, hidden, config.spiking)], hidden[-1])


BODIES: dict[str, Callable[[int, Sequence[int], NetworkConfig], Body]] = {
    "mlp": dense_body,
    "lstm": recurrent_body,
    "gru": recurrent_body,
    "spiking": spiking_body,
}


def build_body(inputs: int, hidden: Sequence[int], config: NetworkConfig) -> Body:
    """The body of `config.kind`, or the user's `class_path(inputs, **init_args)`."""
    if config.class_path is None:
        return BODIES[config.kind](inputs, hidden, config)
    layer = Plugin(class_path=config.class_path, init_args=config.init_args).build(inputs)
    stack = Stack([layer])
    with torch.no_grad():
        features, _ = stack(torch.zeros(2, inputs), torch.zeros(2, stack.state_size))
    return Body([layer], features.shape[-1])


def with_readout(body: Body, outputs: int, gain: float, config: NetworkConfig) -> Stack:
    """`body`, then a linear layer, then leaky integrators if the readout is leaky."""
    layers, readout = [*body.layers, linear(body.size, outputs, gain)], config.readout
    if readout.kind == "leaky":
        layers.append(LeakyIntegrator(outputs, readout.beta, readout.leak))
    return Stack(layers)


def check_has_no_memory(layers: Iterable[nn.Module], config: NetworkConfig) -> None:
    """Replay draws single steps, and keeps no state to go with them."""
    if Stack(layers).state_size or config.readout.kind == "leaky":
        part = "class_path" if config.class_path else "readout" if config.kind == "mlp" else "kind"
        key = f"network.{part}"
        raise SettingError(
            key, f"{key} gives a network with a memory, which replay cannot train; use ppo"
        )
