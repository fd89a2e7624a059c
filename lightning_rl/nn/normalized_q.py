"""The policy that PQN trains."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.encoders import ConvEncoder
from lightning_rl.nn.precision import full_precision
from lightning_rl.nn.q_policy import QPolicy

_SCALE_RATE = 10  # how many times faster than a weight the log of the scale is learned


class NormalizedQPolicy(QPolicy):
    """A `QPolicy` in which `network.cnn_layer_norm=auto` follows `network.layer_norm`.

    Args:
        observation_space: The observation space of one env.
        action_space: The action space of one env.
        network: The `network` section.
        learn_scale: Whether to multiply all values by one learned factor. Normalised features
            have a fixed magnitude, so without it they must spend their capacity on large values.
        **options: As for `QPolicy`.
    """

    algorithm_name = "pqn"

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: NetworkConfig,
        *,
        learn_scale: bool = False,
        **options: Any,
    ) -> None:
        options["learn_scale"] = learn_scale
        super().__init__(observation_space, action_space, network, **options)
        self.log_scale = nn.Parameter(torch.zeros(())) if learn_scale else None
        for module in self.modules():
            if isinstance(module, ConvEncoder) and network.cnn_layer_norm == "auto":
                module.layer_norm = network.layer_norm

    def values(self, observation: Tensor, generator: torch.Generator | None = None) -> Tensor:
        values = super().values(observation, generator)
        if self.log_scale is None:
            return values
        return values * (_SCALE_RATE * full_precision(self.log_scale)).exp()
