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
    """The value that enters as 0. One number, or one for each component."""
    high: list[float]
    """The value that enters as 1. One number, or one for each component."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """A network is an encoder, a body of hidden layers and a readout."""

    kind: Literal["mlp", "lstm", "gru", "spiking"] = "mlp"
    """The type of the hidden layers: dense, [recurrent](recurrent.md) or [spiking](spiking.md)."""
    hidden: list[PositiveInt] = field(default_factory=lambda: [64, 64])
    """The widths of the hidden layers."""
    critic_hidden: list[PositiveInt] | None = None
    """The critic's widths, if they differ."""
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] = "tanh"
    """The function after each dense hidden layer."""
    layer_norm: bool = False
    """Layer normalisation before each activation."""
    encoder: Literal["auto", "mlp", "cnn"] | Plugin = "auto"
    """`auto` sends images through a CNN and flattens the rest, `mlp` flattens everything, and `cnn`
    treats any part of 2 to 4 axes as an image."""
    shared: bool | None = None
    """Whether actor and critic share their encoder and hidden layers. `null` shares them for
    images, unless `critic_hidden` is set."""
    dense_critic: bool | None = None
    """Gives the critic dense layers and a linear readout of its own. `null` is `true` for a spiking
    actor that shares no layers, and for a critic with an observation of its own."""
    readout: ReadoutConfig = field(default_factory=ReadoutConfig)
    """The last layer. `readout: leaky` is short for its `kind`."""
    spiking: SpikingConfig = field(default_factory=SpikingConfig)
    """The neurons of `kind: spiking`."""
    normalize_observations: bool | Literal["auto", "vectors"] = "auto"
    """[Standardise](normalization.md) observations by running statistics, which are saved with the
    agent. `auto` does if the units call for it, and `vectors` does so for `Box` parts only."""
    input_range: InputRange | None = None
    """Observations enter as `(x - low) / (high - low)`, unclipped."""
    class_path: str | None = None
    """Your own module in place of the hidden layers."""
    init_args: dict[str, Any] = field(default_factory=dict)
    """The arguments of that module."""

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
