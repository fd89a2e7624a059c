"""Rewards built from what an env reports, and the episode metrics that go with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.errors import InputError, suggestion

Objective = str | dict[str, float]  # the weight of each term; a name alone has weight 1

_CHANGE = "change_in_"
_POSITIONS = ("x_position", "y_position", "distance_from_origin")


class WeightedReward(gym.Wrapper):
    """Pays a weighted sum of terms for each objective: one number, or a vector for several.

    A term is a key of `info`, the env's own `reward` (`reward_0`, `reward_1`... for a vector), or
    `change_in_` and a key of `info`. Each term's unweighted sum is an episode metric.
    """

    def __init__(self, env: gym.Env, objectives: Sequence[Objective]) -> None:
        super().__init__(env)
        rows = [_weights(objective) for objective in objectives]
        self._terms = list(dict.fromkeys(term for row in rows for term in row))
        weights = np.array([[row.get(term, 0.0) for term in self._terms] for row in rows])
        self._weights = weights if len(rows) > 1 else weights[0]
        self.reward_space = gym.spaces.Box(-np.inf, np.inf, self._weights.shape[:-1], np.float64)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._before = dict(info)  # a copy, as an env may refill one dict
        self._sums = np.zeros(len(self._terms))
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        offered = _own_terms(reward) | info
        values = np.array([self._value(term, offered) for term in self._terms])
        self._before = offered
        self._sums += values
        if terminated or truncated:
            info = _with_metrics(info, dict(zip(self._terms, self._sums, strict=True)))
        return observation, self._weights @ values, terminated, truncated, info

    def _value(self, term: str, offered: dict[str, Any]) -> float:
        key = term if term in offered else term.removeprefix(_CHANGE)
        if not _is_number(offered.get(key)):
            keys = sorted(str(name) for name, value in offered.items() if _is_number(value))
            problem = "is not a number" if key in offered else f"is unknown{suggestion(key, keys)}"
            raise InputError(
                f"env.reward: the key '{key}' {problem}; the env offers {', '.join(keys)}"
            )
        value = float(offered[key])
        return value if key == term else value - float(self._before.get(key, value))


class MujocoMetrics(gym.Wrapper):
    """Reports where a body ended, whether it `terminated`, and the sum of each `reward_*` part."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._sums: dict[str, float] = defaultdict(float)
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        for key, value in info.items():
            if key.startswith("reward_") and _is_number(value):
                self._sums[key] += value
        if terminated or truncated:
            position = {key: info[key] for key in _POSITIONS if key in info}
            info = _with_metrics(info, {**self._sums, **position, "terminated": terminated})
        return observation, reward, terminated, truncated, info


def is_mujoco(env: gym.Env) -> bool:
    """By name, since importing the class needs MuJoCo."""
    return any(base.__name__ == "MujocoEnv" for base in type(env.unwrapped).__mro__)


def summed(objectives: Sequence[Objective], count: int) -> str:
    """In YAML, the `env.reward` that adds up these objectives, or else the env's own `count`."""
    total: dict[str, float] = defaultdict(float)
    for objective in objectives or _own_terms(np.zeros(count)):
        for term, weight in _weights(objective).items():
            total[term] += weight
    return "{" + ", ".join(f"{term}: {weight:g}" for term, weight in total.items()) + "}"


def own_reward_weights(objectives: Sequence[Objective], shape: tuple[int, ...]) -> np.ndarray:
    """The matrix, or for one objective the vector, that weighs an env's own rewards of `shape`."""
    terms, rows = list(_own_terms(np.zeros(shape))), [_weights(x) for x in objectives]
    for term in (term for row in rows for term in row if term not in terms):
        raise InputError(
            f"env.reward: the key '{term}' is not offered; of a vector env it can weigh only "
            f"{', '.join(terms)}"
        )
    weights = np.array([[row.get(term, 0.0) for row in rows] for term in terms], np.float64)
    return weights if len(rows) > 1 else weights[:, 0]


def _weights(objective: Objective) -> dict[str, float]:
    return {objective: 1.0} if isinstance(objective, str) else objective


def _own_terms(reward: Any) -> dict[str, Any]:
    parts = np.ravel(reward).tolist()
    if len(parts) == 1:
        return {"reward": parts[0]}
    return {f"reward_{index}": part for index, part in enumerate(parts)}


def _is_number(value: Any) -> bool:
    return isinstance(value, float | Real | np.bool_)  # float first: it is the quick check


def _with_metrics(info: dict[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    return info | {"episode_metrics": {**metrics, **info.get("episode_metrics", {})}}
