"""Choosing how a config's environments are stepped."""

import os

import gymnasium as gym

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.vector import InProcessEnvs, NativeCartPoles, VectorEnv
from lightning_rl.envs.workers import SubprocessEnvs

# With fewer envs than this, NumPy's cost per call outweighs what its arrays save.
_FEWEST_NATIVE_ENVS = 4


def make_vector_env(config: EnvConfig, interface: EnvInterface, num_envs: int) -> VectorEnv:
    """`num_envs` copies of the configured env: this process's share of `config.num_envs`."""

    def in_process(count: int) -> VectorEnv:
        return InProcessEnvs([make_env(config) for _ in range(count)], interface)

    if config.vectorization == "subprocess":
        return SubprocessEnvs(in_process, num_envs, config.workers or os.cpu_count() or 1)
    plain = EnvConfig(
        id=config.id, num_envs=config.num_envs, max_episode_steps=config.max_episode_steps
    )
    is_cartpole = config.id in ("CartPole-v0", "CartPole-v1")
    if is_cartpole and config == plain and num_envs >= _FEWEST_NATIVE_ENVS:
        limit = config.max_episode_steps or gym.spec(config.id).max_episode_steps
        assert limit is not None
        return NativeCartPoles(num_envs, limit)
    return in_process(num_envs)
