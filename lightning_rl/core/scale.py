"""Warnings about settings that suit a few envs, and make no sense with thousands."""

import math
from collections.abc import Iterator

from gymnasium.envs.registration import EnvSpec

from lightning_rl.envs.atari import is_atari
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.envs.interface import EnvInterface

MANY_ENVS = 128  # below this, a run with few updates is just a short run

_FEWEST_ROLLOUTS = 10
_FEWEST_UPDATES = 100
_MOST_MINIBATCHES = 256  # in an epoch
_FEWEST_STORED_ROWS = 32  # steps of each env
_LEAST_REPLAY_RATIO = 0.25  # draws for each step stored


def about_envs(env: EnvConfig, interface: EnvInterface) -> Iterator[str]:
    source = None if interface.is_batched else find_env(env)
    if isinstance(source, EnvSpec) and source.vector_entry_point and not is_atari(source):
        yield f"{env.name} has a faster vector version; env.vectorization=native uses it"


def about_evaluation(every_steps: int | None, rollout: int, total_steps: int) -> Iterator[str]:
    if every_steps and every_steps <= rollout and total_steps > _FEWEST_ROLLOUTS * rollout:
        yield (
            f"every rollout of {rollout:,} steps is followed by an evaluation; raise "
            f"eval.every_steps from {every_steps:,}"
        )


def about_updates(total_steps: int, rollout: int, updates_each: int, key: str) -> Iterator[str]:
    """`key` says how to get more updates from the same steps."""
    rollouts = math.ceil(total_steps / rollout)
    if rollouts < _FEWEST_ROLLOUTS or rollouts * updates_each < _FEWEST_UPDATES:
        yield (
            f"the whole run learns from {rollouts:,} x {rollout:,} steps, in "
            f"{rollouts * updates_each:,} updates; raise total_steps, or {key}"
        )


def about_minibatches(batch_size: int | None, rollout: int) -> Iterator[str]:
    if batch_size and rollout > _MOST_MINIBATCHES * batch_size:
        yield (
            f"each epoch takes {math.ceil(rollout / batch_size):,} small gradient steps; raise "
            f"algorithm.batch_size from {batch_size:,} to about {rollout // 8:,}"
        )


def about_replay(buffer_size: int, num_envs: int, rollout: int, draws: int) -> Iterator[str]:
    """`draws` is how many transitions are sampled after each rollout."""
    if buffer_size < (least := max(_FEWEST_STORED_ROWS * num_envs, rollout)):
        yield (
            f"the replay buffer holds only {math.ceil(buffer_size / num_envs)} steps of each env; "
            f"raise algorithm.buffer_size to at least {least:,}"
        )
    if draws < _LEAST_REPLAY_RATIO * rollout:
        yield (
            f"each rollout stores {rollout:,} steps and only {draws:,} are drawn, so most are "
            "never learned from; raise algorithm.batch_size or algorithm.updates_per_rollout"
        )


def about_exploration(epsilon_steps: int, rollout: int) -> Iterator[str]:
    if 0 < epsilon_steps <= 2 * rollout:
        yield (
            f"exploration has decayed within two rollouts of {rollout:,} steps; raise "
            f"algorithm.epsilon_steps from {epsilon_steps:,}"
        )
