"""The `network` section of a config."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lightning_rl.errors import SettingError
from lightning_rl.nn.spiking.config import ReadoutConfig, SpikingConfig
from lightning_rl.plugins import Plugin
from lightning_rl.schema import PositiveInt


@dataclass(frozen=True, kw_only=True)
class InputRange:
    """Observations enter as `(x - low) / (high - low)`; one number stands for all components."""

    low: list[float]
    high: list[float]


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """A network is an encoder, a body of hidden layers and a readout."""

    kind: Literal["mlp", "lstm", "gru", "spiking"] = "mlp"
    hidden: list[PositiveInt] = field(default_factory=lambda: [64, 64])
    critic_hidden: list[PositiveInt] | None = None
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] = "tanh"
    layer_norm: bool = False
    encoder: Literal["auto", "mlp", "cnn"] | Plugin = "auto"
    shared: bool | None = None
    dense_critic: bool | None = None  # None: for a spiking actor, or a critic with its own input
    readout: ReadoutConfig = field(default_factory=ReadoutConfig)
    spiking: SpikingConfig = field(default_factory=SpikingConfig)
    normalize_observations: bool | Literal["auto", "vectors"] = "auto"
    input_range: InputRange | None = None
    class_path: str | None = None
    init_args: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.init_args and not self.class_path:
            raise SettingError("network.init_args", "network.init_args needs network.class_path")
        if self.input_range and self.has_normalizer:
            raise _conflict("input_range", "normalize_observations=true")
        if self.critic_hidden is not None and self.shared:
            raise _conflict("critic_hidden", "shared=true")
        if self.dense_critic and self.shared:
            raise _conflict("dense_critic", "shared=true")
        if self.kind == "spiking" and self.layer_norm:
            raise _conflict("layer_norm", "kind=spiking")
        if self.kind != "mlp" and not self.hidden:
            raise SettingError(
                "network.hidden", f"network.hidden needs a layer for network.kind={self.kind}"
            )

    @property
    def is_spiking(self) -> bool:
        return self.kind == "spiking" and self.class_path is None

    @property
    def population_out(self) -> int | None:
        return self.spiking.population_out if self.is_spiking else None

    @property
    def has_normalizer(self) -> bool:
        """An algorithm settles `auto` before it builds its networks; anywhere else it is off."""
        return self.normalize_observations not in (False, "auto")


def _conflict(key: str, other: str) -> SettingError:
    return SettingError(f"network.{key}", f"network.{key} cannot be used with network.{other}")
