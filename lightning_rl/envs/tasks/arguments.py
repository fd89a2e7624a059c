"""Checks on the keyword arguments of the bundled tasks."""

from numbers import Integral, Real
from typing import Any

from lightning_rl.errors import SettingError


def whole_number(name: str, value: Any, least: int) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        key = f"env.kwargs.{name}"
        raise SettingError(key, f"{key} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, above: float, most: float) -> float:
    """`value` as a float, if it is a number in (`above`, `most`]."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) <= most:
        key = f"env.kwargs.{name}"
        raise SettingError(
            key, f"{key} must be a number above {above} and at most {most}, not {value!r}"
        )
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        key = f"env.kwargs.{name}"
        raise SettingError(key, f"{key} must be true or false, not {value!r}")
    return value
