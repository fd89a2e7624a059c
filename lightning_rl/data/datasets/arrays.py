"""Converting between Minari's episodes, with an array per leaf of a space, and encoded rows."""

import functools
import math
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.spaces import Path, path_name
from lightning_rl.errors import InputError


def encode_observations(codec: ObservationCodec, stored: Any, count: int) -> np.ndarray:
    """`codec.encode`, for `count` observations at once."""
    columns = []
    for part in codec.parts:
        values, space = functools.reduce(getitem, part.path, stored), part.space
        if isinstance(space, spaces.Text):
            values = [part.encode(text, codec.dtype) for text in values]
            space = spaces.Box(0, np.inf, part.shape)
        values = _rows(values, count, space, part.name)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            labels = ActionCodec.of(space)
            indices = _indices(labels, values, part.name).T
            sizes = labels.choices or ()
            values = np.hstack(
                [x[:, None] == range(n) for x, n in zip(indices, sizes, strict=True)]
            )
        columns.append(finite(values, part.name, codec.dtype))
    return np.hstack(columns).reshape(count, *codec.shape)


def decode_observations(codec: ObservationCodec, encoded: np.ndarray) -> Any:
    """The inverse of `encode_observations`."""
    flat = encoded.reshape(len(encoded), -1)
    columns = {part.path: flat[:, part.columns] for part in codec.parts}

    def decode(space: spaces.Space, path: Path) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: decode(child, (*path, key)) for key, child in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(decode(child, (*path, i)) for i, child in enumerate(space))
        values = columns[path]
        if isinstance(space, spaces.Text):
            return [x.astype("<u4").tobytes().decode("utf-32-le").rstrip("\0") for x in values]
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            labels = ActionCodec.of(space)
            parts = np.split(values, np.cumsum(labels.choices or ())[:-1], 1)
            return labels.decode(np.stack([one_hot.argmax(1) for one_hot in parts], 1))
        return values.reshape(-1, *(space.shape or ())).astype(space.dtype)

    return decode(codec.space, ())


def encode_actions(codec: ActionCodec, stored: Any, count: int) -> np.ndarray:
    """The inverse of `codec.decode`: the outputs, `[count, size]`, that give these actions."""
    columns = []
    for path, leaf, _ in codec.leaves():
        name = path_name("action", path)
        values = _rows(functools.reduce(getitem, path, stored), count, leaf.space, name)
        if leaf.choices:
            columns.append(_indices(leaf, values, name))
        else:
            columns.append(
                finite((values - leaf.offset) / np.where(leaf.scale, leaf.scale, 1), name)
            )
    return np.hstack(columns, dtype=np.int64 if codec.choices else np.float32)


def finite(values: np.ndarray, name: str, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Convert `values` to `dtype`, and raise `InputError` if any is not finite in either."""
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(dtype)
    is_finite = np.isfinite(values) & np.isfinite(converted)
    if not is_finite.all():
        where = tuple(np.argwhere(~is_finite)[0])
        raise InputError(f"{name} is not finite at step {where[0]}: {values[where]}")
    return converted


def _rows(stored: Any, count: int, space: spaces.Space, name: str) -> np.ndarray:
    values, shape = np.asarray(stored), (count, *(space.shape or ()))
    if values.shape[:1] != (count,) or values.size != math.prod(shape):
        raise InputError(f"{name} has the shape {values.shape}, where {shape} was expected")
    return values.reshape(count, -1)


def _indices(codec: ActionCodec, values: np.ndarray, name: str) -> np.ndarray:
    indices = finite(values, name, np.int64) - codec.offset.astype(np.int64)
    is_wrong = (indices + codec.offset != values) | (indices < 0) | (indices >= codec.choices)
    if is_wrong.any():
        step = is_wrong.any(1).argmax()
        raise InputError(f"{name} is not in {codec.space} at step {step}: {values[step]}")
    return indices
