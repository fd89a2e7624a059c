"""Overrides as they are typed on a command line: `a.b=1`, `--a.b 1` or `--a.b=1`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from lightning_rl.config import yaml_text
from lightning_rl.errors import InputError


def split_overrides(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The dotted key and the value's text of each override."""
    remaining = iter(arguments)
    for argument in remaining:
        key, equals, text = argument.removeprefix("--").partition("=")
        if not equals:
            following = next(remaining, None) if argument.startswith("--") else None
            if following is None or following.startswith("--"):
                raise InputError(f"override '{argument}' has no value; write {key}=VALUE")
            text = following
        yield key.strip(), text.strip()


def read_value(text: str) -> Any:
    """Lists, mappings and quoted text are YAML; all else is as typed, `#` and `: ` included."""
    return (
        yaml_text.load(text) if text.startswith(("[", "{", "'", '"')) else yaml_text.unquoted(text)
    )


def split_key(key: str) -> tuple[str, ...]:
    """The parts of `a.b.0` or `a.b[0]`."""
    parts = re.sub(r"\[(\w+)\]", r".\1", key).split(".")
    if not all(parts):
        raise InputError(f"'{key}' is not a key; write one like algorithm.lr")
    return tuple(parts)
