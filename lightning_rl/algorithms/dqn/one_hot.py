"""`algorithm.one_hot`: holding the env to it, and storing positions in place of observations."""

import dataclasses

import torch

from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import RunError, SettingError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.one_hot import POSITION, hot_position, is_one_hot
from lightning_rl.nn.policy import Policy

KEY = "algorithm.one_hot"
BYTES = 2 * POSITION.itemsize  # of a transition's two observations


def check(network: NetworkConfig, env: EnvConfig, interface: EnvInterface) -> None:
    conflicts = {
        "encoder": network.encoder not in ("auto", "mlp"),
        "normalize_observations": network.has_normalizer,
        "input_range": network.input_range is not None,
    }
    for name, is_set in conflicts.items():
        if is_set:
            raise SettingError(
                KEY, f"{KEY} reads only where an observation is hot, so leave network.{name} out"
            )
    check_env(env, interface, env.name)


def check_env(env: EnvConfig, interface: EnvInterface, name: str) -> None:
    first = torch.as_tensor(interface.first_observation).flatten()
    if env.observation_noise or not is_one_hot(first):
        raise SettingError(KEY, _complaint(name))


def with_positions(rollout: Rollout, policy: Policy, env_name: str) -> Rollout:
    rows = policy.flatten(torch.stack([rollout.observation, rollout.next_observation]))
    if not is_one_hot(rows):
        raise RunError(_complaint(env_name))
    now, later = hot_position(rows)
    return dataclasses.replace(rollout, observation=now, next_observation=later)


def _complaint(env_name: str) -> str:
    return (
        f"{KEY} needs observations that are all zeros but for at most a single one, and "
        f"{env_name} gave another; set {KEY}=false"
    )
