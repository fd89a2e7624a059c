"""Typed settings: dataclasses whose annotations say what a config may hold.

OmegaConf's structured configs are not used for this step: they refuse `1e6` as an integer and
`1` as a `float | str`, accept `.nan`, and turn the text `1.10` into `'1.1'`.
"""

from lightning_rl.schema.convert import parse, to_plain
from lightning_rl.schema.ranges import (
    Fraction,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    Range,
)

__all__ = [
    "Fraction",
    "NonNegative",
    "NonNegativeInt",
    "Positive",
    "PositiveInt",
    "Range",
    "parse",
    "to_plain",
]
