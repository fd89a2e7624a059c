"""The `network` section of a config."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lightning_rl.errors import SettingError
from lightning_rl.plugins import Plugin
from lightning_rl.schema import PositiveInt


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """A network is an encoder, a body of hidden layers and a readout."""

    kind: Literal["mlp"] = "mlp"
    hidden: list[PositiveInt] = field(default_factory=lambda: [64, 64])
    critic_hidden: list[PositiveInt] | None = None
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] = "tanh"
    layer_norm: bool = False
    encoder: Literal["auto", "mlp", "cnn"] | Plugin = "auto"
    shared: bool | None = None
    normalize_observations: bool = False
    class_path: str | None = None
    init_args: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.init_args and not self.class_path:
            raise SettingError("network.init_args", "network.init_args needs network.class_path")
