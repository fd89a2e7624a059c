"""`env.reward`: rewards built from weighted terms that an env reports."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, cast

import gymnasium as gym
import numpy as np

from lightning_rl.envs.wrappers import with_episode_metrics
from lightning_rl.errors import InputError, suggestion

Objective = str | dict[str, float]  # the weight of each term; a name alone has weight 1

_CHANGE = "change_in_"


class WeightedReward(gym.Wrapper):
    """Returns a weighted sum of terms for each objective: one number, or a vector for several.

    A term is a key of `info`, the env's own `reward` (`reward_0`, `reward_1`... for a vector), or
    `change_in_` and a key of `info`. Each term's unweighted sum is an episode metric.
    """

    def __init__(self, env: gym.Env, objectives: Sequence[Objective]) -> None:
        super().__init__(env)
        self._terms = _terms(objectives)
        self._weights = _weight_matrix(objectives, self._terms)
        self.reward_space = gym.spaces.Box(-np.inf, np.inf, self._weights.shape[:-1], np.float64)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._before = dict(info)  # a copy, as an env may refill one dict
        self._sums = np.zeros(len(self._terms))
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        offered = _reward_terms(reward) | info
        values = np.array([self._value(term, offered) for term in self._terms])
        self._before = offered
        self._sums += values
        if terminated or truncated:
            info = with_episode_metrics(info, dict(zip(self._terms, self._sums, strict=True)))
        return observation, self._weights @ values, terminated, truncated, info

    def _value(self, term: str, offered: dict[str, Any]) -> float:
        key = term if term in offered else term.removeprefix(_CHANGE)
        if not is_number(offered.get(key)):
            keys = sorted(str(name) for name, value in offered.items() if is_number(value))
            problem = "is not a number" if key in offered else f"is unknown{suggestion(key, keys)}"
            raise InputError(
                f"env.reward: the key '{key}' {problem}; the env offers {', '.join(keys)}"
            )
        value = float(offered[key])
        return value if key == term else value - float(self._before.get(key, value))


def scalarization_example(objectives: Sequence[Objective], count: int) -> str:
    """Write, in YAML, the `env.reward` that sums these objectives, or the env's `count` rewards."""
    total: dict[str, float] = defaultdict(float)
    for objective in objectives or _reward_terms(np.zeros(count)):
        for term, weight in _weights(objective).items():
            total[term] += weight
    return "{" + ", ".join(f"{term}: {weight:g}" for term, weight in total.items()) + "}"


def reward_weights(
    objectives: Sequence[Objective], shape: tuple[int, ...], info: Mapping[str, Any]
) -> tuple[list[str], np.ndarray]:
    """Work out `env.reward` for a vector env whose own rewards have this `shape`.

    Returns:
        The keys of `info` to read, and the weights `[term, objective]`, or `[term]`, of the env's
        own rewards followed by those keys.
    """
    own = list(_reward_terms(np.zeros(shape)))
    keys = [term for term in _terms(objectives) if term not in own]
    for key in keys:
        if key not in info:
            offered = [*own, *(str(x) for x in info if not str(x).startswith("_"))]
            raise InputError(
                f"env.reward: the key '{key}' is not offered; of a vector env it can weight only "
                f"{', '.join(offered)}"
            )
    return keys, _weight_matrix(objectives, [*own, *keys]).T.copy()


def _terms(objectives: Sequence[Objective]) -> list[str]:
    return list(dict.fromkeys(term for objective in objectives for term in _weights(objective)))


def _weight_matrix(objectives: Sequence[Objective], terms: Sequence[str]) -> np.ndarray:
    rows = [[_weights(objective).get(term, 0.0) for term in terms] for objective in objectives]
    return np.array(rows if len(rows) > 1 else rows[0], np.float64)


def _weights(objective: Objective) -> dict[str, float]:
    return {objective: 1.0} if isinstance(objective, str) else objective


def _reward_terms(reward: Any) -> dict[str, Any]:
    parts = np.ravel(reward).tolist()
    if len(parts) == 1:
        return {"reward": parts[0]}
    return {f"reward_{index}": part for index, part in enumerate(parts)}


def is_number(value: object) -> bool:
    """Whether a value of `info` is one real number or boolean, perhaps as an array or tensor."""
    if isinstance(value, float | Real):  # float first: it is the quick check
        return True
    return getattr(value, "shape", None) == () and isinstance(cast(Any, value).item(), Real)
