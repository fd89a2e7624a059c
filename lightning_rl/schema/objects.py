"""Storing Python objects, such as the arguments of an env, as plain data with their types."""

import base64
import dataclasses
import enum
import functools
import io
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from lightning_rl.errors import InputError
from lightning_rl.schema.scalars import Reference, from_numpy

TYPE = "__type__"
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_SPACE_ARGUMENTS = {
    "Box": ("low", "high", "dtype"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start", "dtype"),
    "MultiBinary": ("n",),
    "Dict": ("spaces",),
    "Tuple": ("spaces",),
}


def pack(value: Any) -> Any:
    """Dicts, lists and scalars, from which `unpack` makes an equal value of the same type."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return _pack_call(kind, value.value)
    if value is None or kind in (bool, int, float):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.generic):
        return from_numpy(value)
    if kind is list:
        return [pack(item) for item in value]
    if kind is dict and all(isinstance(key, str | int | float | None) for key in value):
        return {pack(key): pack(item) for key, item in value.items()}
    if kind is dict:
        return {TYPE: "dict", "items": [[pack(key), pack(item)] for key, item in value.items()]}
    if kind in _CONTAINERS.values():
        items = value if kind is tuple else sorted(value, key=repr)
        return {TYPE: kind.__name__, "items": [pack(item) for item in items]}
    if kind is range:
        return _pack_call(range, value.start, value.stop, value.step)
    if isinstance(value, PurePath):
        return _pack_call(Path, str(value))
    if kind is np.ndarray and not value.dtype.hasobject:
        file = io.BytesIO()
        np.save(file, value, allow_pickle=False)
        return {TYPE: "array", "npy": base64.b64encode(file.getvalue()).decode()}
    class_path = f"{kind.__module__}.{kind.__name__}"  # compared by name, not to import torch
    if class_path == "torch.Tensor":
        return _pack_call("torch:as_tensor", value.numpy(force=True), device=str(value.device))
    if class_path == "torch.device":
        return _pack_call(kind, str(value))
    if kind.__module__.startswith("gymnasium.spaces.") and kind.__name__ in _SPACE_ARGUMENTS:
        names = _SPACE_ARGUMENTS[kind.__name__]
        given = {name: getattr(value, name) for name in names}
        if "dtype" in given:
            given["dtype"] = str(value.dtype)
        if kind.__name__ == "Dict":  # as pairs, whose order it keeps
            given["spaces"] = list(value.spaces.items())
        return _pack_call(kind, **given)
    if kind is functools.partial:
        return _pack_call(kind, value.func, *value.args, **value.keywords)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _pack_call(kind, *value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return _pack_call(kind, **{name: getattr(value, name) for name in fields})
    if callable(value) and _is_importable(value):
        return {TYPE: "name", "path": str(Reference.to(value))}
    return {TYPE: "lost", "was": kind.__name__}


def _pack_call(function: Any, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    named = {TYPE: "name", "path": function} if isinstance(function, str) else pack(function)
    return {TYPE: "call", "function": named, "args": pack(list(args)), "kwargs": pack(kwargs)}


def _is_importable(function: Any) -> bool:
    """Not a lambda, a local function, or a method that belongs to an object."""
    owner = getattr(function, "__self__", None)
    is_free = owner is None or isinstance(owner, type | type(math))
    return is_free and "<" not in getattr(function, "__qualname__", "<")


def unpack(packed: Mapping[str, Any], import_object: Callable[[str], Any]) -> Any:
    """Rebuild a value that `pack` marked with `TYPE`, whose own parts are already unpacked."""
    match packed[TYPE]:
        case "dict":
            return dict(packed["items"])
        case "array":
            return np.load(io.BytesIO(base64.b64decode(packed["npy"])), allow_pickle=False)
        case "name":
            return import_object(packed["path"])
        case "call":
            return packed["function"](*packed["args"], **packed["kwargs"])
        case name if name in _CONTAINERS:
            return _CONTAINERS[name](packed["items"])
    raise InputError(
        f"an argument was a {packed.get('was')}, which a checkpoint cannot hold; give it again"
    )


def lost_arguments(plain: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The key and type of each value in a stored config that `pack` could not keep."""
    if isinstance(plain, dict) and plain.get(TYPE) == "lost":
        yield key, plain["was"]
    elif isinstance(plain, dict | list):
        is_packed = isinstance(plain, dict) and TYPE in plain
        for name, item in plain.items() if isinstance(plain, dict) else enumerate(plain):
            for inner, kind in lost_arguments(item, f"{key}.{name}" if key else str(name)):
                yield key if is_packed else inner, kind
