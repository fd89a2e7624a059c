"""Checking, copying and encoding what a vector env returns, without reading from its device."""

import contextlib
import functools
import math
from collections.abc import Mapping
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.arrays import Array, convert, like, namespace, select
from lightning_rl.envs.observations import ObservationCodec, Part
from lightning_rl.errors import InputError

# NumPy's letters for the kinds of dtype that a field may have, and what messages call them.
BOOLEANS, INTEGERS, FLOATS, NUMBERS = "b", "biu", "f", "biuf"
_WANTED = {BOOLEANS: "bool", INTEGERS: "integers", FLOATS: "floats", NUMBERS: "real numbers"}


class BatchReader:
    """Holds every field to the library and device of the first one that it is shown."""

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.example: Array = None
        self._first_field = ""
        self._constants: dict[Any, Array] = {}

    def check(self, field: str, value: Any, shape: tuple[int, ...], kinds: str) -> Array:
        """`value`, if it is an array with one row of this `shape` for each env."""
        if not isinstance(value, np.ndarray | Tensor):
            raise InputError(f"{field} is a {type(value).__name__}, not a NumPy array or a tensor")
        if self.example is None:
            self.example = namespace(value).empty(0, device=value.device)
            self._first_field = field
        if value.device != self.example.device:  # NumPy's "cpu" is not equal to torch's
            raise InputError(
                f"{field} is {_place(value)}, but {self._first_field} is {_place(self.example)}; "
                "they must be of one kind, on one device"
            )
        if value.shape != (self.num_envs, *shape):
            raise InputError(
                f"{field} has shape {list(value.shape)}, not {[self.num_envs, *shape]}, whose "
                "first axis is num_envs"
            )
        if _kind(value) not in kinds:
            raise InputError(f"{field} has dtype {value.dtype}, not {_WANTED[kinds]}")
        return value

    def holds_objects(self, value: Any) -> bool:
        """Whether it has an object for each env, as in the `info` of Gymnasium's vector envs."""
        is_numpy = isinstance(value, np.ndarray) and isinstance(self.example, np.ndarray)
        return is_numpy and value.dtype == object and value.shape == (self.num_envs,)

    def flags(self, field: str, value: Any) -> Array:
        return convert(self.check(field, value, (), BOOLEANS), bool)

    def observation(self, field: str, value: Any, codec: ObservationCodec) -> Array:
        """What `codec.encode` would make of each env's observation."""
        if isinstance(codec.space, spaces.Box):
            array = convert(self._leaf(field, value, codec.parts[0]), codec.dtype)
            return array if codec.space.shape else array[:, None]
        columns = []
        for part in codec.parts:
            name = field + part.name.removeprefix("observation")
            try:
                leaf = functools.reduce(_child, part.path, value)
            except (LookupError, TypeError):
                raise InputError(f"{name} is missing, though its space has it") from None
            leaf = self._leaf(name, leaf, part).reshape(self.num_envs, -1)
            is_index = isinstance(part.space, spaces.Discrete | spaces.MultiDiscrete)
            columns.append(self._one_hot(leaf, part) if is_index else convert(leaf, np.float32))
        return namespace(self.example).concat(columns, axis=1)

    def _leaf(self, field: str, value: Any, part: Part) -> Array:
        space = part.space
        kinds = FLOATS if np.dtype(space.dtype).kind == "f" else INTEGERS
        array = self.check(field, value, space.shape or (), kinds)
        is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
        if is_bytes and array.dtype != namespace(array).uint8:  # wider integers would wrap around
            raise InputError(f"{field} has dtype {array.dtype}, not uint8 as in its space")
        return array

    def _one_hot(self, indices: Array, part: Part) -> Array:
        """A row with a stray index becomes NaN, which the collector then reports."""
        if id(part) not in self._constants:
            space: Any = part.space
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            columns = np.arange(len(counts)).repeat(counts)
            values = np.concatenate(list(map(np.arange, counts))) + np.ravel(space.start)[columns]
            self._constants[id(part)] = like(np.stack([columns, values]), indices)
        columns, values = self._constants[id(part)]
        hot = convert(indices[:, columns] == values, np.float32)
        return select(hot.sum(1) == indices.shape[1], hot, math.nan)

    def mask(self, field: str, value: Any, codec: ActionCodec) -> Array:
        """What `codec.encode_mask` would make of each env's mask, but with empty rows left so."""
        choices, xp = codec.choices or (), namespace(self.example)
        if self.holds_objects(value):  # each env gave a tuple
            ones = np.ones(sum(choices))
            return np.stack([codec.encode_mask(ones if x is None else x, True) for x in value])
        if isinstance(value, tuple | list) and len(value) == len(choices):
            parts = zip(value, choices, strict=True)
            value = xp.concat([self.check(field, x, (n,), NUMBERS) for x, n in parts], axis=1)
        space = codec.space
        if isinstance(space, spaces.MultiBinary) and np.shape(value)[1:] == space.shape:
            bits = self.check(field, value, space.shape, NUMBERS).reshape(self.num_envs, -1)
            return xp.stack([bits != 1, bits != 0], 2)  # 0 and 1 force that value; 2 leaves it free
        exists = self.choices(codec)
        if "places" not in self._constants:
            places = codec.exists.cumsum().reshape(codec.exists.shape) - 1
            self._constants["places"] = like(places, self.example)
        allowed = self.check(field, value, (sum(choices),), NUMBERS) == 1
        return allowed[:, self._constants["places"]] & exists

    def choices(self, codec: ActionCodec) -> Array:
        """The mask `[size, max(choices)]` that allows everything."""
        if "exists" not in self._constants:
            self._constants["exists"] = like(codec.exists, self.example)
        return self._constants["exists"]

    def metrics(
        self, given: Mapping[str, Any], place: str = "info['episode_metrics']"
    ) -> dict[str, Array]:
        """`info["episode_metrics"]`, where Gymnasium's `_name` says which envs gave `name`."""
        if not isinstance(given, Mapping):
            raise InputError(f"{place} is a {type(given).__name__}, not a dict of arrays by name")
        metrics = {}
        for name, value in given.items():
            if not (name.startswith("_") and name[1:] in given):
                if self.holds_objects(value):
                    with contextlib.suppress(TypeError, ValueError):  # `check` then refuses it
                        value = value.astype(float)
                field = f"{place}[{name!r}]"
                value = convert(self.check(field, value, (), NUMBERS), np.float64)
                if (has := given.get(f"_{name}")) is not None:
                    value = select(self.flags(f"{place}['_{name}']", has), value, math.nan)
                metrics[name] = value
        return metrics


def _child(value: Any, key: str | int) -> Any:
    if isinstance(value, np.ndarray | Tensor):  # indexing it would pick an env
        raise TypeError
    return getitem(value, key)


def _kind(array: Array) -> str:
    if isinstance(array, np.ndarray):
        return array.dtype.kind
    if array.dtype == torch.bool:
        return "b"
    return "f" if array.is_floating_point() else "c" if array.is_complex() else "i"


def _place(array: Array) -> str:
    return (
        "a NumPy array" if isinstance(array, np.ndarray) else f"a tensor on device {array.device}"
    )
