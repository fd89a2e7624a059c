"""`env.info_keys`: the last value that each has in an episode, as one of its metrics."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.adapters.reading import BatchReader
from lightning_rl.envs.arrays import Array, namespace, select
from lightning_rl.errors import SettingError, suggestion

_KEY = "env.info_keys"


def _missing(key: str, seen: Iterable[Any]) -> SettingError:
    names = sorted(str(name) for name in seen if not str(name).startswith("_"))
    has = f"it had {', '.join(names)}" if names else "it was always empty"
    problem = f"info had no '{key}' in a whole episode{suggestion(key, names)}"
    return SettingError(_KEY, f"{_KEY}: {problem}; {has}")


class InfoMetrics(gym.Wrapper):
    """Each key must appear in the first episode; a later one without it is left out of its mean."""

    def __init__(self, env: gym.Env, keys: Sequence[str]) -> None:
        super().__init__(env)
        self._keys = keys
        self._seen: set[str] | None = set()  # until the first episode has ended
        self._last: dict[str, float] = {}

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._last = {}
        self._note(info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._note(info)
        if terminated or truncated:
            for key in self._keys:
                if self._seen is not None and key not in self._seen:
                    raise _missing(key, self._seen)
            self._seen = None
            info = {**info, "episode_metrics": {**info.get("episode_metrics", {}), **self._last}}
        return observation, reward, terminated, truncated, info

    def _note(self, info: Mapping[str, Any]) -> None:
        if self._seen is not None:
            self._seen.update(info)
        for key in self._keys:
            if (value := info.get(key)) is not None:
                try:
                    self._last[key] = float(np.reshape(value, ()))
                except (TypeError, ValueError):
                    problem = f"info['{key}'] must be one number, not {value!r:.80}"
                    raise SettingError(_KEY, f"{_KEY}: {problem}") from None


class BatchedInfoMetrics:
    """The same for a vector env, without reading from its device once every key has appeared."""

    def __init__(self, keys: Sequence[str], reader: BatchReader, if_given: Sequence[str]) -> None:
        self.keys = list(dict.fromkeys([*keys, *if_given]))
        self._required, self._reader = keys, reader
        self._seen: set[str] = set()
        self._last: dict[str, Array] = {}

    def step(
        self, info: Mapping[str, Any], final_info: Mapping[str, Any], done: Array
    ) -> dict[str, Array]:
        """Each key's last value in each env; NaN where its episode has had none."""
        now, final = self._read(info), self._read(final_info)
        metrics = {}
        for key in self.keys:
            if key not in self._seen:
                if key in self._required and done.any():
                    raise _missing(key, self._seen)
                continue
            nothing = namespace(done).full_like(done, math.nan, dtype=namespace(done).float64)
            value = now.get(key, nothing)
            if final_info:  # then `info` is already of the next episode, where one has ended
                value = select(done, final.get(key, nothing), value)
            metrics[key] = select(value == value, value, self._last.get(key, nothing))
            self._last[key] = select(done, nothing, metrics[key])
        return metrics

    def _read(self, info: Mapping[str, Any]) -> dict[str, Array]:
        self._seen.update(info)
        names = [name for key in self.keys for name in (key, f"_{key}") if name in info]
        return self._reader.metrics({name: info[name] for name in names}, "info")
