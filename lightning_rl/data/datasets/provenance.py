"""The env that a dataset came from: Gymnasium's spec for Minari, and our own `env` section."""

import dataclasses
import json
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.errors import InputError
from lightning_rl.schema import to_plain
from lightning_rl.schema.objects import TYPE, pack

OWN_KEY = "lightning_rl_env"  # in the metadata
_IN_A_SPEC = {"id", "kwargs", "max_episode_steps"}
_EXECUTION_KEYS = {"num_envs", "workers", "step_timeout"}


def env_section(env: EnvConfig) -> dict[str, Any]:
    """Return the keys of `env` that define the task and are not defaults, as plain data."""
    defaults = to_plain(EnvConfig(id="any"))
    own = {key: x for key, x in to_plain(env).items() if key == "id" or x != defaults[key]}
    return {key: value for key, value in own.items() if key not in _EXECUTION_KEYS}


def env_spec(env: EnvConfig) -> EnvSpec | None:
    """Build a spec for Minari's `recover_environment`, or None if no spec can describe `env`."""
    spec = find_env(env)
    if not (isinstance(spec, EnvSpec) and isinstance(spec.entry_point, str)):
        return None
    kwargs = spec.kwargs | env.kwargs
    if env_section(env).keys() - _IN_A_SPEC - {"vectorization"} or TYPE in str(pack(kwargs)):
        return None
    limit = env.max_episode_steps or spec.max_episode_steps
    return dataclasses.replace(spec, kwargs=kwargs, max_episode_steps=limit)


def recorded_env(dataset: Any) -> dict[str, Any] | None:
    """Return the `env` section that a `MinariDataset` records, preferring its evaluation env."""
    metadata = dataset.storage.metadata
    if OWN_KEY in metadata:
        return metadata[OWN_KEY]
    text = metadata.get("eval_env_spec") or metadata.get("env_spec")
    if not text:
        return None
    spec = json.loads(text)
    known = _registered(spec["id"])
    own = known.kwargs if known else {}
    kwargs = {k: x for k, x in spec["kwargs"].items() if k not in own or to_plain(own[k]) != x}
    kwargs.pop("render_mode", None)
    section = {"id": spec["id"] if known else spec["entry_point"] or spec["id"], "kwargs": kwargs}
    if spec["max_episode_steps"] != (known and known.max_episode_steps):
        section["max_episode_steps"] = spec["max_episode_steps"]
    built_in = len(known.additional_wrappers) if known else 0
    section["wrappers"] = [
        {"class_path": wrapper["entry_point"], "init_args": wrapper["kwargs"] or {}}
        for wrapper in spec["additional_wrappers"][built_in:]
    ]
    return section


def _registered(name: str) -> EnvSpec | None:
    try:
        find_env(EnvConfig(id=name))  # which registers the families that it knows
    except InputError:
        return None
    return gym.registry.get(name)
