"""The ways in which an env's `compute_reward` or `compute_terminated` may expect to be called.

Each takes the function, the goals `[batch, ...]` and their `Infos`, and gives `[batch]` floats.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from lightning_rl.envs.arrays import Array, to_numpy
from lightning_rl.envs.goals.infos import InfoCodec, WatchedInfo

Function = Callable[[Any, Any, Any], Any]


@dataclass(frozen=True)
class Infos:
    """A batch of encoded `info`, and the keys that a function has asked of it."""

    codec: InfoCodec
    rows: np.ndarray
    asked: set[Any] = field(default_factory=set)

    def each(self) -> list[WatchedInfo]:
        if not self.codec.size:
            return [WatchedInfo({}, self.asked)] * len(self.rows)
        return [WatchedInfo(info, self.asked) for info in self.codec.decode(self.rows)]


Call = Callable[[Function, Array, Array, Infos], np.ndarray]


def with_array_of_infos(function: Function, achieved: Array, desired: Array, infos: Infos) -> Array:
    """Stable-Baselines3's way."""
    each = np.fromiter(infos.each(), object, len(achieved))
    return _numbers(function(achieved, desired, each), len(achieved))


def with_info_of_arrays(function: Function, achieved: Array, desired: Array, infos: Infos) -> Array:
    """The way of OpenAI's Baselines, which cannot show that only some steps had a key."""
    columns = infos.codec.columns(infos.rows)
    result = function(achieved, desired, WatchedInfo(columns, infos.asked))
    if any(infos.codec.lacks(infos.rows, key).any() for key in infos.asked & columns.keys()):
        return one_by_one(function, achieved, desired, infos)
    return _numbers(result, len(achieved))


def one_by_one(function: Function, achieved: Array, desired: Array, infos: Infos) -> Array:
    """As the env's own `step` calls it."""
    results = list(map(function, achieved, desired, infos.each()))
    if np.ndim(results[0]) or isinstance(results[0], Tensor):
        results = [_numbers(result, 1) for result in results]
    return _numbers(results, len(achieved))


def _numbers(result: Any, count: int) -> np.ndarray:
    array = np.asarray(to_numpy(result) if isinstance(result, Tensor) else result, np.float64)
    if array.size != count or not np.isfinite(array).all():
        raise ValueError(f"it gave {result!r:.80} in place of {count} finite number(s)")
    return array.reshape(count)


def find_call(function: Function, achieved: Array, desired: Array, infos: Infos) -> Call:
    """The quickest way that works on these goals, or else the error of calling it one by one.

    A function written for one goal may take a batch without complaint, and reduce the wrong axis
    or pass over `info`. So where it takes both, the two must agree, and read the same keys.
    """
    results: dict[Call, np.ndarray] = {}
    asked: dict[Call, set[Any]] = {}
    for call in (with_array_of_infos, with_info_of_arrays, one_by_one):
        asked[call] = set()
        try:
            results[call] = call(function, achieved, desired, replace(infos, asked=asked[call]))
        except Exception:
            if call is one_by_one and not results:
                infos.asked.update(asked[call])
                raise

    def agrees(call: Call) -> bool:
        is_close = np.allclose(results[call], results[one_by_one], rtol=1e-4, atol=1e-6)
        return is_close and asked[call] == asked[one_by_one]

    chosen = next(call for call in results if one_by_one not in results or agrees(call))
    infos.asked.update(asked[chosen])
    return chosen
