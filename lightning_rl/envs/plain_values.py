"""An env's values as data that `weights_only=True` can load. Text is refused: it may be secret."""

import datetime
import enum
import math
import random
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

NUMBERS = frozenset({type(None), bool, int, float})
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_EXACT_NUMBERS = {kind.__name__: kind for kind in (Decimal, Fraction)}


class NotPlain(Exception):
    """A value cannot be stored, or cannot be made again."""


@dataclass
class Budget:
    """How much more may be read, in units of the time that one Python value takes."""

    left: float = math.inf

    def spend(self, amount: float) -> None:
        self.left -= amount
        if self.left < 0:
            raise NotPlain


def encode(value: Any, budget: Budget) -> Any:
    """Return a number as it is, and anything else as a tuple that begins with its kind."""
    budget.spend(1)
    if type(value) in NUMBERS:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcmM":
        budget.spend(value.size / 100)
        shape = value.shape if isinstance(value, np.ndarray) else None
        return "numpy", value.dtype.str, shape, value.tobytes().decode("latin-1")
    if isinstance(value, Tensor) and value.dtype != torch.bfloat16:
        budget.spend(value.numel() / 100)
        return "torch", str(value.device), encode(value.numpy(force=True), Budget())
    if type(value) in _COLLECTIONS.values():
        budget.spend(len(value) / 10)
        is_flat = NUMBERS.issuperset(map(type, value))
        items = list(value) if is_flat else [encode(item, budget) for item in value]
        return type(value).__name__, items, getattr(value, "maxlen", None)
    if type(value) is dict:
        return "dict", [(encode_key(key), encode(x, budget)) for key, x in value.items()]
    if isinstance(value, enum.Enum) and value in list(type(value)):
        return "enum", list(type(value)).index(value)
    if isinstance(value, datetime.date):
        return "date", type(value).__name__, value.isoformat()
    if type(value) in _EXACT_NUMBERS.values():
        return type(value).__name__, str(value)
    if type(value) is datetime.timedelta:
        return "timedelta", value.days, value.seconds, value.microseconds
    return "random", type(value).__name__, encode(_random_state(value), Budget())


def encode_key(key: Any) -> Any:
    """Encode the name of an attribute or the key of a dict, which may be text."""
    return ("key", str(key)) if isinstance(key, str) else encode(key, Budget())


def decode(encoded: Any, current: Any = None) -> Any:
    """Make the value again. An enum, a pandas time or a generator needs the `current` one."""
    match encoded:
        case ("numpy", dtype, shape, data):
            array = np.frombuffer(data.encode("latin-1"), dtype)
            return array[0] if shape is None else array.reshape(shape).copy()
        case ("torch", device, array):
            return torch.from_numpy(decode(array)).to(getattr(current, "device", device))
        case ("deque", items, maxlen):
            return deque(map(decode, items), maxlen)
        case (kind, items, None) if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(decode, items))
        case ("dict", items):
            return {decode_key(key): decode(item) for key, item in items}
        case ("enum", index) if isinstance(current, enum.Enum):
            return list(type(current))[index]
        case ("date", kind, text) if kind == type(current).__name__:
            return type(current).fromisoformat(text)
        case ("date", "date" | "datetime" as kind, text):
            return getattr(datetime, kind).fromisoformat(text)
        case (kind, text) if kind in _EXACT_NUMBERS:
            return _EXACT_NUMBERS[kind](text)
        case ("timedelta", *parts):
            return datetime.timedelta(*parts)
        case ("random", kind, state) if kind == type(current).__name__:
            _set_random_state(current, decode(state))
            return current
    if type(encoded) not in NUMBERS:
        raise NotPlain
    return encoded


def decode_key(encoded: Any) -> Any:
    """Undo `encode_key`."""
    return encoded[1] if isinstance(encoded, tuple) and encoded[0] == "key" else decode(encoded)


def _random_state(generator: Any) -> Any:
    match generator:
        case np.random.Generator():
            return {**generator.bit_generator.state, "bit_generator": None}
        case np.random.RandomState():
            return generator.get_state(legacy=False) | {"bit_generator": None}
        case torch.Generator():
            return generator.get_state()
        case random.Random() if not isinstance(generator, random.SystemRandom):
            return generator.getstate()
    raise NotPlain


def _set_random_state(generator: Any, state: Any) -> None:
    match generator:
        case np.random.Generator():
            name = type(generator.bit_generator).__name__
            generator.bit_generator.state = state | {"bit_generator": name}
        case np.random.RandomState():
            name = generator.get_state(legacy=False)["bit_generator"]
            generator.set_state(state | {"bit_generator": name})
        case torch.Generator():
            generator.set_state(state)
        case random.Random():
            generator.setstate(state)
