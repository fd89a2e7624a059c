"""Episode metrics that are read from `info`: `env.info_keys`, goal success, and MuJoCo's."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from lightning_rl.envs.arrays import Array, namespace, select
from lightning_rl.envs.rewards import is_number
from lightning_rl.envs.wrappers import with_episode_metrics
from lightning_rl.errors import SettingError, suggestion

SUCCESS = "is_success"
_KEY = "env.info_keys"
_POSITIONS = ("x_position", "y_position", "distance_from_origin")


class MujocoMetrics(gym.Wrapper):
    """Reports where a body ended, whether it `terminated`, and the sum of each `reward_*` part."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._sums: dict[str, float] = defaultdict(float)
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        for key, value in info.items():
            if key.startswith("reward_") and is_number(value):
                self._sums[key] += value
        if terminated or truncated:
            position = {key: info[key] for key in _POSITIONS if key in info}
            info = with_episode_metrics(info, {**self._sums, **position, "terminated": terminated})
        return observation, reward, terminated, truncated, info


def is_mujoco(env: gym.Env) -> bool:
    """Whether it is a MuJoCo env, by class name, since importing the class needs MuJoCo."""
    return any(base.__name__ == "MujocoEnv" for base in type(env.unwrapped).__mro__)


class SuccessMetric(gym.Wrapper):
    """Reports the last step's `info["is_success"]`, which the maze envs call `success`."""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if len(result) != 5 or not (result[2] or result[3]):
            return result
        success = result[4].get(SUCCESS, result[4].get("success"))
        if success is None:
            return result
        return *result[:4], with_episode_metrics(result[4], {SUCCESS: np.mean(success)})


def info_entries(info: Mapping[Any, Any], key: str, name: str = "") -> dict[str, Any]:
    """What one of `env.info_keys` names, by metric name, with any of Gymnasium's `_name` flags.

    `log/speed` and `log.speed` are `info["log"]["speed"]`. A dict stands for all that it holds.
    """
    name = name or key
    if key not in info:
        for head, inner in info.items():
            if isinstance(inner, Mapping) and key.startswith((f"{head}/", f"{head}.")):
                return info_entries(inner, key[len(str(head)) + 1 :], name)
        return {}
    value = info[key]
    if not isinstance(value, Mapping):
        return {name: value} | ({f"_{name}": info[f"_{key}"]} if f"_{key}" in info else {})
    parts = (info_entries(value, x, f"{name}/{x}") for x in value if not str(x).startswith("_"))
    return dict(ChainMap(*parts))


def _all_keys(info: Mapping[Any, Any]) -> Iterator[str]:
    """For the message about a missing one."""
    for key, value in info.items():
        yield key
        if isinstance(value, Mapping):
            yield from (f"{key}/{inner}" for inner in value if not str(inner).startswith("_"))


def _missing_key_error(key: str, seen: Iterable[Any]) -> SettingError:
    names = sorted(str(name) for name in seen if not str(name).startswith("_"))
    has = f"it had {', '.join(names)}" if names else "it was always empty"
    problem = f"info had no '{key}' in a whole episode{suggestion(key, names)}"
    return SettingError(_KEY, f"{_KEY}: {problem}; {has}")


class InfoMetrics(gym.Wrapper):
    """Reports the last value that each of `env.info_keys` had in an episode.

    Each key must appear in the first episode. A later episode without it is left out of its mean.
    """

    def __init__(self, env: gym.Env, keys: Sequence[str]) -> None:
        super().__init__(env)
        self._keys = keys
        self._seen: set[str] | None = set()  # until the first episode has ended
        self._last: dict[str, float] = {}

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._last = {}
        self._record(info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._record(info)
        if terminated or truncated:
            for key in self._keys:
                if self._seen is not None and key not in self._seen:
                    raise _missing_key_error(key, self._seen)
            self._seen = None
            info = {**info, "episode_metrics": {**info.get("episode_metrics", {}), **self._last}}
        return observation, reward, terminated, truncated, info

    def _record(self, info: Mapping[str, Any]) -> None:
        for key in self._keys:
            entries = info_entries(info, key)
            if self._seen is not None:
                self._seen.update(_all_keys(info), [key] if entries else [])
            for name, value in entries.items():
                if value is not None and name != f"_{key}":
                    try:
                        self._last[name] = float(np.reshape(value, ()))
                    except (TypeError, ValueError):
                        problem = f"info['{name}'] must be one number, not {value!r:.80}"
                        raise SettingError(_KEY, f"{_KEY}: {problem}") from None


class BatchedInfoMetrics:
    """`InfoMetrics` for a vector env. It reads from the device only until every key has appeared.

    Args:
        required: The keys that must appear in the first episode.
        optional: The keys to report if they do appear.
        to_metrics: Checks entries of `info`, and converts each to floats `[env]`.
    """

    def __init__(
        self, required: Sequence[str], optional: Sequence[str], to_metrics: Callable[..., Any]
    ) -> None:
        self.keys = list(dict.fromkeys([*required, *optional]))
        self._required, self._to_metrics = required, to_metrics
        self._found: set[str] = set()
        self._seen: set[str] = set()  # all of `info`'s keys, until the required ones are found
        self._last: dict[str, Array] = {}

    def step(
        self, info: Mapping[str, Any], final_info: Mapping[str, Any], done: Array
    ) -> dict[str, Array]:
        """Each key's last value in each env; NaN where its episode has had none."""
        now, final = self._read(info, done), self._read(final_info, done)
        for key in self._required:
            if key not in self._found and done.any():
                raise _missing_key_error(key, self._seen)
        nothing = namespace(done).full_like(done, math.nan, dtype=namespace(done).float64)
        metrics = {}
        for name in self._last | now | final:
            value = now.get(name, nothing)
            if final_info:  # then `info` is already of the next episode, where one has ended
                value = select(done, final.get(name, nothing), value)
            metrics[name] = select(value == value, value, self._last.get(name, nothing))
            self._last[name] = select(done, nothing, metrics[name])
        return metrics

    def _read(self, info: Mapping[str, Any], done: Array) -> dict[str, Array]:
        if not self._found.issuperset(self._required):
            self._seen.update(_all_keys(info))
        entries = {}
        for key in self.keys:
            for name, value in info_entries(info, key).items():
                self._found.add(key)
                entries[name] = _for_each_env(value, done)
        return self._to_metrics(entries)


def _for_each_env(value: Any, done: Array) -> Any:
    """One number, such as Isaac Lab's mean over the envs that ended, counts for every env."""
    if isinstance(value, Tensor) and not value.ndim and value.device == done.device:
        return value.expand(len(done))
    if isinstance(value, int | float | np.generic) or getattr(value, "ndim", None) == 0:
        return namespace(done).full_like(done, float(value), dtype=namespace(done).float64)
    return value
