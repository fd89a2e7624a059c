"""Encoders: from flat observations, `[..., observation size]`, to features `[..., size]`."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec, Part
from lightning_rl.errors import SettingError
from lightning_rl.nn.cells import OneHotCell
from lightning_rl.nn.config import NetworkConfig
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
    if images:
        encoder = PartsEncoder(codec.parts, images)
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
    grids = [part for part in codec.parts if len(part.space.shape or ()) in (2, 3, 4)]
    if not grids:
        raise SettingError(
            "network.encoder", f"network.encoder=cnn needs an image, and {codec.space} has none"
        )
    return grids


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
    """Passes `module` a dict of tensors `[batch, *part.shape]`, nested like the space."""

    def __init__(self, module: nn.Module, codec: ObservationCodec) -> None:
        super().__init__()
        if not isinstance(codec.space, spaces.Dict | spaces.Tuple):
            raise SettingError(
                "network.encoder", f"network.encoder takes a dict, but {codec.space} has no parts"
            )
        self.module = module
        self.layout = [(part.path, part.columns, part.shape) for part in codec.parts]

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
    """

    layer_norm = False  # over each layer's outputs, with no weights of its own

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.frames = shape[0] if len(shape) == 4 else 1
        self.shape = shape[-3:] if len(shape) >= 3 else (1, *shape)
        self.channels_last = self.shape[2] < self.shape[0]
        channels, *sides = (self.shape[2], *self.shape[:2]) if self.channels_last else self.shape
        channels *= self.frames
        if min(sides) >= _SMALLEST_NATURE_IMAGE:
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


class PartsEncoder(nn.Module):
    """Encodes each of `images` with its own CNN, and concatenates the other parts unchanged."""

    def __init__(self, parts: list[Part], images: list[Part]) -> None:
        super().__init__()
        self.columns = [part.columns for part in parts]
        self.parts = nn.ModuleList()
        for part in parts:
            shape = part.space.shape or ()
            is_image = any(part is image for image in images)
            self.parts.append(Reshaped(ConvEncoder(shape), shape) if is_image else nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.parts, self.columns, strict=True)
        return torch.cat([encoder(x[..., columns]) for encoder, columns in pairs], -1)
