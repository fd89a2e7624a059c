"""An env that the caller has built, in the place of a config's own."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

from lightning_rl.envs.adapters.pettingzoo import is_pettingzoo
from lightning_rl.envs.attributes import layers
from lightning_rl.envs.config import EnvConfig
from lightning_rl.errors import InputError
from lightning_rl.plugins import import_object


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
        env: An id, a function, or an instance. An instance keeps its own time limit, is not given
            the config's wrappers that it already has, and is left open.
    """
    if not (isinstance(env, gym.Env | VectorEnv) or is_pettingzoo(env)):
        if not (isinstance(env, str) or callable(env)):
            raise InputError(f"env must be a Gymnasium env or an id, not a {type(env).__name__}")
        return replace(config, id=env, kwargs={}, schedule={})

    instance: Any = env

    def single(render_mode: str | None = None) -> Any:
        return _KeptOpen(instance) if isinstance(instance, gym.Env) else _AgentsKeptOpen(instance)

    def vector(num_envs: int) -> VectorEnv:
        return _VectorKeptOpen(instance)

    make = vector if isinstance(env, VectorEnv) else single
    make.__name__ = type(getattr(env, "unwrapped", env)).__name__
    applied = {_definition(type(layer)) for layer in layers(env)}
    while is_pettingzoo(env) and is_pettingzoo(vars(env).get("env")):
        env = env.env
        applied.add(_definition(type(env)))
    has_limit = _definition(gym.wrappers.TimeLimit) in applied
    return replace(
        config,
        id=make,
        num_envs=getattr(instance, "num_envs", 1),
        kwargs={},
        schedule={},
        wrappers=[
            x for x in config.wrappers if _definition(import_object(x.class_path)) not in applied
        ],
        max_episode_steps=None if has_limit else config.max_episode_steps,
        vectorization="auto",
    )


def _definition(wrapper: Callable[..., Any]) -> tuple[object, str]:
    """The same for `file.py:Name` and for `file.Name`, which are two imports of one file."""
    file = getattr(sys.modules.get(wrapper.__module__), "__file__", None)
    return Path(file).resolve() if file else wrapper.__module__, wrapper.__qualname__
