"""What a single value means, once the type of its setting is known."""

import math
import numbers
import os
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,32}")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9_]+")
_COMMA_NUMBER = re.compile(r"[-+]?[0-9][0-9.]*(?:,[0-9][0-9.]*)+(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LONGEST_NUMBER = 100


class Unquoted(str):
    """A value exactly as typed, without quotes: `1.10` may yet be a number or a run's name."""


class Reference(str):
    """The `module:qualname` of a class or function given from Python, holding on to the object.

    A lambda or a class defined inside a function cannot be found again from its name.
    """

    target: Callable[..., Any]

    @classmethod
    def to(cls, target: Callable[..., Any]) -> "Reference":
        named = hasattr(target, "__qualname__")
        reference = cls(f"{target.__module__}:{target.__qualname__}" if named else repr(target))
        reference.target = target
        return reference


class Mismatch(Exception):
    """A value is not of the type asked for. The argument, if any, is advice for the message."""


def native(value: Any) -> Any:
    """The Python number or bool in a NumPy scalar; anything else as it is."""
    is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
    return value.item() if is_numpy_scalar else value


def to_int(value: Any) -> int:
    number = _exact_number(value)
    if number != int(number):
        raise Mismatch
    return int(number)


def to_float(value: Any) -> float:
    return float(_exact_number(value))


def to_bool(value: Any) -> bool:
    spellings = _BOOLEANS | {"1": True, "0": False}
    if not isinstance(value, int | str) or str(value).strip().lower() not in spellings:
        raise Mismatch
    return spellings[str(value).strip().lower()]


def to_str(value: Any) -> str:
    if isinstance(value, Reference):
        return value
    if isinstance(value, str | os.PathLike) or type(value) is int:
        return str(value)
    if callable(value):
        return Reference.to(value)
    raise Mismatch


def infer(text: Unquoted) -> Any:
    """The value of unquoted text where no type is declared, as in `env.kwargs`."""
    word = text.lower()
    if word in ("", "~", "null") or text == "None":
        return None
    if word in _BOOLEANS:  # as text, "no" would be true
        return _BOOLEANS[word]
    if word in _NOT_FINITE:
        return _NOT_FINITE[word]
    if _INTEGER.fullmatch(text) or _HEXADECIMAL.fullmatch(text):
        return to_int(text)
    if _NUMBER.fullmatch(text) or _COMMA_NUMBER.fullmatch(text):
        return to_float(text)
    return str(text)


def _exact_number(value: Any) -> Any:
    """A finite number, not yet rounded, so that a long seed keeps all its digits."""
    if isinstance(value, str):
        value = _read_number(value.strip())
    elif isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise Mismatch
    if value != value or not -1e308 <= value <= 1e308:
        raise Mismatch("it must be finite")
    return value


def _read_number(text: str) -> Decimal | float:
    if len(text) > _LONGEST_NUMBER:
        raise Mismatch
    if _LEADING_ZERO.fullmatch(text):
        raise Mismatch("drop the leading zero, which some programs read as octal")
    if _COMMA_NUMBER.fullmatch(text):
        raise Mismatch("write decimals as 0.001, thousands as 1_000 and lists as [1, 2]")
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    if _NUMBER.fullmatch(text):
        return Decimal(text) if 0 < abs(float(text)) < math.inf else float(text)
    if text.lower() in _NOT_FINITE:
        return _NOT_FINITE[text.lower()]
    raise Mismatch
