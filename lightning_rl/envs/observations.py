"""Observations of any supported space, as one array."""

import functools
import math
from dataclasses import dataclass
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from lightning_rl.envs.spaces import Path, leaves, path_name
from lightning_rl.errors import InputError

LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SMALLEST_PLAIN_IMAGE = 32
_LARGEST_EXACT_INTEGER = 2**24  # in float32


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space, and where it lies in the flattened observation."""

    path: Path
    space: spaces.Space
    columns: slice

    @property
    def name(self) -> str:
        return path_name("observation", self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        """Its shape once encoded, which is one axis for a scalar or for one-hot values."""
        keeps_shape = isinstance(self.space, spaces.Box | spaces.MultiBinary)
        return (keeps_shape and self.space.shape) or (self.columns.stop - self.columns.start,)

    @property
    def is_bytes(self) -> bool:
        """Whether this holds values from 0 to 255, as pixels and console memory do."""
        space = self.space
        return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255

    @property
    def has_units(self) -> bool:
        """Whether its numbers are measurements, in whatever units: not bytes, bits or labels."""
        return isinstance(self.space, spaces.Box) and not self.is_bytes

    @property
    def needs_float64(self) -> bool:
        """Whether its space has members that `float32` would round."""
        if not isinstance(self.space, spaces.Box):
            return False
        low, high = self.space.low, self.space.high
        if low.dtype.kind == "f":
            return low.dtype.itemsize > 4
        return max(-int(low.min(initial=0)), int(high.max(initial=0))) > _LARGEST_EXACT_INTEGER

    @property
    def is_frame_stack(self) -> bool:
        """Whether it is frames with channels of their own, stacked along a first axis."""
        shape = self.shape
        return len(shape) == 4 and (self.is_bytes or sorted(shape)[-2] >= _SMALLEST_PLAIN_IMAGE)

    @property
    def is_image(self) -> bool:
        """Whether it is bytes with three axes, or has two long axes and at most one more."""
        shape = self.space.shape or ()
        if not isinstance(self.space, spaces.Box) or len(shape) not in (2, 3):
            return False
        return (self.is_bytes and len(shape) == 3) or sorted(shape)[-2] >= _SMALLEST_PLAIN_IMAGE


class ObservationCodec:
    """Turns a raw observation into the single array that rollouts store and networks read.

    A `Box` keeps its shape, and stays `uint8` if it is. Any other space is flattened in the
    space's own key order, with discrete values one-hot. Numbers are `float32`, or `float64` if a
    part needs that.

    Attributes:
        space: The observation space.
        parts: Its leaves, in the order of their columns.
        size: How many numbers an encoded observation has.
        shape: The shape of an encoded observation.
        dtype: Its NumPy type.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.parts: list[Part] = []
        self.size = 0
        for path, leaf in leaves(space):
            if not isinstance(leaf, LEAF_SPACES):
                name = path_name("observation", path)
                raise InputError(
                    f"{name} has the unsupported space {leaf}; use Box, Discrete, "
                    "MultiDiscrete or MultiBinary, or a Dict or Tuple of them"
                )
            start, self.size = self.size, self.size + spaces.flatdim(leaf)
            self.parts.append(Part(path, leaf, slice(start, self.size)))
        if not self.size:
            raise InputError(f"the observation space {space} is empty")
        self._is_box = isinstance(space, spaces.Box)
        self.shape: tuple[int, ...] = (self._is_box and space.shape) or (self.size,)
        self.dtype: Any = np.float64 if any(x.needs_float64 for x in self.parts) else np.float32
        if self._is_box and space.dtype == np.uint8:
            self.dtype = np.uint8
        self._dtype = np.dtype(self.dtype)  # which is quicker to compare

    @property
    def layout(self) -> list[tuple[Any, ...]]:
        """What two spaces must share for one network to read both."""
        return [(part.path, *_layout(part)) for part in self.parts]

    def is_encoded(self, observation: Any) -> bool:
        """Whether `encode` would only copy it."""
        is_array = self._is_box and type(observation) is np.ndarray
        return is_array and observation.shape == self.shape and observation.dtype == self._dtype

    def encode(self, observation: Any) -> np.ndarray:
        """Encode one observation.

        Args:
            observation: A member of the space, as one env returned it.

        Returns:
            A new array of this codec's `shape` and `dtype`.

        Raises:
            InputError: If the observation does not fit the space.
        """
        if self.is_encoded(observation):
            return observation.copy()
        encoded: list[np.ndarray] = []
        try:
            if self._is_box:
                return _encode_leaf(self.space, observation, self.dtype).reshape(self.shape)
            for part in self.parts:
                leaf = functools.reduce(getitem, part.path, observation)
                encoded.append(_encode_leaf(part.space, leaf, self.dtype))
            return np.concatenate(encoded, axis=None)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            part = self.parts[len(encoded)]
            where = f", at {part.name}" if part.path else ""
            raise InputError(
                f"an observation does not fit its space {part.space}{where}: {error!r}"
            ) from None

    def describe_non_finite(self, encoded: np.ndarray) -> str:
        """Name the field of one encoded observation that is NaN or infinite, and its value."""
        flat = encoded.reshape(math.prod(self.shape))
        column = int(np.flatnonzero(~np.isfinite(flat))[0])
        part = next(part for part in self.parts if column < part.columns.stop)
        if isinstance(part.space, spaces.Discrete | spaces.MultiDiscrete):
            return f"{part.name} is not in {part.space}"
        return f"{part.name}[{column - part.columns.start}] = {flat[column]}"


def _layout(part: Part) -> tuple[Any, ...]:
    """A box's bounds are left out, since they do not enter its encoding."""
    is_box = isinstance(part.space, spaces.Box)
    return (part.space.shape, part.is_bytes) if is_box else (part.space,)


def _encode_leaf(space: spaces.Space, value: Any, dtype: Any) -> np.ndarray:
    """Gymnasium's `flatten`, after checks for a wrong shape or an index outside the space."""
    array = np.asarray(value)
    if array.shape != space.shape:
        if not array.size == max(array.shape, default=1) == math.prod(space.shape or ()):
            raise ValueError(f"shape {array.shape} where {space.shape} was expected")
        array = array.reshape(space.shape or ())
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        whole = array.astype(np.int64)
        if np.any((whole != array) | (whole < space.start) | (whole >= space.start + count)):
            raise ValueError(f"{value} is not in {space}")
        array = np.asarray(spaces.flatten(space, whole))
    encoded = array.astype(dtype)
    if dtype == np.uint8 != array.dtype and not np.array_equal(encoded, array):
        raise ValueError("values that are not whole numbers from 0 to 255")
    return encoded
