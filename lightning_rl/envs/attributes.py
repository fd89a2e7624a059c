"""Reaching into an env: its attributes and methods, and `env.schedule`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.adapters.conventions import layers
from lightning_rl.errors import InputError, SettingError, suggestion

Points = Sequence[tuple[int, float]]
_HOLDERS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)  # of single envs


def _owner(env: Any, name: str) -> Any:
    """The outermost of an env and its wrappers that has the attribute."""
    for layer in layers(env):
        if hasattr(layer, name):
            return layer
    own = [x for x in layers(env) if not type(x).__module__.startswith("lightning_rl.envs.")]
    inherited = {*dir(gym.Wrapper), *dir(gym.vector.VectorWrapper), "env"}
    names = {x for layer in own or layers(env) for x in dir(layer) if x[0] != "_"} - inherited
    raise InputError(
        f"{type(list(layers(env))[-1]).__name__} has no attribute '{name}'"
        f"{suggestion(name, names)}; it has {', '.join(sorted(names)) or 'none of its own'}"
    )


def _members(env: Any, name: str) -> Any:
    """The vector env whose single envs are meant, if no layer of `env` has the attribute."""
    inner = list(layers(env))[-1]
    if not isinstance(inner, _HOLDERS) or any(hasattr(layer, name) for layer in layers(env)):
        return None
    if isinstance(inner, gym.vector.SyncVectorEnv):
        _owner(inner.envs[0], name)
    elif not all(inner.call("has_wrapper_attr", name)):
        raise InputError(f"the members of {inner} have no attribute '{name}'")
    return inner


def call(env: Any, name: str, *args: Any, **kwargs: Any) -> list[Any]:
    """What a method returns, or an attribute's value: one item, or one for each member."""
    if members := _members(env, name):
        return list(members.call(name, *args, **kwargs))
    found = getattr(_owner(env, name), name)
    return [found(*args, **kwargs) if callable(found) or args or kwargs else found]


def method(env: Any, name: str) -> Any:
    """The env's bound method, or that of its first member."""
    if members := _members(env, name):
        return lambda *args: members.call(name, *args)[0]
    return getattr(_owner(env, name), name)


def set_attr(env: Any, name: str, value: Any) -> None:
    """Set an attribute that exists, since nothing would read a new one."""
    for layer in layers(env):
        if isinstance(layer, Scheduled):
            check_unscheduled(name, layer.scheduled_names)
    if members := _members(env, name):
        members.set_attr(name, [value] * members.num_envs)  # a bare list would be dealt out
        return
    owner = _owner(env, name)
    try:
        setattr(owner, name, value)
    except AttributeError as error:
        raise InputError(f"'{name}' cannot be set: {error}") from None


def check_unscheduled(name: str, scheduled: Collection[str]) -> None:
    if name in scheduled:
        raise InputError(f"env.schedule would overwrite '{name}'; set env.schedule.{name}=[]")


def value_at(points: Points, step: int) -> float:
    """Linear between the points, and level beyond them."""
    steps, values = zip(*points, strict=True)
    return float(np.interp(step, steps, values))


class Schedule:
    """Moves an env's attributes along `env.schedule`. They start at their final values."""

    def __init__(self, env: Any, schedule: Mapping[str, Points]) -> None:
        self._env = env
        self._curves: dict[str, tuple[Points, bool]] = {}
        for name, points in schedule.items():
            try:
                holder = _members(env, name)
                now = (
                    holder.call("get_wrapper_attr", name)[0]
                    if holder
                    else getattr(_owner(env, name), name)
                )
                if callable(now):
                    raise InputError(f"'{name}' is a method; give the env a property to set")
                is_whole = all(
                    isinstance(x, int | np.integer) for x in (now, *dict(points).values())
                )
                self._curves[name] = points, is_whole
                self._set(name, points[-1][0])
            except InputError as error:
                raise SettingError(f"env.schedule.{name}", f"env.schedule: {error}") from None

    def move_to(self, step: int) -> None:
        for name in self._curves:
            self._set(name, step)

    def _set(self, name: str, step: int) -> None:
        points, is_whole = self._curves[name]
        value = value_at(points, step)
        set_attr(self._env, name, round(value) if is_whole else value)


class Scheduled(gym.Wrapper):
    def __init__(self, env: gym.Env, schedule: Mapping[str, Points]) -> None:
        super().__init__(env)
        self.move_schedule_to = Schedule(env, schedule).move_to
        self.scheduled_names = set(schedule)
