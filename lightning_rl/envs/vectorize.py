"""Choosing the adapter through which a config's environments are stepped."""

import functools
import logging
from typing import Any

import torch

from lightning_rl.envs.adapters.building import build_vector_env
from lightning_rl.envs.adapters.games import Games
from lightning_rl.envs.adapters.single import SingleEnvs
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.atari import can_use_vector_env
from lightning_rl.envs.batched import BatchedEnv
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import InputError, SettingError
from lightning_rl.system import WINDOWS

logger = logging.getLogger(__name__)

_warn_once = functools.cache(logger.warning)
_CPU = torch.device("cpu")


def check_trainable(config: EnvConfig, interface: EnvInterface) -> None:
    """Refuse a time limit that the env cannot obey. Evaluation alone can apply one itself."""
    if interface.ignores_time_limit:
        raise SettingError(
            "env.max_episode_steps",
            f"env.max_episode_steps cannot truncate the episodes of {config.name}, which resets "
            "its own envs; give it a max_episode_steps parameter, or set its limit in env.kwargs",
        )
    if WINDOWS and config.step_timeout and config.vectorization != "subprocess":
        raise SettingError(
            "env.step_timeout",
            "on Windows, env.step_timeout needs env.vectorization=subprocess, as a call cannot be "
            "interrupted there; set that, or env.step_timeout=null",
        )


def check_new_run(interface: EnvInterface) -> None:
    """Refuse an env on which a new run would give a useless agent. A stored run may go on."""
    problem = interface.running_statistics or interface.goal_mismatch
    if problem:
        raise InputError(f"{interface.name}: {problem}")


def make_training_envs(
    config: EnvConfig,
    interface: EnvInterface,
    num_envs: int,
    device: torch.device = _CPU,
    seed: int = 0,
    saved: dict[str, Any] | None = None,
) -> BatchedEnv:
    """Build this process's training envs.

    Args:
        config: The `env` section.
        interface: What `inspect_env` found for that section.
        num_envs: This process's share of `config.num_envs`.
        device: Passed to a vector env that has a `device` parameter.
        seed: Passed to a vector env that has a `seed` parameter.
        saved: A resumed collector's state. With actions to replay, Atari stays on single envs.

    Returns:
        The envs, not yet reset. The caller closes them.
    """
    if saved is None:
        check_new_run(interface)
    may_choose = config.vectorization == "auto" and "actions" not in (saved or {})
    if interface.is_batched or (may_choose and can_use_vector_env(config, find_env(config))):
        built = build_vector_env(config, num_envs, device, seed, exact_size=True)
        return VectorEnvs(
            built, config, with_critic=interface.critic_space is not None, is_saved=True
        )
    return _single_adapter(interface)(config, interface, num_envs, is_saved=True, saved=saved)


def make_evaluation_envs(
    config: EnvConfig,
    interface: EnvInterface,
    num_envs: int,
    device: torch.device | None,
    seed: int,
    with_critic: bool = False,
) -> BatchedEnv:
    """Build envs as `make_training_envs` does, but accept a vector env of any size.

    A simulator that allows one instance in a process lends the instance that it already has.
    """
    if interface.running_statistics:
        _warn_once(f"{interface.name}: {interface.running_statistics}")
    if not interface.is_batched:
        return _single_adapter(interface)(config, interface, num_envs)
    built = build_vector_env(config, num_envs, device, seed, borrow=True)
    return VectorEnvs(built, config, with_critic, warns=False)


def _single_adapter(interface: EnvInterface) -> type[Games | SingleEnvs]:
    return Games if interface.is_turn_based else SingleEnvs
