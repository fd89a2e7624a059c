"""Parse the values of `--seeds`, `--grid` and `--search`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lightning_rl.errors import InputError

MAX_POINTS = 10_000


@dataclass(frozen=True)
class SearchRange:
    """A range to search."""

    low: float
    high: float
    log: bool
    is_integer: bool


def read_seeds(text: str) -> list[int]:
    """Parse `0,1,2`, `0-4` (both ends included), or a mix."""
    seeds: list[int] = []
    for part in text.strip("[] ").split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not span:
            raise InputError(f"--seeds {text}: '{part}' is not a seed or a range such as 0-4")
        if len(seeds) + len(span) > MAX_POINTS:
            raise InputError(f"--seeds {text}: a sweep may have at most {MAX_POINTS:,} runs")
        seeds += span
    return list(dict.fromkeys(seeds))


def read_grid(axes: Sequence[str], flag: str = "--grid") -> dict[str, list[str]]:
    """Parse each `key=a,b` into values. Commas within brackets or quotes do not split."""
    grid: dict[str, list[str]] = {}
    for axis in axes:
        key, _, text = (part.strip() for part in axis.partition("="))
        values = _split(text)
        if not key or not all(values):
            raise InputError(f"{flag} {axis}: write a key and its values, as algorithm.lr=0.1,0.2")
        if key in grid:
            raise InputError(f"{flag} names {key} twice")
        if key == "seed" or key.partition(".")[0] == "tracking":
            advice = "use --seeds" if key == "seed" else "all runs are recorded in one place"
            raise InputError(f"{flag} cannot vary {key}; {advice}")
        grid[key] = list(dict.fromkeys(values))
    return grid


def read_space(axes: Sequence[str]) -> dict[str, SearchRange | list[str]]:
    """Parse each `key=[log:][int:]LOW:HIGH` as a `SearchRange`, and each `key=a,b` as choices."""
    return {
        key: values if len(values) > 1 else _read_range(key, values[0])
        for key, values in read_grid(axes, "--search").items()
    }


def _read_range(key: str, text: str) -> SearchRange:
    parts = [part.strip().lower() for part in text.split(":")]
    kinds = set(parts[:-2])
    try:
        low, high = map(float, parts[-2:])
    except ValueError:
        low = high = math.nan
    if kinds - {"log", "int"} or not (math.isfinite(low) and math.isfinite(high)):
        problem = "write LOW:HIGH, log:LOW:HIGH, int:LOW:HIGH or choices a,b"
    elif low >= high:
        problem = "the lower end must come first"
    elif "log" in kinds and low <= 0:
        problem = "a log range must be above zero"
    elif "int" in kinds and (low % 1 or high % 1):
        problem = "an int range needs whole ends"
    elif "int" in kinds:
        return SearchRange(int(low), int(high), "log" in kinds, is_integer=True)
    else:
        return SearchRange(low, high, "log" in kinds, is_integer=False)
    raise InputError(f"--search {key}={text}: {problem}")


def _split(text: str) -> list[str]:
    values, depth = [""], 0
    for token in re.findall(r"""\"[^"]*"|'[^']*'|.""", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
