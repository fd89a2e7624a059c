"""Observations of any supported space, as one array."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from lightning_rl.envs.spaces import Path, leaves, max_edges_of, max_items_of, path_name
from lightning_rl.errors import InputError, SettingError

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_PADDED_SPACES = (spaces.Sequence, spaces.Graph, spaces.Text)
_SMALLEST_PLAIN_IMAGE = 32
_LARGEST_EXACT_INTEGER = 2**24  # in float32


@dataclass(frozen=True)
class Table:
    """The padded items of a `Sequence`, or the nodes or edges of a `Graph`.

    An empty slot is a row of zeros. A filled one has a 1, for an edge the indices of its source
    and its target, and then the encoded item.

    Attributes:
        name: `items`, `nodes` or `edges`.
        slots: The number of rows.
        item: The codec of one item, or None for edges that have no features.
        start: Its first column in the flattened observation.
    """

    name: str
    slots: int
    item: "ObservationCodec | None"
    start: int

    @property
    def header(self) -> int:
        """The numbers in a row before the item."""
        return 3 if self.name == "edges" else 1

    @property
    def width(self) -> int:
        """The size of a row."""
        return self.header + (self.item.size if self.item else 0)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.slots * self.width)

    def pad(self, filled: np.ndarray, owner: str, dtype: Any) -> np.ndarray:
        """Make the table from what follows the 1 in each filled row."""
        if len(filled) > self.slots:
            key = "env.max_edges" if self.name == "edges" else "env.max_items"
            problem = f"{owner} has {len(filled)} {self.name}, more than {key}={self.slots}"
            raise SettingError(key, f"{problem}; raise that")
        rows = np.zeros((self.slots, self.width), dtype)
        rows[: len(filled), 0], rows[: len(filled), 1:] = 1, filled
        return rows


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space, and where it lies in the flattened observation."""

    path: Path
    space: spaces.Space
    columns: slice
    tables: tuple[Table, ...] = ()  # of a `Sequence` or a `Graph`

    @property
    def name(self) -> str:
        return path_name("observation", self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        """Its shape once encoded, which is one axis for a scalar or for one-hot values."""
        keeps_shape = isinstance(self.space, spaces.Box | spaces.MultiBinary)
        return (keeps_shape and self.space.shape) or (self.columns.stop - self.columns.start,)

    @property
    def is_padded(self) -> bool:
        """Whether its members differ in size: it is a `Sequence`, a `Graph` or `Text`."""
        return isinstance(self.space, _PADDED_SPACES)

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
            return any(x.item and x.item.dtype == np.float64 for x in self.tables)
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

    def encode(self, value: Any, dtype: Any) -> np.ndarray:
        """Encode this part of one observation, in any shape."""
        if isinstance(self.space, spaces.Text):
            return _encode_text(value, self.space.max_length, dtype)
        if not self.tables:
            return _encode_array(self.space, value, dtype)
        table, *edges = self.tables
        assert table.item is not None
        if edges:
            items = table.item.encode_stacked(value.nodes)
        elif self.space.stack:  # type: ignore[attr-defined]
            items = table.item.encode_stacked(value)
        else:
            items = table.item.encode_each(value)
        filled = [items, *(_encode_edges(x, value, len(items)) for x in edges)]
        pairs = zip(self.tables, filled, strict=True)
        return np.concatenate([x.pad(rows, self.name, dtype) for x, rows in pairs], axis=None)


class ObservationCodec:
    """Turns a raw observation into the single array that rollouts store and networks read.

    A `Box` keeps its shape, and stays `uint8` if it is. Any other space is flattened in the
    space's own key order, with discrete values one-hot. A `Sequence` or `Graph` is padded as
    `Table` describes, and `Text` is its code points, padded with zeros. Numbers are `float32`, or
    `float64` if a part needs that.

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
            self.parts.append(_make_part(path, leaf, self.size))
            self.size = self.parts[-1].columns.stop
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
        """What two spaces must share for the same weights to read both. Padding may differ."""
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
                return _encode_array(self.space, observation, self.dtype).reshape(self.shape)
            for part in self.parts:
                leaf = functools.reduce(getitem, part.path, observation)
                encoded.append(part.encode(leaf, self.dtype))
            return np.concatenate(encoded, axis=None)
        except SettingError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            part = self.parts[len(encoded)]
            where = f", at {part.name}" if part.path else ""
            raise InputError(
                f"an observation does not fit its space {part.space}{where}: {error!r}"
            ) from None

    def encode_each(self, items: Any) -> np.ndarray:
        """Encode a list of members of a space of arrays, as rows `[item, size]`."""
        return self._encode_items(
            [functools.reduce(getitem, part.path, x) for x in items] for part in self.parts
        )

    def encode_stacked(self, items: Any) -> np.ndarray:
        """As `encode_each`, for members whose arrays are stacked along a first axis."""
        return self._encode_items(functools.reduce(getitem, x.path, items) for x in self.parts)

    def _encode_items(self, stacks: Iterable[Any]) -> np.ndarray:
        pairs = zip(self.parts, stacks, strict=True)
        return np.hstack([_encode_stack(part, stack, self.dtype) for part, stack in pairs])

    def describe_non_finite(self, encoded: np.ndarray) -> str:
        """Name the field of one encoded observation that is NaN or infinite, and its value."""
        flat = encoded.reshape(math.prod(self.shape))
        column = int(np.flatnonzero(~np.isfinite(flat))[0])
        part = next(part for part in self.parts if column < part.columns.stop)
        if isinstance(part.space, spaces.Discrete | spaces.MultiDiscrete):
            return f"{part.name} is not in {part.space}"
        for table in part.tables:
            if column < table.columns.stop:
                slot = (column - table.start) // table.width
                return f"{part.name} has {flat[column]} in {table.name}[{slot}]"
        return f"{part.name}[{column - part.columns.start}] = {flat[column]}"


def _make_part(path: Path, space: spaces.Space, start: int) -> Part:
    name, room = path_name("observation", path), max_items_of(space)
    tables: tuple[Table, ...]
    if isinstance(space, _ARRAY_SPACES):
        return Part(path, space, slice(start, start + spaces.flatdim(space)))
    if isinstance(space, spaces.Text):
        return Part(path, space, slice(start, start + space.max_length))
    if isinstance(space, spaces.Sequence):
        tables = (Table("items", room, _item_codec(space.feature_space, name), start),)
    elif isinstance(space, spaces.Graph):
        nodes = Table("nodes", room, _item_codec(space.node_space, name), start)
        edge = space.edge_space
        is_plain = edge is None or (isinstance(edge, spaces.Discrete) and edge.n == 1)
        item = None if is_plain else _item_codec(edge, name)
        tables = nodes, Table("edges", max_edges_of(space), item, nodes.columns.stop)
    else:
        raise InputError(
            f"{name} has the unsupported space {space}; use Box, Discrete, MultiDiscrete, "
            "MultiBinary, Sequence, Graph or Text, or a Dict or Tuple of them, or leave it out "
            "with env.observation_keys"
        )
    return Part(path, space, slice(start, tables[-1].columns.stop), tables)


def _item_codec(space: Any, name: str) -> ObservationCodec:
    if not all(isinstance(leaf, _ARRAY_SPACES) for _, leaf in leaves(space)):
        raise InputError(
            f"the items of {name} have the unsupported space {space}; use Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Dict or Tuple of them"
        )
    return ObservationCodec(space)


def _layout(part: Part) -> tuple[Any, ...]:
    """A box's bounds are left out, since they do not enter its encoding."""
    if part.is_padded:
        return getattr(part.space, "stack", None), [x.item and x.item.layout for x in part.tables]
    is_box = isinstance(part.space, spaces.Box)
    return (part.space.shape, part.is_bytes) if is_box else (part.space,)


def _encode_array(space: spaces.Space, value: Any, dtype: Any) -> np.ndarray:
    """Gymnasium's `flatten`, after checks for a wrong shape or an index outside the space."""
    array = np.asarray(value)
    if array.shape != space.shape:
        if not array.size == max(array.shape, default=1) == math.prod(space.shape or ()):
            raise ValueError(f"shape {array.shape} where {space.shape} was expected")
        array = array.reshape(space.shape or ())
    return _convert(space, array, dtype)


def _encode_stack(part: Part, values: Any, dtype: Any) -> np.ndarray:
    """As `_encode_array`, for values with a first axis of items. It gives `[item, size]`."""
    array, shape = np.asarray(values), part.space.shape or ()
    if array.shape[1:] != shape and array.size != len(array) * math.prod(shape):
        raise ValueError(f"items of shape {array.shape[1:]} where {shape} was expected")
    encoded = _convert(part.space, array.reshape(len(array), *shape), dtype)
    return encoded.reshape(len(array), part.columns.stop - part.columns.start)


def _convert(space: spaces.Space, array: np.ndarray, dtype: Any) -> np.ndarray:
    """Convert members of a space of arrays, with any leading axes. Labels become one-hot."""
    if isinstance(space, spaces.Discrete):
        one_hot = array[..., None] == np.arange(int(space.start), int(space.start) + int(space.n))
        if np.count_nonzero(one_hot) < array.size:
            raise ValueError(f"{array} is not in {space}")
        return one_hot.astype(dtype)
    if isinstance(space, spaces.MultiDiscrete):
        counts = space.nvec.ravel().astype(np.int64)
        labels = array.reshape(-1, len(counts))
        whole = labels.astype(np.int64)
        index = whole - space.start.ravel().astype(np.int64)
        if np.any((labels != whole) | (index < 0) | (index >= counts)):
            raise ValueError(f"{array} is not in {space}")
        one_hot = np.zeros((len(index), counts.sum()), dtype)
        one_hot[np.arange(len(index))[:, None], index + (counts.cumsum() - counts)] = 1
        return one_hot
    encoded = array.astype(dtype)
    if dtype == np.uint8 != array.dtype and not np.array_equal(encoded, array):
        raise ValueError("values that are not whole numbers from 0 to 255")
    return encoded


def _encode_edges(table: Table, graph: Any, nodes: int) -> np.ndarray:
    if graph.edge_links is None or not len(graph.edge_links):
        return np.zeros((0, table.width - 1))
    links = np.asarray(graph.edge_links)
    are_pairs = links.shape[1:] == (2,) and links.dtype.kind in "iu"
    if not are_pairs or links.min() < 0 or links.max() >= nodes:
        raise ValueError(f"edge_links must be pairs of indices into the {nodes} nodes")
    return np.hstack([links, table.item.encode_stacked(graph.edges)]) if table.item else links


def _encode_text(text: Any, length: int, dtype: Any) -> np.ndarray:
    if not isinstance(text, str) or len(text) > length:
        raise ValueError(f"{text!r} is not text of at most {length} characters")
    return np.frombuffer(text.ljust(length, "\0").encode("utf-32-le"), "<u4").astype(dtype)
