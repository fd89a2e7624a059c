"""Keeping the entries of a step's `info` from which a reward can be computed again."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from lightning_rl.errors import InputError

EXTRA = "goal_info"  # the name of the encoded rows among a rollout's extras


class WatchedInfo(dict[Any, Any]):
    """An `info` that adds to `asked` each key that is looked up, whether or not it is there."""

    def __init__(self, entries: Mapping[Any, Any], asked: set[Any]) -> None:
        super().__init__(entries)
        self.asked = asked

    def __getitem__(self, key: Any) -> Any:
        self.asked.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.asked.add(key)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self.asked.add(key)
        return super().get(key, default)


class InfoCodec:
    """Turns some `keys` of an `info` into one row of floats, with NaN for those that it lacks.

    Each takes its shape and type from `examples`; one that is in none of them is a number.
    """

    def __init__(self, keys: Collection[Any], examples: Sequence[Mapping[Any, Any]]) -> None:
        self.fields: dict[Any, tuple[slice, tuple[int, ...], np.dtype]] = {}
        self.size = 0
        for key in sorted(keys, key=str):
            values = [info[key] for info in examples if info.get(key) is not None] or [0.0]
            if not all(map(is_numeric, values)):
                raise _not_storable(key, next(x for x in values if not is_numeric(x)))
            shape, dtype = np.shape(values[0]), np.result_type(*map(np.asarray, values))
            start, self.size = self.size, self.size + math.prod(shape)
            self.fields[key] = slice(start, self.size), shape, dtype

    def encode(self, info: Mapping[Any, Any]) -> np.ndarray:
        row = np.full(self.size, np.nan)
        for key, (columns, shape, _) in self.fields.items():
            if (value := info.get(key)) is not None:
                try:
                    row[columns] = np.reshape(value, shape).ravel()
                except (TypeError, ValueError):
                    raise _not_storable(key, value) from None
        return row

    def columns(self, rows: np.ndarray) -> dict[Any, np.ndarray]:
        """Each key's values `[batch, ...]`, with zeros where it was lacking."""
        found = {}
        for key, (columns, shape, dtype) in self.fields.items():
            values = np.nan_to_num(rows[:, columns], posinf=np.inf, neginf=-np.inf)
            typed = values.astype(dtype)  # a value that began as `0` may since have become 0.5
            is_exact = np.array_equal(typed, values)
            found[key] = (typed if is_exact else values).reshape(len(rows), *shape)
        return found

    def lacks(self, rows: np.ndarray, key: Any) -> np.ndarray:
        """Which rows had no `key`."""
        return np.isnan(rows[:, self.fields[key][0]]).all(1)

    def decode(self, rows: np.ndarray) -> list[dict[Any, Any]]:
        """The `info` of each row."""
        infos: list[dict[Any, Any]] = [{} for _ in rows]
        for key, values in self.columns(rows).items():
            for row in np.flatnonzero(~self.lacks(rows, key)).tolist():
                infos[row][key] = values[row]
        return infos


def is_numeric(value: Any) -> bool:
    try:
        return np.asarray(value).dtype.kind in "biuf"
    except ValueError:  # a ragged list
        return False


def _not_storable(key: Any, value: Any) -> InputError:
    return InputError(
        f"info[{key!r}] is needed to compute rewards again, so it must be a number or an array of "
        f"one shape, not {value!r:.80}"
    )
