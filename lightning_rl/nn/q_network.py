"""The network that computes action values."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import SettingError
from lightning_rl.nn.bodies import Body, build_body, check_is_stateless, dense_body
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.encoders import ConvEncoder, build_encoder
from lightning_rl.nn.linear_layers import EnsembleLinear, NoisyLinear, NoisySequential, with_noise
from lightning_rl.nn.one_hot import OneHotLinear, OneHotRows
from lightning_rl.nn.precision import full_precision
from lightning_rl.nn.spiking.population import PopulationReadout


class QNetwork(nn.Module):
    """An encoder, a body and a readout. Ensemble members share the encoder and a user's own body.

    Args:
        observations: The codec of the observations.
        config: The `network` section.
        shape: The shape of one member's outputs per observation, `(..., dimension, choice)`.
        members: The number of networks in the ensemble.
        dueling: Whether to add a state value to centred advantages (Wang et al., 2016).
        noisy_sigma: The initial noise scale of noisy layers, or None for ordinary layers.
        one_hot: Whether inputs are the positions of one-hot observations, `[batch]`.
    """

    def __init__(
        self,
        observations: ObservationCodec,
        config: NetworkConfig,
        shape: tuple[int, ...],
        *,
        members: int = 1,
        dueling: bool = False,
        noisy_sigma: float | None = None,
        one_hot: bool = False,
    ) -> None:
        super().__init__()
        for name in ("shared", "critic_hidden", "dense_critic"):
            if getattr(config, name) != getattr(NetworkConfig, name):
                key = f"network.{name}"
                raise SettingError(key, f"{key} configures a critic, and Q-learning has none")
        self.members, self.shape = members, shape
        outputs, state_values = math.prod(shape), math.prod(shape[:-2])
        make_linear: Callable[[int, int], nn.Module] = nn.Linear
        if members > 1:
            make_linear = partial(EnsembleLinear, members)
        elif noisy_sigma is not None:
            make_linear = partial(NoisyLinear, sigma=noisy_sigma)
        is_dense = config.kind == "mlp" and config.class_path is None
        make_first = make_linear
        encoder: list[nn.Module]
        if not one_hot:
            encoder, size = build_encoder(observations, config)
        elif is_dense and noisy_sigma is None:
            encoder, size, make_first = [], observations.size, partial(OneHotLinear, members)
        else:
            encoder, size = [OneHotRows(observations.size)], observations.size
        if is_dense:
            first = dense_body(make_first, size, config.hidden[:1], config)
            rest = dense_body(make_linear, first.size, config.hidden[1:], config)
            body = Body(first.layers + rest.layers, rest.size)
        else:
            body = build_body(size, config.hidden, config, outputs + state_values * dueling)
        check_is_stateless(body.layers, config)
        self.encoder = nn.Sequential(*encoder)
        self.body = NoisySequential(*body.layers)
        self.feature_size, self._is_dense = body.size, is_dense
        make_last = make_linear if body.layers else make_first
        self.readout: nn.Module
        make_value: Callable[[], nn.Module]
        population = config.population_out
        if population:
            if noisy_sigma is not None:
                key = "network.spiking.population_out"
                raise SettingError(key, f"{key} cannot be noisy; choose another variant")
            self.readout = PopulationReadout(outputs, population, 0, members)
            make_value = partial(PopulationReadout, state_values, population, outputs, members)
        else:
            self.readout = make_last(body.size, outputs)
            make_value = partial(make_last, body.size, state_values)
        self.value = make_value() if dueling else None

    @torch.no_grad()
    def zero_biases(self) -> None:
        """Zero all biases, except those of a user's own body.

        A random bias is the same in every state, and hides the differences between sparse inputs.
        """
        encoders = [x for x in self.encoder.modules() if isinstance(x, ConvEncoder)]
        layers = [x for encoder in encoders for x in (*encoder.convolutions, encoder.linear)]
        for layer in (*layers, *(self.body if self._is_dense else ()), self.readout, self.value):
            bias = getattr(layer, "bias", None)
            if bias is not None:
                bias.zero_()

    def features(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Compute the readout's input: `[batch, size]`, or `[member, batch, size]` per member."""
        return with_noise(self.body, self.encoder(x), generator)

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Compute action values.

        Args:
            x: Prepared observations, `[batch, size]`.
            generator: The source of weight noise for noisy layers. Without it, there is none.

        Returns:
            The values, `[member, batch, *shape]`.
        """
        x = self.features(x, generator)
        values = with_noise(self.readout, x, generator).view(self.members, -1, *self.shape)
        values = full_precision(values)
        if self.value is None:
            return values
        state_value = with_noise(self.value, x, generator).view(*values.shape[:-2], 1, 1)
        return values + (state_value - values.mean(-1, keepdim=True))
