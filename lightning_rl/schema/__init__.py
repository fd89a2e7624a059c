"""Typed settings: dataclasses whose annotations say what a config may hold."""

from lightning_rl.schema.convert import parse, to_plain
from lightning_rl.schema.ranges import (
    Fraction,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    Range,
)
from lightning_rl.schema.settings import Condition, setting

__all__ = [
    "Condition",
    "Fraction",
    "NonNegative",
    "NonNegativeInt",
    "Positive",
    "PositiveInt",
    "Range",
    "parse",
    "setting",
    "to_plain",
]
