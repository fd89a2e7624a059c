"""Observations of any supported space, as one array."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from lightning_rl.errors import InputError

LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SMALLEST_PLAIN_IMAGE = 32


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space, and where it lies in the flattened observation."""

    name: str
    space: spaces.Space
    columns: slice

    @property
    def is_bytes(self) -> bool:
        """Whether this holds values from 0 to 255, as pixels and console memory do."""
        space = self.space
        return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255

    @property
    def is_image(self) -> bool:
        """Bytes with three axes, or any array with two long axes and at most one more."""
        shape = self.space.shape or ()
        if not isinstance(self.space, spaces.Box) or len(shape) not in (2, 3):
            return False
        return (self.is_bytes and len(shape) == 3) or sorted(shape)[-2] >= _SMALLEST_PLAIN_IMAGE


class ObservationCodec:
    """Turns a raw observation into the single array that rollouts store and networks read.

    A `Box` keeps its shape, and stays `uint8` if it is. Any other space is flattened to `float32`
    in the space's own key order, with discrete values one-hot.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.parts: list[Part] = []
        self.size = 0
        for name, leaf in _leaves(space, "observation"):
            start, self.size = self.size, self.size + spaces.flatdim(leaf)
            self.parts.append(Part(name, leaf, slice(start, self.size)))
        if not self.size:
            raise InputError(f"the observation space {space} is empty")
        self._is_box = isinstance(space, spaces.Box)
        self.shape: tuple[int, ...] = (self._is_box and space.shape) or (self.size,)
        self.dtype = np.uint8 if self._is_box and space.dtype == np.uint8 else np.float32

    def encode(self, observation: Any) -> np.ndarray:
        """A copy of `observation` with this codec's shape and dtype."""
        try:
            flat = observation if self._is_box else spaces.flatten(self.space, observation)
            array = np.array(flat, dtype=self.dtype)
            if array.shape == self.shape or array.size == max(array.shape, default=1) == self.size:
                return array.reshape(self.shape)
            cause = f"its shape is {array.shape}"
        except (ValueError, TypeError, KeyError, IndexError) as error:
            cause = f"{type(error).__name__}: {error}"
        raise InputError(f"an observation does not fit its space {self.space}: {cause}")

    def describe_non_finite(self, encoded: np.ndarray) -> str:
        """Which field of one encoded observation is NaN or infinite, and its value."""
        flat = encoded.reshape(math.prod(self.shape))
        column = int(np.flatnonzero(~np.isfinite(flat))[0])
        part = next(part for part in self.parts if column < part.columns.stop)
        return f"{part.name}[{column - part.columns.start}] = {flat[column]}"


def _leaves(space: spaces.Space, name: str) -> Iterator[tuple[str, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _leaves(child, f"{name}[{key!r}]")
    elif isinstance(space, LEAF_SPACES):
        yield name, space
    else:
        raise InputError(
            f"{name} has the unsupported space {space}; use Box, Discrete, MultiDiscrete or "
            "MultiBinary, or a Dict or Tuple of them"
        )
