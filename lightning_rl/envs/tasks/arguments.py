"""Checks on the keyword arguments of the bundled tasks."""

from numbers import Integral
from typing import Any

from lightning_rl.errors import SettingError


def whole_number(name: str, value: Any, least: int) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        key = f"env.kwargs.{name}"
        raise SettingError(key, f"{key} must be a whole number of at least {least}, not {value!r}")
    return int(value)
