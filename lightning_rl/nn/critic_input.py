"""An observation that only the critic sees, such as a simulator's true state."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.spaces import space_from_plain
from lightning_rl.errors import SettingError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.normalization import byte_scale, observation_normalizer, scale_observations
from lightning_rl.nn.precision import full_precision


class CriticInput(nn.Module):
    """Flattens and scales the critic's observation, as `Policy.prepare` does the actor's.

    Args:
        space: The space of that observation, as plain data.
        network: The `network` section.
    """

    byte_scale: Tensor | None
    _like: Tensor

    def __init__(self, space: dict[str, Any], network: NetworkConfig) -> None:
        super().__init__()
        if network.shared:
            raise SettingError(
                "network.shared",
                "network.shared=true cannot be used where the critic has an observation of its own",
            )
        self.codec = ObservationCodec(space_from_plain(space))
        # A range, `cnn` or a user's encoder is for the actor's observation, and may not fit.
        encoder: Literal["auto", "mlp"] = "mlp" if network.encoder == "mlp" else "auto"
        self.network = replace(network, encoder=encoder, input_range=None)
        self.normalizer = observation_normalizer(self.codec, self.network)
        self.register_buffer("byte_scale", byte_scale(self.codec), persistent=False)
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def forward(self, observation: Tensor | None) -> Tensor:
        """Map encoded observations `[..., *codec.shape]` to floats `[..., codec.size]`."""
        if observation is None:
            raise TypeError("this policy's critic reads a critic_observation, and was given none")
        x = full_precision(observation.flatten(-len(self.codec.shape)))
        x = scale_observations(x, self.normalizer, self.byte_scale)
        return x.to(self._like.dtype)
