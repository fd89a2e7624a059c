"""Finding wrappers that normalise by running statistics, which a saved agent would lack."""

from typing import Any

import gymnasium as gym

from lightning_rl.envs.attributes import nested_envs, on_members
from lightning_rl.errors import InputError

_OBSERVATIONS = "network.normalize_observations=true"
_REWARDS = "algorithm.normalize_rewards=true"
# Where Gymnasium, Stable-Baselines3, Tianshou and copies of their wrappers keep the statistics.
_STATISTICS = {"obs_rms": _OBSERVATIONS, "return_rms": _REWARDS, "ret_rms": _REWARDS}
_UPDATE_FLAGS = ("update_running_mean", "training", "update_obs_rms")


def find_running_statistics(env: Any) -> str | None:
    """Describe the wrappers in `env` that update such statistics, and what replaces them."""
    found = {}
    for layer in nested_envs(env, with_members=True):
        held = getattr(layer, "__dict__", {})
        keys = [key for name, key in _STATISTICS.items() if held.get(name) is not None]
        kinds = {type(value).__name__ for value in held.values()}
        if isinstance(layer, gym.ObservationWrapper) and "RunningMeanStd" in kinds:
            keys.append(_OBSERVATIONS)
        if keys and all(getattr(layer, flag, True) for flag in _UPDATE_FLAGS):
            found[type(layer).__name__] = keys
    if not found:
        return next(filter(None, on_members(env, find_running_statistics)), None)
    replacements = sorted({key for keys in found.values() for key in keys})
    return _describe(" and ".join(found), " and ".join(replacements))


def refuse_vec_normalize(kind: Any) -> None:
    """Refuse Stable-Baselines3's wrapper by its class, since it cannot wrap a Gymnasium env."""
    if any(base.__name__ == "VecNormalize" for base in getattr(kind, "__mro__", ())):
        raise InputError(_describe(kind.__name__, f"{_OBSERVATIONS} and {_REWARDS}"))


def _describe(wrappers: str, replacements: str) -> str:
    return (
        f"the running statistics of {wrappers} stay inside each copy of the env, so evaluation and "
        f"the saved agent lack them; train without {wrappers}, and set {replacements}"
    )
