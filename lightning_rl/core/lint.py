"""Warnings about settings that are unlikely to do what the user meant.

They are not errors, so that one config can serve a sweep over the key that they depend on.
"""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from gymnasium.envs.registration import EnvSpec

from lightning_rl.core.steps import StepCounter
from lightning_rl.envs.atari import is_atari
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.policy import Policy
from lightning_rl.schema.settings import walk

MANY_ENVS = 128  # below this, a run with few updates is just a short run

_FEWEST_ROLLOUTS = 10
_FEWEST_UPDATES = 100
_MOST_MINIBATCHES = 256  # in an epoch
_FEWEST_STORED_ROWS = 32  # steps of each env
_LEAST_REPLAY_RATIO = 0.25  # samples for each step stored


class Configured(Protocol):
    """What the checks need from an `Algorithm`."""

    settings: Any
    network: NetworkConfig
    env: EnvConfig
    interface: EnvInterface
    steps: StepCounter

    @property
    def defaults(self) -> dict[str, Any]: ...
    @property
    def policy(self) -> Policy: ...


def unused_settings(run: Configured) -> Iterator[str]:
    """A warning for each setting that is not at its default, and that the run does not read."""
    for key, section in {"network": run.network, "env": run.env, "algorithm": run.settings}.items():
        defaults = {f"{key}.{name}": x for name, x in run.defaults.get(key, {}).items()}
        for setting in walk(section, key, run):
            reason = setting.why_unused(run)
            if reason and setting.value not in (setting.default, defaults.get(setting.key, ...)):
                yield f"{setting.key} has no effect {reason}"


def about_run(run: Configured) -> Iterator[str]:
    """Warnings about settings that are read, but that do not suit the env or each other."""
    env, interface = run.env, run.interface
    learning_starts = getattr(run.settings, "learning_starts", 0)
    if run.steps.total_steps < learning_starts:
        yield (
            f"total_steps={run.steps.total_steps} ends before algorithm.learning_starts="
            f"{learning_starts}, which leaves no time to learn"
        )
    if interface.critic_space is not None and run.policy.critic_input is None:
        yield f"{type(run).__name__} has no use for the critic's observation of {env.name}"
    if interface.is_single_instance and run.steps.eval_every_steps:
        yield f"{env.name} allows one instance, so it is evaluated only when training ends"
    for key, points in env.schedule.items():
        if not np.array_equal(env.kwargs.get(key, points[0][1]), points[0][1]):
            yield f"env.schedule overwrites env.kwargs.{key}; env.schedule.{key}=[] would not"


# The rest is about settings that suit a few envs and make no sense with thousands. `rollout` is the
# number of steps in a rollout.


def about_vector_version(env: EnvConfig, interface: EnvInterface) -> Iterator[str]:
    source = None if interface.is_batched else find_env(env)
    if isinstance(source, EnvSpec) and source.vector_entry_point and not is_atari(source):
        yield f"{env.name} has a faster vector version; env.vectorization=native uses it"


def about_evaluation(steps: StepCounter, rollout: int) -> Iterator[str]:
    every_steps = steps.eval_every_steps
    if every_steps and every_steps <= rollout and steps.total_steps > _FEWEST_ROLLOUTS * rollout:
        yield (
            f"every rollout of {rollout:,} steps is followed by an evaluation; raise "
            f"eval.every_steps from {every_steps:,}"
        )


def about_updates(total_steps: int, rollout: int, updates_each: int, remedy: str) -> Iterator[str]:
    """`remedy` says how to get more updates from the same steps."""
    rollouts = math.ceil(total_steps / rollout)
    if rollouts < _FEWEST_ROLLOUTS or rollouts * updates_each < _FEWEST_UPDATES:
        yield (
            f"the whole run learns from {rollouts:,} x {rollout:,} steps, in "
            f"{rollouts * updates_each:,} updates; raise total_steps, or {remedy}"
        )


def about_minibatches(batch_size: int | None, rollout: int) -> Iterator[str]:
    if batch_size and rollout > _MOST_MINIBATCHES * batch_size:
        yield (
            f"each epoch takes {math.ceil(rollout / batch_size):,} small gradient steps; raise "
            f"algorithm.batch_size from {batch_size:,} to about {rollout // 8:,}"
        )


def about_replay(buffer_size: int, num_envs: int, rollout: int, samples: int) -> Iterator[str]:
    """`samples` is how many transitions are sampled after each rollout."""
    least = max(_FEWEST_STORED_ROWS * num_envs, rollout)
    if buffer_size < least:
        yield (
            f"the replay buffer holds only {math.ceil(buffer_size / num_envs)} steps of each env; "
            f"raise algorithm.buffer_size to at least {least:,}"
        )
    if samples < _LEAST_REPLAY_RATIO * rollout:
        yield (
            f"each rollout stores {rollout:,} steps and only {samples:,} are drawn, so most are "
            "never learned from; raise algorithm.batch_size or algorithm.updates_per_rollout"
        )


def about_exploration(epsilon_steps: int, rollout: int) -> Iterator[str]:
    if 0 < epsilon_steps <= 2 * rollout:
        yield (
            f"exploration has decayed within two rollouts of {rollout:,} steps; raise "
            f"algorithm.epsilon_steps from {epsilon_steps:,}"
        )
