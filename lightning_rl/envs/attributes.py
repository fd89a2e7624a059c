"""Reading and setting the attributes of an env through its wrappers, and `env.schedule`."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from lightning_rl.errors import InputError, SettingError, suggestion

Points = Sequence[tuple[int, float]]  # (step, value), by rising step
WORKER_HOOK = "_lightning_rl_call"  # the attribute through which `on_members` reaches a worker


def layers(env: Any) -> Iterator[Any]:
    """Yield `env`, then each wrapper and env inside it."""
    yield env
    while isinstance(env, gym.Wrapper | VectorWrapper):
        env = env.env
        yield env
    if isinstance(env, gym.Env):
        yield from vars(env).get("inner_envs", ())


def attribute(env: Any, name: str) -> Any:
    """Return the outermost value of `name` among an env and its wrappers, or None."""
    values = (getattr(layer, name, None) for layer in layers(env))
    return next((value for value in values if value is not None), None)


def nested_envs(env: Any, with_members: bool = False) -> list[Any]:
    """List `env` and every env that it holds, outermost first, whichever library wraps them.

    Args:
        env: A single, multi-agent or vector env.
        with_members: Whether to include those in a list named `envs`, as a `SyncVectorEnv` has.
    """
    found = [env]
    for layer in found:
        held = _attributes(layer)
        if isinstance(layer, gym.Wrapper | VectorWrapper):
            inside = [layer.env]
        else:
            inside = [*filter(_is_env, held.values())] or [getattr(layer, "unwrapped", layer)]
        if with_members and isinstance(held.get("envs"), list):
            inside += filter(_is_env, held["envs"])
        if defines(layer, "vmas_random_state"):  # VMAS keeps a task's parameters there
            inside.append(layer.scenario)
        for inner in inside:
            if not any(inner is x for x in found):
                found.append(inner)
    return found


def _attributes(value: Any) -> Mapping[str, Any]:
    return getattr(value, "__dict__", {})


def _is_env(value: Any) -> bool:
    try:
        return not isinstance(value, type | ModuleType) and all(
            callable(getattr(value, name, None)) for name in ("reset", "step")
        )
    except Exception:  # a `__getattr__` that reads a dict may raise KeyError
        return False


def defines(value: Any, name: str) -> bool:
    """Whether it has the attribute itself, and not only through `__getattr__`."""
    return name in _attributes(value) or hasattr(type(value), name)


def _owners(env: Any, name: str) -> list[Any]:
    """The env, wrappers or other objects that hold the attribute, outermost first."""
    found = nested_envs(env)
    owners = [layer for layer in found if defines(layer, name)]
    if owners or any(isinstance(x, SyncVectorEnv | AsyncVectorEnv) for x in found):
        return owners
    # The innermost reader forwards to something other than an env, such as a simulator.
    readers = [layer for layer in found if hasattr(layer, name)][-1:]
    held = [x for layer in readers for x in _attributes(layer).values() if defines(x, name)]
    return held or readers


def _missing(env: Any, name: str) -> InputError:
    found = nested_envs(env)
    users = [x for x in found if not type(x).__module__.startswith("lightning_rl.envs.")]
    inherited = {*dir(gym.Wrapper), *dir(VectorWrapper), "env"}
    public = {x for layer in users or found for x in dir(layer) if x[0] != "_"} - inherited
    return InputError(
        f"{type(found[-1]).__name__} has no attribute '{name}'"
        f"{suggestion(name, public)}; it has {', '.join(sorted(public)) or 'none of its own'}"
    )


def on_members(env: Any, function: Callable[..., Any] | list[Any], *args: Any) -> list[Any]:
    """Call `function(member, *args)` on each member of a Gymnasium vector env inside `env`.

    The list of results is empty if there is no such vector env. `function` must be importable,
    and may be a list with one for each member.
    """
    for layer in nested_envs(env):
        if not isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            continue
        functions = function if isinstance(function, list) else [function] * layer.num_envs
        if isinstance(layer, SyncVectorEnv):
            return [own(member, *args) for own, member in zip(functions, layer.envs, strict=True)]
        layer.set_attr(WORKER_HOOK, [partial(_call_in_worker, own) for own in functions])
        results = list(layer.call(WORKER_HOOK, *args))
        for result in results:
            if isinstance(result, InputError):
                raise result
        return results
    return []


def _call_in_worker(function: Callable[..., Any], *args: Any) -> Any:
    """Gymnasium's worker passes its env to no function, so that is read from its frame."""
    member = next(x for x in sys._getframe(1).f_locals.values() if isinstance(x, gym.Env))
    try:
        return function(member, *args)
    except InputError as error:  # raising would end the worker
        return error


def _on_owners(env: Any, name: str, function: Callable[..., Any], *args: Any) -> list[Any]:
    """Call `function(owners, name, *args)` for the env, or else for each of its members."""
    owners = _owners(env, name)
    if owners:
        return [function(owners, name, *args)]
    results = on_members(env, _on_owners, name, function, *args)
    if not results:
        raise _missing(env, name)
    return [result for own in results for result in own]


def call(env: Any, name: str, *args: Any, **kwargs: Any) -> list[Any]:
    """Call a method or read an attribute; the list has one item, or one for each member."""
    return _on_owners(env, name, _call, args, kwargs)


def _call(owners: list[Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    found = getattr(owners[0], name)
    return found(*args, **kwargs) if callable(found) or args or kwargs else found


def _get_value(owners: list[Any], name: str) -> Any:
    value = getattr(owners[0], name)
    if callable(value):
        raise InputError(f"'{name}' is a method; give the env a property to set")
    return value


def method(env: Any, name: str) -> Callable[..., Any]:
    """Return the env's bound method, or that of its first member."""
    owners = _owners(env, name)
    if owners:
        return getattr(owners[0], name)
    if not any(on_members(env, _has_attribute, name)):
        raise _missing(env, name)
    return lambda *args: call(env, name, *args)[0]


def _has_attribute(env: Any, name: str) -> bool:
    return bool(_owners(env, name))


def set_attr(env: Any, name: str, value: Any) -> None:
    """Set an existing attribute. A new one is refused, since nothing would read it."""
    for layer in layers(env):
        if isinstance(layer, Scheduled):
            check_unscheduled(name, layer.scheduled_names)
    _on_owners(env, name, _set, value)


def _set(owners: list[Any], name: str, value: Any) -> None:
    for index, owner in enumerate(owners):
        before = _attributes(owner).get(name)
        try:
            setattr(owner, name, value)
            for inner in owners[index + 1 :]:  # a wrapper may have copied the env's value
                if before is not None and _attributes(inner).get(name) is before:
                    setattr(inner, name, value)
            return
        except AttributeError as error:  # a wrapper may show the attribute as a read-only property
            cause = error
    raise InputError(f"'{name}' cannot be set: {cause}")


def check_unscheduled(name: str, scheduled: Collection[str]) -> None:
    """Refuse to set an attribute that `env.schedule` controls."""
    if name in scheduled:
        raise InputError(f"env.schedule would overwrite '{name}'; set env.schedule.{name}=[]")


def value_at(points: Points, step: int) -> float:
    """Interpolate a schedule: linear between its points, and constant beyond them."""
    steps, values = zip(*points, strict=True)
    return float(np.interp(step, steps, values))


class Schedule:
    """Moves an env's attributes along `env.schedule`. They start at their final values."""

    def __init__(self, env: Any, schedule: Mapping[str, Points]) -> None:
        self._env, self._schedule = env, schedule
        self._is_integer: dict[str, bool] = {}
        for name, points in schedule.items():
            try:
                current = _on_owners(env, name, _get_value)[0]
                values = (current, *dict(points).values())
                self._is_integer[name] = all(isinstance(x, int | np.integer) for x in values)
                self._set(name, points[-1][0])
            except InputError as error:
                raise SettingError(f"env.schedule.{name}", f"env.schedule: {error}") from None

    def move_to(self, step: int) -> None:
        """Give every scheduled attribute its value at this step of the run."""
        for name in self._schedule:
            self._set(name, step)

    def _set(self, name: str, step: int) -> None:
        value = value_at(self._schedule[name], step)
        set_attr(self._env, name, round(value) if self._is_integer[name] else value)


class Scheduled(gym.Wrapper):
    """Attaches a `Schedule` to a single env, so that it goes with the env into a worker."""

    def __init__(self, env: gym.Env, schedule: Mapping[str, Points]) -> None:
        super().__init__(env)
        self.move_schedule_to = Schedule(env, schedule).move_to
        self.scheduled_names = set(schedule)
