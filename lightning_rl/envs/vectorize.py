"""Choosing the adapter through which a config's environments are stepped."""

import os
from typing import Any

import torch

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters import atari
from lightning_rl.envs.adapters.building import build_vector_env
from lightning_rl.envs.adapters.in_process import InProcessEnvs
from lightning_rl.envs.adapters.probing import check_num_envs
from lightning_rl.envs.adapters.single import EnvGroup, SingleEnvs
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.adapters.workers import SubprocessEnvs
from lightning_rl.envs.batched import BatchedEnv
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.masks import obeying
from lightning_rl.errors import InputError, SettingError

_CPU = torch.device("cpu")


def check_trainable(config: EnvConfig, interface: EnvInterface) -> None:
    """Evaluation can cut any episode short, but training must then start another."""
    if interface.ignores_time_limit:
        raise SettingError(
            "env.max_episode_steps",
            f"env.max_episode_steps cannot cut the episodes of {config.name}, which resets its own "
            "envs; give it a max_episode_steps parameter, or set its own limit in env.kwargs",
        )


def make_training_envs(
    config: EnvConfig,
    interface: EnvInterface,
    num_envs: int,
    device: torch.device = _CPU,
    seed: int = 0,
    saved: dict[str, Any] | None = None,
) -> BatchedEnv:
    """`num_envs` copies of the configured env: this process's share of `config.num_envs`.

    A resumed run whose `saved` collector has episodes to replay keeps to single envs.
    """
    may_choose = config.vectorization == "auto" and "actions" not in (saved or {})
    if not (interface.is_batched or (may_choose and atari.vector_env_suits(config))):
        return _single_envs(config, interface, num_envs)
    built = build_vector_env(config, num_envs, device, seed)
    try:
        check_num_envs(built, num_envs)
    except InputError:
        built.release()
        raise
    return VectorEnvs(built, config, with_critic=interface.critic_space is not None)


def make_evaluation_envs(
    config: EnvConfig,
    interface: EnvInterface,
    num_envs: int,
    device: torch.device | None,
    seed: int,
    with_critic: bool = False,
) -> BatchedEnv:
    """`num_envs` copies, or as many as a vector env of a fixed size has."""
    if not interface.is_batched:
        return _single_envs(config, interface, num_envs)
    built = build_vector_env(config, num_envs, device, seed, borrow=True)
    return VectorEnvs(built, config, with_critic, warns=False)


def _single_envs(config: EnvConfig, interface: EnvInterface, num_envs: int) -> SingleEnvs:
    actions = ActionCodec.of(interface.action_space)
    return SingleEnvs(_group(config, interface, num_envs), actions, config.num_envs)


def _group(config: EnvConfig, interface: EnvInterface, num_envs: int) -> EnvGroup:
    def in_process(count: int) -> EnvGroup:
        return InProcessEnvs(
            [obeying(make_env(config), interface.mask_source) for _ in range(count)], interface
        )

    if config.vectorization == "subprocess":
        workers = config.workers or os.cpu_count() or 1
        return SubprocessEnvs(in_process, num_envs, workers, config.name, config.step_timeout)
    return in_process(num_envs)
