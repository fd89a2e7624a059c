"""The `network` section of a config."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from lightning_rl.errors import SettingError
from lightning_rl.nn.spiking.config import ReadoutConfig, SpikingConfig
from lightning_rl.plugins import Plugin
from lightning_rl.schema import Condition, PositiveInt, setting


def _without_module(path: object) -> object:
    """A class path, or a plug-in that has one, by its name alone: code may move."""
    if isinstance(path, dict):
        return path | {"class_path": _without_module(path["class_path"])}
    return re.split("[:.]", path)[-1] if isinstance(path, str) else path


_OWN_BODY = "with network.class_path"
# `kind: spiking` still brings in the penalty on firing, and Q critics keep their dense layers.
_KIND_REPLACED = Condition(
    _OWN_BODY, lambda run: run.network.class_path and run.network.kind != "spiking"
)
_LAYERS_REPLACED = Condition(
    _OWN_BODY, lambda run: run.network.class_path and not hasattr(run.policy, "critics")
)
_WIDTHS_REPLACED = Condition(
    _OWN_BODY,
    lambda run: (
        _LAYERS_REPLACED.holds(run)
        or (run.network.class_path and run.network.critic_hidden is not None)
    ),
)
_NOT_SPIKING = Condition("without network.kind=spiking", lambda run: run.network.kind != "spiking")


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

    kind: Literal["mlp", "lstm", "gru", "spiking"] = setting(
        "mlp", unused=_KIND_REPLACED, resume="weights"
    )
    """The type of the hidden layers: dense, [recurrent](recurrent.md) or [spiking](spiking.md)."""
    hidden: list[PositiveInt] = setting([64, 64], unused=_WIDTHS_REPLACED, resume="weights")
    """The widths of the hidden layers."""
    critic_hidden: list[PositiveInt] | None = setting(
        None, unused=_LAYERS_REPLACED, resume="weights"
    )
    """The critic's widths, if they differ."""
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] = setting(
        "tanh", unused=_LAYERS_REPLACED, resume="weights"
    )
    """The function after each dense hidden layer."""
    layer_norm: bool = setting(False, unused=_LAYERS_REPLACED, resume="weights")
    """Layer normalisation before each activation."""
    encoder: Literal["auto", "mlp", "cnn"] | Plugin = setting(
        "auto", resume="weights", compare_by=_without_module
    )
    """`auto` sends images through a CNN, pools [sets and graphs](observations.md) and flattens the
    rest. `mlp` flattens everything, and `cnn` treats any part of 2 to 4 axes as an image."""
    cnn_layer_norm: bool | Literal["auto"] = setting("auto", resume="weights")
    """Layer normalisation in the CNN. `auto` is on for images under 36 pixels a side, such as grid
    worlds, and off for the Nature CNN. In PQN, it follows `layer_norm`."""
    graph_rounds: PositiveInt = setting(3, resume="weights")
    """Rounds of message passing over a `Graph`: how many edges away a node can see."""
    shared: bool | None = setting(None, resume="weights")
    """Whether actor and critic share their encoder and hidden layers. `null` shares them for
    images, unless `critic_hidden` is set."""
    dense_critic: bool | None = setting(None, resume="weights")
    """Gives the critic dense layers and a linear readout of its own. `null` is `true` for a spiking
    actor that shares no layers, and for a critic with an observation of its own."""
    readout: ReadoutConfig = field(default_factory=ReadoutConfig)
    """The last layer. `readout: leaky` is short for its `kind`."""
    spiking: SpikingConfig = setting(SpikingConfig(), unused=_NOT_SPIKING)
    """The neurons of `kind: spiking`."""
    normalize_observations: (
        bool | Literal["auto", "vectors"] | dict[str, bool | Literal["auto"]]
    ) = setting("auto", resume="weights")
    """[Standardise](normalization.md) observations by running statistics, which are saved with the
    agent. `auto` leaves masks, labels and pixels intact, `true` takes every component, and
    `vectors` every `Box` but bytes. A mapping sets it for each key of a `Dict`."""
    input_range: InputRange | None = setting(None, resume="weights")
    """Observations enter as `(x - low) / (high - low)`, unclipped."""
    class_path: str | None = setting(None, resume="weights", compare_by=_without_module)
    """Your own module in place of the hidden layers."""
    init_args: dict[str, Any] = setting({}, resume="weights")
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
        """Whether a normaliser is asked for by name. `auto` gives way to other settings."""
        return self.normalize_observations not in (False, "auto")


def _conflict(key: str, other: str) -> SettingError:
    return SettingError(f"network.{key}", f"network.{key} cannot be used with network.{other}")
