"""The env that a dataset came from: Gymnasium's spec for Minari, and our own `env` section."""

import dataclasses
import inspect
import json
import sys
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from lightning_rl import trust
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.errors import InputError
from lightning_rl.plugins import import_object
from lightning_rl.schema import to_plain
from lightning_rl.schema.objects import TYPE, pack

OWN_KEY = "lightning_rl_env"  # in the metadata
_IN_A_SPEC = {"id", "kwargs", "max_episode_steps"}
_EXECUTION_KEYS = {"num_envs", "workers", "step_timeout"}
_SKIPPING_WRAPPERS = ("AtariPreprocessing", "MaxAndSkipObservation", "RepeatAction")  # Gymnasium's
_NO_LIMIT = 10**9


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


def check_spec_imports(text: str) -> None:
    """Raise `InputError` if a spec in JSON names code that a file from elsewhere may not."""
    spec = json.loads(text)
    with trust.reading(None):
        for layer in (spec, *spec.get("additional_wrappers", ())):
            import_object(layer["entry_point"])


def recorded_env(dataset: Any, with_wrappers: bool = True) -> dict[str, Any] | None:
    """Return the `env` section that a `MinariDataset` records, preferring its evaluation env.

    Raises:
        InputError: If it records a wrapper without the arguments that it was given.
    """
    metadata = dataset.storage.metadata
    if OWN_KEY in metadata:
        return metadata[OWN_KEY] | ({} if with_wrappers else {"wrappers": []})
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
    wrappers = spec["additional_wrappers"][built_in:] if with_wrappers else []
    section["wrappers"] = [_recorded_wrapper(x["entry_point"], x["kwargs"]) for x in wrappers]
    # A spec does not say whether its limit is inside or outside a wrapper that repeats actions.
    limit = spec["max_episode_steps"]
    if any(_may_repeat(x["entry_point"]) for x in wrappers) and _longest_episode(dataset) == limit:
        outermost = {"class_path": "gymnasium.wrappers:TimeLimit"}
        section["wrappers"].append(outermost | {"init_args": {"max_episode_steps": limit}})
        section["max_episode_steps"] = _NO_LIMIT
    return section


def _recorded_wrapper(path: str, arguments: dict[str, Any] | None) -> dict[str, Any]:
    """A spec has only the arguments that the wrapper gave to `RecordConstructorArgs`, or None."""
    if arguments is None or not path.startswith("gymnasium."):
        try:
            _, *parameters = inspect.signature(import_object(path)).parameters.values()
        except trust.ImportRefused as error:
            if arguments is not None or path.split(":")[0] in sys.stdlib_module_names:
                raise
            raise InputError(f"its wrapper has no recorded arguments, and {error}") from None
        named = [x.name for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        missing = [x.name for x in parameters] if arguments is None else named
        missing = [name for name in missing if name not in (arguments or ())]
        if missing:
            raise InputError(
                f"it does not record the arguments of its wrapper {path} ({', '.join(missing)}); "
                "give the wrappers as env.wrappers"
            )
    return {"class_path": path, "init_args": arguments or {}}


def _may_repeat(path: str) -> bool:
    return not path.startswith("gymnasium.") or path.endswith(_SKIPPING_WRAPPERS)


def _longest_episode(dataset: Any) -> int:
    episodes = dataset.storage.get_episode_metadata(range(dataset.total_episodes))
    return max(episode["total_steps"] for episode in episodes)


def _registered(name: str) -> EnvSpec | None:
    try:
        find_env(EnvConfig(id=name))  # which registers the families that it knows
    except InputError:
        return None
    return gym.registry.get(name)
