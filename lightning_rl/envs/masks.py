"""Action masks by other libraries' conventions, moved to `info["action_mask"]`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.conventions import attribute
from lightning_rl.errors import InputError

KEY = "action_mask"
_NAMES = (KEY, "action_masks", "avail_actions")
_INDEX_NAMES = ("legal_actions", "legal_moves")  # these list the allowed actions instead
LOST_MASK = "info had an action_mask after reset() but has none now"
LATE_MASK = (
    "info has an action_mask now but had none after reset(); give one there too, or set "
    "env.use_action_mask=false"
)


class MaskSource(NamedTuple):
    """Where an env keeps its mask: in its `info`, its `observation`, or a `method`.

    In one of Gymnasium's own vector envs, the method may be that of its `members`.
    """

    place: str
    name: str

    def read(self, env: Any, observation: Any, info: Mapping[str, Any]) -> Any:
        """The mask that goes with this observation, or None if there is none."""
        if self.place == "method":
            return attribute(env, self.name)()
        if self.place == "members":
            return np.array([np.hstack(mask) for mask in env.unwrapped.call(self.name)])
        return (info if self.place == "info" else observation).get(self.name)

    def read_final(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """The masks of what a same-step reset replaced. A method can no longer tell those."""
        if self.place != "observation":
            return info.get(self.name) if self.place == "info" else None
        if isinstance(observation, np.ndarray):  # of a dict for each env that ended, or None
            return np.fromiter((x and x.get(self.name) for x in observation), object)
        return observation.get(self.name)


def find_mask(
    env: Any, observation: Any, info: Mapping[str, Any], action_space: gym.Space
) -> MaskSource | None:
    """Where to look, for an env with discrete actions whose `info` has no `action_mask`."""
    if KEY in info or ActionCodec.of(action_space).choices is None:
        return None
    for name in _NAMES + (_INDEX_NAMES if isinstance(env, gym.Env) else ()):
        if name in info:
            return MaskSource("info", name)
        if callable(attribute(env, name)):
            return MaskSource("method", name)
        if _members_have(getattr(env, "unwrapped", env), name):
            return MaskSource("members", name)
    return mask_in_observation(observation, action_space)


def _members_have(env: Any, method: str) -> bool:
    if isinstance(env, gym.vector.AsyncVectorEnv):  # whose workers die of a missing attribute
        return all(env.call("has_wrapper_attr", method))
    return isinstance(env, gym.vector.SyncVectorEnv) and callable(attribute(env.envs[0], method))


def mask_in_observation(observation: Any, action_space: gym.Space) -> MaskSource | None:
    """Tianshou's plain `mask` may mean anything, so it counts only beside `obs`."""
    if not isinstance(observation, Mapping) or ActionCodec.of(action_space).choices is None:
        return None
    names = _NAMES + (("mask",) if "obs" in observation else ())
    return next((MaskSource("observation", name) for name in names if name in observation), None)


def agent_mask(observation: Any, info: Mapping[str, Any], action_space: gym.Space) -> Any:
    """The mask in one agent's info or observation, or None."""
    for name in _NAMES:
        if info.get(name) is not None:
            return info[name]
    source = mask_in_observation(observation, action_space)
    return source and observation[source.name]


class MaskInInfo(gym.Wrapper):
    def __init__(self, env: gym.Env, source: MaskSource) -> None:
        super().__init__(env)
        self._source = source

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return observation, self.with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # A game that is over may have no moves to list, and no target needs them.
        info = info if terminated else self.with_mask(observation, info)
        return observation, reward, terminated, truncated, info

    def with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        mask = self._source.read(self.env, observation, info)
        if mask is not None and self._source.name in _INDEX_NAMES:
            mask = self._from_actions(list(mask))
        return info if mask is None else {**info, KEY: mask}

    def _from_actions(self, allowed: list[Any]) -> np.ndarray:
        space = self.action_space
        if not isinstance(space, gym.spaces.Discrete) or not all(map(space.contains, allowed)):
            raise InputError(
                f"{self._source.name} must list members of a Discrete space, and {allowed} does "
                f"not for {space}; env.use_action_mask=false ignores it"
            )
        return np.isin(np.arange(space.n) + space.start, allowed)


def obeying(env: gym.Env, source: MaskSource | None) -> gym.Env:
    """`env`, with its mask in `info["action_mask"]` if it keeps one at another `source`."""
    return env if source is None else MaskInInfo(env, source)
