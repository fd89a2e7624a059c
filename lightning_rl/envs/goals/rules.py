"""Computing the reward and termination that a step would have had under another goal."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import numpy as np
from gymnasium import RewardWrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorRewardWrapper
from torch import Tensor

from lightning_rl.envs import attributes
from lightning_rl.envs.adapters.building import build_vector_env
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.arrays import Array, like, to_numpy
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.goals.layout import GoalLayout, InfoCodec
from lightning_rl.errors import RunError

REWARD, TERMINATED = "compute_reward", "compute_terminated"
GoalFunction = Callable[[Any, Any, Any], Any]  # of the achieved goal, the desired goal and info


class TrackedInfo(dict[Any, Any]):
    """An `info` that adds to `keys_read` each key that is looked up, whether or not it is there."""

    def __init__(self, entries: Mapping[Any, Any], keys_read: set[Any]) -> None:
        super().__init__(entries)
        self.keys_read = keys_read

    def __getitem__(self, key: Any) -> Any:
        self.keys_read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.keys_read.add(key)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self.keys_read.add(key)
        return super().get(key, default)


@dataclass(frozen=True)
class Infos:
    """A batch of encoded `info`, and the keys that a function has read from it."""

    codec: InfoCodec
    rows: np.ndarray
    keys_read: set[Any] = field(default_factory=set)

    def each(self) -> list[TrackedInfo]:
        if not self.codec.size:
            return [TrackedInfo({}, self.keys_read)] * len(self.rows)
        return [TrackedInfo(info, self.keys_read) for info in self.codec.decode(self.rows)]


# One way to call a `GoalFunction` on goals `[batch, ...]` and their infos, giving floats `[batch]`.
Call = Callable[[GoalFunction, Array, Array, Infos], np.ndarray]


def with_array_of_infos(
    function: GoalFunction, achieved: Array, desired: Array, infos: Infos
) -> Array:
    """Pass batches of goals and an array of info dicts, as Stable-Baselines3 does."""
    each = np.fromiter(infos.each(), object, len(achieved))
    return _numbers(function(achieved, desired, each), len(achieved))


def with_info_of_arrays(
    function: GoalFunction, achieved: Array, desired: Array, infos: Infos
) -> Array:
    """Pass one info of arrays, as OpenAI's Baselines does, unless only some steps had a key."""
    columns = infos.codec.columns(infos.rows)
    result = function(achieved, desired, TrackedInfo(columns, infos.keys_read))
    if any(infos.codec.lacks(infos.rows, key).any() for key in infos.keys_read & columns.keys()):
        return one_by_one(function, achieved, desired, infos)
    return _numbers(result, len(achieved))


def one_by_one(function: GoalFunction, achieved: Array, desired: Array, infos: Infos) -> Array:
    """Pass one goal and one info at a time, as the env's own `step` does."""
    results = list(map(function, achieved, desired, infos.each()))
    if np.ndim(results[0]) or isinstance(results[0], Tensor):
        results = [_numbers(result, 1) for result in results]
    return _numbers(results, len(achieved))


def _numbers(result: Any, count: int) -> np.ndarray:
    array = np.asarray(to_numpy(result) if isinstance(result, Tensor) else result, np.float64)
    if array.size != count or not np.isfinite(array).all():
        raise ValueError(f"it gave {result!r:.80} in place of {count} finite number(s)")
    return array.reshape(count)


def find_call(function: GoalFunction, achieved: Array, desired: Array, infos: Infos) -> Call:
    """Find the quickest call that works on these goals, or raise the error of `one_by_one`.

    A function written for one goal may take a batch without an error, but reduce the wrong axis
    or ignore `info`. So where it takes both, the two must agree, and read the same keys.
    """
    results: dict[Call, np.ndarray] = {}
    keys_read: dict[Call, set[Any]] = {}
    for call in (with_array_of_infos, with_info_of_arrays, one_by_one):
        keys_read[call] = set()
        try:
            results[call] = call(
                function, achieved, desired, replace(infos, keys_read=keys_read[call])
            )
        except Exception:
            if call is one_by_one and not results:
                infos.keys_read.update(keys_read[call])
                raise

    def agrees(call: Call) -> bool:
        is_close = np.allclose(results[call], results[one_by_one], rtol=1e-4, atol=1e-6)
        return is_close and keys_read[call] == keys_read[one_by_one]

    chosen = next(call for call in results if one_by_one not in results or agrees(call))
    infos.keys_read.update(keys_read[chosen])
    return chosen


@dataclass(frozen=True)
class GoalInterface:
    """What hindsight needs to know of an env.

    Attributes:
        layout: Where the goals are in an observation.
        info: Encodes the entries of `info` that its functions read.
        calls: How to call each function that it offers.
        mismatch: Describes how the rewards of its steps differ from those computed, if they do.
    """

    layout: GoalLayout
    info: InfoCodec
    calls: dict[str, Call]
    mismatch: str | None = None


class SpareEnv:
    """A copy of the env in this process, so that calling it disturbs no episode and no worker."""

    def __init__(self, config: EnvConfig, is_batched: bool) -> None:
        unscheduled = config.unscheduled(config.schedule)
        self.name = config.name
        self.close: Callable[[], None]
        self.first: Array = np.zeros(0)  # a vector env's observation, of the kind that it takes
        if is_batched:
            envs = VectorEnvs(build_vector_env(unscheduled, 1), unscheduled, warns=False)
            self.env, self.close, self.first = envs.env, envs.close, envs.reset(0, [0]).observation
        else:
            self.env = make_env(unscheduled)
            self.env.reset(seed=0)
            self.close = self.env.close
        self._has_reward_wrappers = _has_reward_wrappers(self.env)
        self.set_step = attributes.Schedule(self.env, config.schedule).move_to

    def set_attr(self, name: str, value: Any) -> None:
        attributes.set_attr(self.env, name, value)

    def function(self, name: str) -> GoalFunction:
        return attributes.method(self.env, name)

    def wrap_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Pass rewards `[batch]` through each `RewardWrapper` that is outside `compute_reward`."""
        if not self._has_reward_wrappers:
            return rewards
        distinct, places = np.unique(rewards, return_inverse=True)
        return _wrap_rewards(self.env, distinct, self.first)[places]

    def goals(self, layout: GoalLayout, encoded: np.ndarray) -> Array:
        """Decode goals into the kind of array that the env takes."""
        return like(layout.decode(encoded), self.first)


def _outside_compute_reward(env: Any) -> list[Any]:
    """The wrappers that change what it gives before `step` returns that, innermost first."""
    outside = takewhile(lambda x: not attributes.defines(x, REWARD), attributes.nested_envs(env))
    return list(outside)[::-1]


def _has_reward_wrappers(env: Any) -> bool:
    return any(
        any(attributes.on_members(x, _has_reward_wrappers))
        if isinstance(x, SyncVectorEnv | AsyncVectorEnv)
        else isinstance(x, RewardWrapper | VectorRewardWrapper)
        for x in _outside_compute_reward(env)
    )


def _wrap_rewards(env: Any, rewards: np.ndarray, example: Array) -> np.ndarray:
    for layer in _outside_compute_reward(env):
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            rewards = attributes.on_members(layer, _wrap_rewards, rewards, example)[0]
        elif isinstance(layer, VectorRewardWrapper):
            rewards = _numbers(layer.rewards(like(rewards, example)), len(rewards))
        elif isinstance(layer, RewardWrapper):
            rewards = _numbers([layer.reward(x) for x in rewards.tolist()], len(rewards))
    return rewards


class GoalFunctions:
    """The env's two functions, for encoded goals `[batch, size]` and encoded `info`."""

    def __init__(self, env: SpareEnv, goals: GoalInterface) -> None:
        self.layout, self.info_size = goals.layout, goals.info.size
        self._env, self._goals = env, goals
        self.can_terminate = TERMINATED in goals.calls

    def reward(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
        rewards = self._call(REWARD, achieved, desired, info)
        return self._env.wrap_rewards(rewards).astype(np.float32)

    def terminated(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
        return self._call(TERMINATED, achieved, desired, info) != 0

    def _call(self, name: str, achieved: Array, desired: Array, info: np.ndarray) -> np.ndarray:
        env, infos = self._env, Infos(self._goals.info, info)
        achieved, desired = env.goals(self.layout, achieved), env.goals(self.layout, desired)
        try:
            return self._goals.calls[name](env.function(name), achieved, desired, infos)
        except Exception as error:
            error.add_note(f"in {name} of {env.name}, called for hindsight replay")
            raise
        finally:
            for key in infos.keys_read - infos.codec.fields.keys():
                raise RunError(
                    f"{name} of {env.name} reads info[{key!r}], which was not stored, since it was "
                    "not read when the env was tried; have it read that key on every call"
                )
