"""An env that the caller has built, in the place of a config's own."""

import copy
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from lightning_rl.envs.adapters.building import build_vector_env, may_be_batched
from lightning_rl.envs.adapters.pettingzoo import is_pettingzoo
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.errors import InputError
from lightning_rl.plugins import Plugin, import_object
from lightning_rl.schema.scalars import Reference

# The wrapper that each key of the config adds, and the value at which it adds none.
_ADDED_BY_KEY: dict[str, tuple[str, Any]] = {
    "WeightedReward": ("reward", []),
    "SmallFrames": ("pixels", None),
    "ObservationNoise": ("observation_noise", 0.0),
}
# These do whatever their function does, so their class alone does not identify them.
_TAKE_A_FUNCTION = ("TransformObservation", "TransformAction", "TransformReward")


class _KeptOpen(gym.Wrapper):
    def close(self) -> None:
        """Do nothing, since the caller closes the env."""


class _VectorKeptOpen(VectorWrapper):
    def close(self, **options: Any) -> None:
        """Do nothing, since the caller closes the env."""


class _AgentsKeptOpen:
    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def close(self) -> None:
        """Do nothing, since the caller closes the env."""


def with_env(config: EnvConfig, env: Any) -> EnvConfig:
    """Return `config` with another env in place of its own.

    Args:
        config: The `env` section.
        env: An id, a function, or an instance. It is not given the config's wrappers that it
            already has. An instance keeps its own time limit, and is left open.

    Raises:
        InputError: If it cannot be told whether the env has one of the config's wrappers.
    """
    if not (isinstance(env, gym.Env | VectorEnv) or is_pettingzoo(env)):
        if not (isinstance(env, str) or callable(env)):
            raise InputError(f"env must be a Gymnasium env or an id, not a {type(env).__name__}")
        return _with_source(replace(config, id=env, kwargs={}, schedule={}))

    instance: Any = env

    def single(render_mode: str | None = None) -> Any:
        return _KeptOpen(instance) if isinstance(instance, gym.Env) else _AgentsKeptOpen(instance)

    def vector(num_envs: int) -> VectorEnv:
        return _VectorKeptOpen(instance)

    make = vector if isinstance(env, VectorEnv) else single
    make.__name__ = type(getattr(env, "unwrapped", env)).__name__
    has_limit = "TimeLimit" in _names(env)
    config = replace(
        config,
        id=make,
        num_envs=getattr(instance, "num_envs", 1),
        kwargs={},
        schedule={},
        max_episode_steps=None if has_limit else config.max_episode_steps,
        vectorization="auto",
    )
    config, inserted = _without_applied(config, env, config.max_episode_steps)
    instance = _insert(env, inserted)
    return config


def _with_source(config: EnvConfig) -> EnvConfig:
    """`config`, without the wrappers that its id or function adds by itself."""
    off = dict(_ADDED_BY_KEY.values())
    if not (config.wrappers or any(getattr(config, key) for key in off)):
        return config
    bare = EnvConfig(id=config.id, vectorization=config.vectorization, use_action_mask=False)
    if may_be_batched(bare):
        with suppress(InputError):  # it may be a single env after all
            built = build_vector_env(bare, 1)
            try:
                return _without_applied(config, built.env, None)[0]
            finally:
                built.release(False)
    with closing(make_env(bare)) as env:
        inner = getattr(env.unwrapped, "inner_envs", [env])[-1]
        config, inserted = _without_applied(config, inner, config.max_episode_steps)
    if not inserted:
        return config
    inserting = Plugin(Reference.to(partial(_insert, inserted=inserted)))
    return replace(config, wrappers=[inserting, *config.wrappers])


def _without_applied(
    config: EnvConfig, env: Any, limit: int | None
) -> tuple[EnvConfig, list[tuple[str, list[Plugin]]]]:
    """Split the config's wrappers that `env` lacks by where they belong.

    Returns:
        The config with those that go around `env`. Then each of the config's wrappers that it has,
        by name and innermost first, with those to put just inside it.
    """
    names, stack = _names(env), _stack(env)
    config = replace(config, **dict(x for name, x in _ADDED_BY_KEY.items() if name in names))
    inserted: list[tuple[str, list[Plugin]]] = []
    missing: list[Plugin] = []
    for wrapper in config.wrappers:
        added = _added_names(wrapper, stack)
        if added and all(added.count(name) <= names.count(name) for name in added):
            for name in added:
                names.remove(name)
            inserted.append((added[0], missing))
            missing = []
        else:
            missing.append(wrapper)
    if inserted and limit and isinstance(env, gym.Env) and not config.pixels:
        # The limit counts the steps of the env itself, of which a wrapper may take several.
        time_limit = Plugin(Reference.to(gym.wrappers.TimeLimit), {"max_episode_steps": limit})
        inserted[0][1].insert(0, time_limit)
    if not any(inside for _, inside in inserted):
        inserted = []
    elif not isinstance(env, gym.Env):
        name, inside = next(pair for pair in inserted if pair[1])
        raise InputError(
            f"the env has the wrapper {name} without {inside[0].class_path}, which training had "
            "inside it; give it all of env.wrappers or none"
        )
    return replace(config, wrappers=missing), inserted


def _stack(env: Any) -> list[Any]:
    """An env and all inside it, innermost first. A vector env's first member stands for all."""
    inner = env.envs[0] if isinstance(env, SyncVectorEnv) else vars(env).get("env")
    is_env = isinstance(inner, gym.Env | VectorEnv) or is_pettingzoo(inner)
    return [*_stack(inner), env] if is_env else [env]


def _names(env: Any) -> list[str]:
    """The class names in `_stack`. A file that is imported in two ways has two sets of classes."""
    stack = _stack(env)
    names = [type(layer).__name__ for layer in stack]
    if isinstance(stack[0], AsyncVectorEnv):  # a member shows itself as <Wrapper<Env instance>>
        names += stack[0].call("__str__")[0].split("<")
    return names


def _added_names(wrapper: Plugin, stack: Sequence[Any]) -> list[str]:
    """The classes that a wrapper adds, innermost first, or none if they differ from `stack`'s."""
    target = import_object(wrapper.class_path)
    if isinstance(target, type) and target.__name__ not in _TAKE_A_FUNCTION:
        return [target.__name__]
    for inner in stack if len(stack) > 1 else ():  # a function shows what it adds only when called
        with suppress(Exception):  # it may not fit this layer
            added = _stack(wrapper.build(inner))[len(_stack(inner)) :]
            break
    else:
        return []
    for layer in added:
        name = type(layer).__name__
        others = [x for x in stack if type(x).__name__ == name and name in _TAKE_A_FUNCTION]
        if others and _code(layer) not in map(_code, others):
            raise InputError(
                f"the env has a {name} with another function than that of {wrapper.class_path} in "
                "env.wrappers; to play the env as it is, override env.wrappers=[]"
            )
    return [type(layer).__name__ for layer in added]


def _code(wrapper: Any) -> object:
    """What a `Transform...` wrapper's function does, wherever it was defined."""
    function = getattr(wrapper, "func", None)
    code = getattr(function, "__code__", None)
    return (code.co_code, code.co_consts, code.co_names) if code else repr(function)


def _insert(env: Any, inserted: Sequence[tuple[str, list[Plugin]]]) -> Any:
    """`env` with more wrappers inside its own. Its wrappers are copied, and so left as they are."""
    if not inserted:
        return env
    waiting = list(inserted)
    env, *wrappers = _stack(env)
    for wrapper in map(copy.copy, wrappers):
        if waiting and waiting[0][0] == type(wrapper).__name__:
            for missing in waiting.pop(0)[1]:
                env = missing.build(env)
        wrapper.env, env = env, wrapper
    if any(inside for _, inside in waiting):
        raise InputError("the env has the wrappers of env.wrappers in another order than training")
    return env
