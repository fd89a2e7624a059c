"""Reading and setting the attributes of an env through its wrappers, and `env.schedule`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from lightning_rl.errors import InputError, SettingError, suggestion

Points = Sequence[tuple[int, float]]  # (step, value), by rising step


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


def _owner(env: Any, name: str) -> Any:
    """The outermost of an env and its wrappers that has the attribute."""
    for layer in layers(env):
        if hasattr(layer, name):
            return layer
    users = [x for x in layers(env) if not type(x).__module__.startswith("lightning_rl.envs.")]
    inherited = {*dir(gym.Wrapper), *dir(VectorWrapper), "env"}
    public = {x for layer in users or layers(env) for x in dir(layer) if x[0] != "_"} - inherited
    raise InputError(
        f"{type(list(layers(env))[-1]).__name__} has no attribute '{name}'"
        f"{suggestion(name, public)}; it has {', '.join(sorted(public)) or 'none of its own'}"
    )


def _forwarding_env(env: Any, name: str) -> SyncVectorEnv | AsyncVectorEnv | None:
    """Gymnasium's vector env inside `env`, if the attribute belongs to its members."""
    inner = list(layers(env))[-1]
    if any(hasattr(layer, name) for layer in layers(env)):
        return None
    if isinstance(inner, SyncVectorEnv):
        _owner(inner.envs[0], name)  # raises if they lack it
    elif not isinstance(inner, AsyncVectorEnv):
        return None
    elif not all(inner.call("has_wrapper_attr", name)):
        raise InputError(f"the members of {inner} have no attribute '{name}'")
    return inner


def call(env: Any, name: str, *args: Any, **kwargs: Any) -> list[Any]:
    """Call a method or read an attribute; the list has one item, or one for each member."""
    vector = _forwarding_env(env, name)
    if vector:
        return list(vector.call(name, *args, **kwargs))
    found = getattr(_owner(env, name), name)
    return [found(*args, **kwargs) if callable(found) or args or kwargs else found]


def method(env: Any, name: str) -> Callable[..., Any]:
    """Return the env's bound method, or that of its first member."""
    vector = _forwarding_env(env, name)
    if vector:
        return lambda *args: vector.call(name, *args)[0]
    return getattr(_owner(env, name), name)


def set_attr(env: Any, name: str, value: Any) -> None:
    """Set an existing attribute. A new one is refused, since nothing would read it."""
    for layer in layers(env):
        if isinstance(layer, Scheduled):
            check_unscheduled(name, layer.scheduled_names)
    vector = _forwarding_env(env, name)
    if vector:
        vector.set_attr(name, [value] * vector.num_envs)  # Gymnasium splits a list over the envs
        return
    owner = _owner(env, name)
    try:
        setattr(owner, name, value)
    except AttributeError as error:
        raise InputError(f"'{name}' cannot be set: {error}") from None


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
                vector = _forwarding_env(env, name)
                if vector:
                    current = vector.call("get_wrapper_attr", name)[0]
                else:
                    current = getattr(_owner(env, name), name)
                if callable(current):
                    raise InputError(f"'{name}' is a method; give the env a property to set")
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
