"""Telling which conventions a vector env follows: Gymnasium's, Isaac Lab's or ManiSkill's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from lightning_rl.errors import InputError

_ACTOR_GROUPS, CRITIC_GROUP = ("policy", "actor"), "critic"
BAD_RESET = "reset() must return (observation, info), as in Gymnasium"
BAD_STEP = "step() must return five values, the last an info dict, as in Gymnasium"


@dataclass(frozen=True)
class Conventions:
    """The spaces are those of one env. With an `actor_group`, observations come in groups."""

    observation_space: gym.Space
    action_space: gym.Space
    critic_space: gym.Space | None
    actor_group: str | None
    unused_groups: tuple[str, ...]
    declared_mode: AutoresetMode | None
    has_reward_space: bool
    is_single_instance: bool  # a process can hold only one at a time

    @classmethod
    def of(cls, env: Any) -> "Conventions":
        """To be called as soon as `env` is built, since its `metadata` may be shared."""
        observations, actions = (
            _space(env, f"single_{x}_space") for x in ("observation", "action")
        )
        is_isaac = bool(attribute(env, "is_vector_env")) and not any(
            isinstance(layer, VectorEnv) for layer in layers(env)
        )
        groups = observations.spaces if isinstance(observations, spaces.Dict) else {}
        actor = next((name for name in _ACTOR_GROUPS if name in groups), None)
        if not (actor and (is_isaac or CRITIC_GROUP in groups or len(groups) == 1)):
            actor, groups = None, {}
        metadata = attribute(env, "metadata") or {}
        return cls(
            observation_space=groups[actor] if actor else observations,
            action_space=actions,
            critic_space=groups.get(CRITIC_GROUP),
            actor_group=actor,
            unused_groups=tuple(name for name in groups if name not in (actor, CRITIC_GROUP)),
            declared_mode=_declared_mode(env, metadata, is_isaac),
            has_reward_space=any(
                attribute(env, name) is not None for name in ("reward_space", "single_reward_space")
            ),
            is_single_instance=metadata.get("single_instance", is_isaac),
        )

    @property
    def may_skip_steps(self) -> bool:
        """Whether the step after an ending may only reset."""
        return self.declared_mode in (AutoresetMode.NEXT_STEP, None)


def is_vector_env(env: Any) -> bool:
    if isinstance(env, VectorEnv) or attribute(env, "is_vector_env"):
        return True
    return all(attribute(env, name) is not None for name in ("num_envs", "single_action_space"))


def attribute(env: Any, name: str) -> Any:
    """The outermost value of `name` among an env and its wrappers, or None."""
    values = (getattr(layer, name, None) for layer in layers(env))
    return next((value for value in values if value is not None), None)


def layers(env: Any) -> Iterator[Any]:
    """`env`, then each wrapper and env inside it."""
    yield env
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield (env := env.env)
    yield from vars(env).get("inner_envs", ()) if isinstance(env, gym.Env) else ()


def _declared_mode(env: Any, metadata: dict[str, Any], is_isaac: bool) -> AutoresetMode | None:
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
