"""Encoders: from flat observations, `[..., observation size]`, to features `[..., size]`."""

from dataclasses import replace
from typing import Any, Literal

import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec, Part
from lightning_rl.errors import SettingError
from lightning_rl.nn.cells import OneHotCell
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.sets import SetEncoder, TextEncoder
from lightning_rl.plugins import Plugin, import_object

_SMALLEST_NATURE_IMAGE = 36


def build_encoder(codec: ObservationCodec, config: NetworkConfig) -> tuple[list[nn.Module], int]:
    """Build the encoder that `config.encoder` names, or that suits the observations.

    Args:
        codec: The codec of the observations.
        config: The `network` section.

    Returns:
        The encoder's layers, none for plain vectors, and its number of output features.
    """
    if isinstance(config.encoder, Plugin):
        module = config.encoder.build(codec.space)
        if isinstance(module, OneHotCell) and (config.has_normalizer or config.input_range):
            raise SettingError(
                "network.encoder",
                "OneHotCell reads raw coordinates; turn off network.normalize_observations and "
                "network.input_range",
            )
        if takes_dict(config):
            module = NamedParts(module, codec)
        encoder: nn.Module = Reshaped(module, codec.shape)
        return [encoder], _user_encoder_size(encoder, codec, config)
    images = image_parts(codec, config)
    if config.encoder == "cnn" and not images:
        raise SettingError(
            "network.encoder", f"network.encoder=cnn needs an image, and {codec.space} has none"
        )
    if images or any(part.is_padded for part in codec.parts):
        encoder = PartsEncoder(codec.parts, images, config)
        return [encoder], output_size(encoder, codec.size)
    return [], codec.size


def takes_dict(config: NetworkConfig) -> bool:
    """Return whether the user's encoder takes the observation's parts by name."""
    if not isinstance(config.encoder, Plugin):
        return False
    return bool(getattr(import_object(config.encoder.class_path), "takes_dict", False))


def _user_encoder_size(encoder: nn.Module, codec: ObservationCodec, config: NetworkConfig) -> int:
    try:
        return output_size(encoder, codec.size)
    except (IndexError, TypeError, AttributeError) as error:
        if takes_dict(config) or not isinstance(codec.space, spaces.Dict):
            raise
        raise SettingError(
            "network.encoder",
            f"network.encoder failed on one flat tensor ({error}); to get the parts "
            f"{', '.join(map(str, codec.space))} by name, set takes_dict = True on its class",
        ) from error


def image_parts(codec: ObservationCodec, config: NetworkConfig) -> list[Part]:
    """Return the parts of the observation that go through a convolutional network."""
    if config.encoder != "cnn":
        return [part for part in codec.parts if part.is_image and config.encoder == "auto"]
    return [part for part in codec.parts if len(part.space.shape or ()) in (2, 3, 4)]


def output_size(module: nn.Module, input_size: int) -> int:
    with torch.no_grad():
        return int(module(torch.zeros(2, input_size)).shape[-1])


class Reshaped(nn.Module):
    """Passes `module` its input as `[batch, *shape]`, whatever the leading axes are."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.module = module
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        features = self.module(x.reshape(-1, *self.shape)).flatten(1)
        return features.reshape(*x.shape[:-1], features.shape[-1])


class NamedParts(nn.Module):
    """Passes `module` a dict of tensors `[batch, *part.shape]`, nested like the space.

    A `Sequence` or `Graph` is a dict of its tables, each `[batch, slot, width]`.
    """

    def __init__(self, module: nn.Module, codec: ObservationCodec) -> None:
        super().__init__()
        if not isinstance(codec.space, spaces.Dict | spaces.Tuple) and not codec.parts[0].tables:
            raise SettingError(
                "network.encoder", f"network.encoder takes a dict, but {codec.space} has no parts"
            )
        self.module = module
        self.layout = [(x.path, x.columns, x.shape) for x in codec.parts if not x.tables]
        self.layout += [
            ((*part.path, table.name), table.columns, (table.slots, table.width))
            for part in codec.parts
            for table in part.tables
        ]

    def forward(self, x: Tensor) -> Tensor:
        parts: dict[str | int, Any] = {}
        for path, columns, shape in self.layout:
            parent = parts
            for key in path[:-1]:
                parent = parent.setdefault(key, {})
            parent[path[-1]] = x[:, columns].reshape(-1, *shape)
        return self.module(parts)


class ConvEncoder(nn.Module):
    """The Nature CNN (Mnih et al., 2015), or two 3x3 convolutions for an image too small for it.

    Args:
        shape: That of one image, with or without channels, or of a stack of images. The channels
            are the shorter of an image's first and last axes. A stack's channels are concatenated.
        layer_norm: Whether to normalise each layer's outputs, with no weights of its own. `auto`
            does so for a small image. In a grid of codes, the few cells that matter are otherwise
            lost beside what all observations share.

    Attributes:
        is_nature: Whether the image is large enough for the Nature CNN.
    """

    def __init__(self, shape: tuple[int, ...], layer_norm: bool | Literal["auto"] = "auto") -> None:
        super().__init__()
        self.frames = shape[0] if len(shape) == 4 else 1
        self.shape = shape[-3:] if len(shape) >= 3 else (1, *shape)
        self.channels_last = self.shape[2] < self.shape[0]
        channels, *sides = (self.shape[2], *self.shape[:2]) if self.channels_last else self.shape
        channels *= self.frames
        self.is_nature = min(sides) >= _SMALLEST_NATURE_IMAGE
        self.layer_norm = not self.is_nature if layer_norm == "auto" else layer_norm
        if self.is_nature:
            convolutions = [nn.Conv2d(channels, 32, 8, 4), nn.Conv2d(32, 64, 4, 2)]
            convolutions.append(nn.Conv2d(64, 64, 3))
            features = 512
        else:
            convolutions = [nn.Conv2d(channels, 16, 3, 1, 1), nn.Conv2d(16, 32, 3, 2, 1)]
            features = 128
        self.convolutions = nn.ModuleList(convolutions)
        with torch.no_grad():
            flat_size = self._convolve(torch.zeros(self.frames, *self.shape)).shape[1]
        self.linear = nn.Linear(flat_size, features)

    def forward(self, images: Tensor) -> Tensor:
        return self._normalize(self.linear(self._convolve(images))).relu()

    def _convolve(self, images: Tensor) -> Tensor:
        x = images.reshape(-1, *self.shape)
        x = x.permute(0, 3, 1, 2) if self.channels_last else x
        if self.frames > 1:
            x = x.unflatten(0, (-1, self.frames)).flatten(1, 2)
        x = x.contiguous(memory_format=torch.channels_last)  # the faster layout, also on CPUs
        for convolution in self.convolutions:
            x = self._normalize(convolution(x)).relu_()
        return x.flatten(1)

    def _normalize(self, x: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, x.shape[1:]) if self.layer_norm else x


def resolve_cnn_layer_norm(config: NetworkConfig, network: nn.Module) -> NetworkConfig:
    """Return `config` with what `cnn_layer_norm=auto` came to, which the weights do not show."""
    choices = {x.layer_norm for x in network.modules() if isinstance(x, ConvEncoder)}
    is_settled = config.cnn_layer_norm == "auto" and len(choices) == 1
    return replace(config, cnn_layer_norm=choices.pop()) if is_settled else config


class PartsEncoder(nn.Module):
    """Encodes each part of an observation as suits it, and concatenates the results.

    Each of `images` has its own CNN, and other arrays stay unchanged. The items of a set or a
    graph are read together with the features of all those, so that they can be compared with them.
    """

    def __init__(self, parts: list[Part], images: list[Part], config: NetworkConfig) -> None:
        super().__init__()
        pooled = [part for part in parts if part.tables and config.encoder != "mlp"]
        plain = [part for part in parts if part not in pooled]
        self.columns = [part.columns for part in plain]
        self.parts = nn.ModuleList(_plain_encoder(part, part in images, config) for part in plain)
        with torch.no_grad():
            context_size = self._context(torch.zeros(2, parts[-1].columns.stop)).shape[-1]
        self.sets = nn.ModuleList(SetEncoder(x, context_size, config.graph_rounds) for x in pooled)

    def forward(self, x: Tensor) -> Tensor:
        if not self.sets:
            return self._context(x)
        rows = x.reshape(-1, x.shape[-1])
        context = self._context(rows)
        features = torch.cat([context, *(encoder(rows, context) for encoder in self.sets)], -1)
        return features.reshape(*x.shape[:-1], features.shape[-1])

    def _context(self, x: Tensor) -> Tensor:
        pairs = zip(self.parts, self.columns, strict=True)
        features = [encoder(x[..., columns]) for encoder, columns in pairs]
        return torch.cat(features, -1) if features else x[..., :0]


def _plain_encoder(part: Part, is_image: bool, config: NetworkConfig) -> nn.Module:
    shape = part.space.shape or ()
    if is_image:
        return Reshaped(ConvEncoder(shape, config.cnn_layer_norm), shape)
    return TextEncoder() if isinstance(part.space, spaces.Text) else nn.Identity()
