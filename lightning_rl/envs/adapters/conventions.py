"""Telling which conventions a vector env follows: Gymnasium's, Isaac Lab's or ManiSkill's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from lightning_rl.envs.actions import Bounds, with_bounds
from lightning_rl.envs.attributes import attribute, layers
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.observed_space import (
    ACTOR_GROUPS,
    CRITIC_GROUP,
    observed_space,
    padded_space,
)
from lightning_rl.errors import InputError

BAD_STEP = "step() must return five values, the last an info dict, as in Gymnasium"


@dataclass(frozen=True)
class Conventions:
    """How one vector env lays out its observations and resets its episodes.

    Attributes:
        observation_space: That of one env; with observation groups, the actor's group.
        action_space: That of one env.
        critic_space: The critic's observation group, if there is one.
        actor_group: The key of the actor's group, or None if observations have no groups.
        unused_groups: The keys of the groups that no network reads.
        autoreset_mode: The mode that the env declares, or None.
        has_reward_space: Whether it may return a vector reward.
        is_single_instance: Whether a process can hold only one at a time.
    """

    observation_space: gym.Space
    action_space: gym.Space
    critic_space: gym.Space | None
    actor_group: str | None
    unused_groups: tuple[str, ...]
    autoreset_mode: AutoresetMode | None
    has_reward_space: bool
    is_single_instance: bool

    @classmethod
    def of(cls, env: Any, action_bounds: Bounds | None) -> "Conventions":
        """Read them right after `env` is built, since its `metadata` may be a shared dict."""
        observations = _space(env, "single_observation_space")
        is_isaac = bool(attribute(env, "is_vector_env")) and not any(
            isinstance(layer, VectorEnv) for layer in layers(env)
        )
        groups = observations.spaces if isinstance(observations, spaces.Dict) else {}
        actor = next((name for name in ACTOR_GROUPS if name in groups), None)
        if not (actor and (is_isaac or CRITIC_GROUP in groups or len(groups) == 1)):
            actor, groups = None, {}
        metadata = attribute(env, "metadata") or {}
        return cls(
            observation_space=groups[actor] if actor else observations,
            action_space=with_bounds(_space(env, "single_action_space"), action_bounds),
            critic_space=groups.get(CRITIC_GROUP),
            actor_group=actor,
            unused_groups=tuple(name for name in groups if name not in (actor, CRITIC_GROUP)),
            autoreset_mode=_autoreset_mode(env, metadata, is_isaac),
            has_reward_space=any(
                attribute(env, name) is not None for name in ("reward_space", "single_reward_space")
            ),
            is_single_instance=metadata.get("single_instance", is_isaac),
        )

    def observing(self, config: EnvConfig) -> "Conventions":
        """These conventions, with the observation spaces that `config` makes of the env's."""
        actor, critic = observed_space(self.observation_space, config), self.critic_space
        critic = None if critic is None else padded_space(critic, config)
        return replace(self, observation_space=actor, critic_space=critic)

    @property
    def has_reset_steps(self) -> bool:
        """Whether the step after an episode's end may only reset the env."""
        return self.autoreset_mode in (AutoresetMode.NEXT_STEP, None)


def is_vector_env(env: Any) -> bool:
    """Whether `env` is a vector env, by its class or by its attributes."""
    if isinstance(env, VectorEnv) or attribute(env, "is_vector_env"):
        return True
    return all(attribute(env, name) is not None for name in ("num_envs", "single_action_space"))


def unpack_reset(result: Any) -> tuple[Any, Any]:
    """Return the observation and info that `reset` returned, or raise if it returned otherwise."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("reset() must return (observation, info), as in Gymnasium")
    return result


def _autoreset_mode(env: Any, metadata: dict[str, Any], is_isaac: bool) -> AutoresetMode | None:
    mode = attribute(env, "autoreset_mode") or metadata.get("autoreset_mode")
    if attribute(env, "auto_reset") is False:
        raise InputError("auto_reset is False, so its episodes would never restart; make it True")
    if mode is None:
        return AutoresetMode.SAME_STEP if is_isaac or attribute(env, "auto_reset") else None
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise InputError(
            f"autoreset_mode is {mode!r}, which is not a gymnasium.vector.AutoresetMode"
        ) from None


def _space(env: Any, name: str) -> gym.Space:
    try:
        return as_gymnasium_space(attribute(env, name))
    except AttributeError:
        raise InputError(f"{name} must be the Gymnasium space of one env") from None


def as_gymnasium_space(space: Any) -> gym.Space:
    """Some simulators (mjlab, VMAS) describe themselves with look-alikes of Gymnasium's spaces."""
    if isinstance(space, gym.Space):
        return space
    if hasattr(space, "spaces"):
        return spaces.Dict([(key, as_gymnasium_space(x)) for key, x in space.spaces.items()])
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    low, high = (np.full(space.shape, bound, space.dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=space.dtype)
