"""How goals, and the entries of `info` that their reward depends on, are stored as arrays."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError

GOALS = ("achieved_goal", "desired_goal")


def has_goals(space: gym.Space | None) -> bool:
    """Whether this is the observation space of a goal env."""
    return isinstance(space, spaces.Dict) and all(name in space.spaces for name in GOALS)


class GoalLayout:
    """The columns of the two goals in an encoded observation. Both must have the same encoding."""

    def __init__(self, space: gym.Space) -> None:
        if not has_goals(space):
            raise InputError(
                f"its observations must be a Dict with {' and '.join(GOALS)}, not {space}"
            )
        parts = {part.path: part for part in ObservationCodec(space).parts}
        for name in GOALS:
            if (name,) not in parts:
                raise InputError(f"its {name} must be one array, not a Dict or Tuple")
        achieved, desired = (parts[name,] for name in GOALS)
        are_boxes = all(isinstance(part.space, spaces.Box) for part in (achieved, desired))
        if achieved.shape != desired.shape or not (are_boxes or achieved.space == desired.space):
            raise InputError(
                f"its achieved_goal is {achieved.space}, which cannot stand for its desired_goal, "
                f"{desired.space}"
            )
        self.achieved, self.desired = achieved.columns, desired.columns
        self._space: Any = achieved.space

    def decode(self, goals: np.ndarray) -> np.ndarray:
        """A copy of encoded goals `[batch, size]`, in the shape and type that the env gave them."""
        space = self._space
        if isinstance(space, spaces.Discrete):
            goals = goals.argmax(1) + space.start
        elif isinstance(space, spaces.MultiDiscrete):
            hot = np.split(goals, space.nvec.cumsum()[:-1], axis=1)
            goals = np.stack([each.argmax(1) for each in hot], 1) + space.start.ravel()
        return goals.astype(space.dtype).reshape(len(goals), *space.shape)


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
            value = info.get(key)
            if value is not None:
                try:
                    row[columns] = np.reshape(value, shape).ravel()
                except (TypeError, ValueError):
                    raise _not_storable(key, value) from None
        return row

    def columns(self, rows: np.ndarray) -> dict[Any, np.ndarray]:
        """Each key's values `[batch, ...]`, with zeros where it was missing."""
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
