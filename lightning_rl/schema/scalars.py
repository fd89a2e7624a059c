"""The spellings that a config may use for a number, a boolean, a choice, null or text."""

import math
import numbers
import os
import re
from collections.abc import Callable
from decimal import Decimal
from types import NoneType
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainValidator

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_INTEGER = re.compile(rf"[-+]?{_DIGITS}|0x[0-9a-fA-F]{{1,32}}")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9_]+")
_COMMA_NUMBER = re.compile(r"[-+]?[0-9][0-9.]*(?:,[0-9][0-9.]*)+(?:[eE][-+]?[0-9]+)?")
_WORDS = {
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
    ".inf": math.inf,
    "+.inf": math.inf,
    "-.inf": -math.inf,
    ".nan": math.nan,
}


class Unquoted(str):
    """A value exactly as typed, without quotes: `1.10` may yet be a number or a run's name."""


class Reference(str):
    """The `module:qualname` of a class or function given from Python, holding on to the object.

    A lambda or a class defined inside a function cannot be found again from its name.
    """

    target: Callable[..., Any]

    @classmethod
    def to(cls, target: Callable[..., Any]) -> "Reference":
        """The reference to a class or function."""
        named = hasattr(target, "__qualname__")
        reference = cls(f"{target.__module__}:{target.__qualname__}" if named else repr(target))
        reference.target = target
        return reference


class TypeMismatch(ValueError):
    """A value is not of the type asked for. The argument, if any, is advice for the message."""


def from_numpy(value: Any) -> Any:
    """The Python number or bool in a NumPy scalar; anything else as it is."""
    is_numpy_scalar = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
    return value.item() if is_numpy_scalar else value


def infer(text: str) -> bool | int | float | str | None:
    """The value of unquoted text where no type is declared, as in `env.kwargs`."""
    if _LEADING_ZERO.fullmatch(text):
        raise TypeMismatch("drop the leading zero, which some programs read as octal")
    if _COMMA_NUMBER.fullmatch(text):
        raise TypeMismatch("write decimals as 0.001, thousands as 1_000 and lists as [1, 2]")
    is_number = _NUMBER.fullmatch(text)
    if is_number and math.isinf(float(text)):
        raise TypeMismatch("it must be finite")
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if is_number:
        return float(text)
    return None if text == "None" else _WORDS.get(text.lower(), str(text))


def _to_number(value: Any) -> Decimal:
    """A `Decimal` and not a float, so that a long seed keeps all its digits."""
    number = infer(value.strip()) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise TypeMismatch
    if not number <= 1e308 or number < -1e308:
        raise TypeMismatch("it must be finite")
    if isinstance(number, numbers.Integral):
        return Decimal(int(number))
    return Decimal(value if isinstance(value, str) and number else float(number))


def to_choice(choices: tuple[object, ...], value: object) -> object:
    """The choice that `value` spells, in any case, or else `value` itself."""
    spelling = None if value is None else str(value).strip().lower()
    return next((choice for choice in choices if str(choice).lower() == spelling), value)


def _to_null(value: object) -> object:
    return None if isinstance(value, Unquoted) and value.lower() in ("none", "null") else value


def _to_text(value: object) -> str:
    if isinstance(value, Reference):
        return value
    if isinstance(value, str | os.PathLike) or type(value) is int:
        return str(value)
    if callable(value):
        return Reference.to(value)
    raise TypeMismatch


# The type that pydantic validates for each scalar annotation.
PYDANTIC_TYPES: dict[type, object] = {
    int: Annotated[int, BeforeValidator(_to_number)],
    float: Annotated[float, BeforeValidator(_to_number)],
    bool: Annotated[bool, BeforeValidator(lambda x: x.strip() if isinstance(x, str) else x)],
    str: Annotated[str, PlainValidator(_to_text)],
    NoneType: Annotated[None, BeforeValidator(_to_null)],
}
