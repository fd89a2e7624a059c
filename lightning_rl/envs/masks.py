"""Finding an env's action mask, in whichever library's convention it is given."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from lightning_rl.envs.adapters.conventions import unpack_reset
from lightning_rl.envs.attributes import attribute
from lightning_rl.envs.spaces import AgentSpaces, leaves
from lightning_rl.errors import InputError

MASK_KEY = "action_mask"
_DISCRETE_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MISSING_MASK = "info had an action_mask after reset() but has none now"
LATE_MASK = (
    "info has an action_mask now but had none after reset(); give one there too, or set "
    "env.use_action_mask=false"
)
_MASK_NAMES = (MASK_KEY, "action_masks", "avail_actions")
_LEGAL_ACTION_NAMES = ("legal_actions", "legal_moves")  # these list the allowed actions instead


class MaskSource(NamedTuple):
    """Where an env keeps its action mask.

    Attributes:
        place: A key of `info`, a key of the `observation`, a `method` of the env, or a method of
            the `members` of a `SyncVectorEnv` or `AsyncVectorEnv`.
        name: The name of that key or method.
    """

    place: Literal["info", "observation", "method", "members"]
    name: str

    def read(self, env: Any, observation: Any, info: Mapping[str, Any]) -> Any:
        """Return the mask that goes with this observation, or None if the env gave none."""
        if self.place == "members":
            return np.array([np.hstack(mask) for mask in env.unwrapped.call(self.name)])
        if self.place == "method":
            mask = attribute(env, self.name)()
        else:
            mask = (info if self.place == "info" else observation).get(self.name)
        if mask is not None and self.name in _LEGAL_ACTION_NAMES:
            return self._mask_of_actions(list(mask), env.action_space)
        return mask

    def read_final(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Return the masks of the final observations that a same-step reset replaced.

        The result is None for a method, which by then describes the next episode.
        """
        if self.place != "observation":
            return info.get(self.name) if self.place == "info" else None
        if isinstance(observation, np.ndarray):  # a dict for each env that ended, otherwise None
            return np.fromiter((x and x.get(self.name) for x in observation), object)
        return observation.get(self.name)

    def _mask_of_actions(self, allowed: list[Any], space: gym.Space) -> np.ndarray:
        if not isinstance(space, spaces.Discrete) or not all(map(space.contains, allowed)):
            raise InputError(
                f"{self.name} must list members of a Discrete space, and {allowed} does not for "
                f"{space}; env.use_action_mask=false ignores it"
            )
        return np.isin(np.arange(space.n) + space.start, allowed)


def is_maskable(action_space: Any) -> bool:
    """Whether it is one agent's action space, and has a discrete part."""
    has_choices = any(isinstance(leaf, _DISCRETE_SPACES) for _, leaf in leaves(action_space))
    return has_choices and not isinstance(action_space, AgentSpaces)


def find_mask(
    env: Any, observation: Any, info: Mapping[str, Any], action_space: gym.Space
) -> MaskSource | None:
    """Find where a single or vector env keeps its mask, given what its `reset` returned."""
    if MASK_KEY in info:
        return MaskSource("info", MASK_KEY)
    if not is_maskable(action_space):
        return None
    for name in _MASK_NAMES + (_LEGAL_ACTION_NAMES if isinstance(env, gym.Env) else ()):
        if name in info:
            return MaskSource("info", name)
        if callable(attribute(env, name)):
            return MaskSource("method", name)
        if _members_have(getattr(env, "unwrapped", env), name):
            return MaskSource("members", name)
    return mask_in_observation(observation, action_space)


def _members_have(env: Any, method: str) -> bool:
    if isinstance(env, gym.vector.AsyncVectorEnv):  # reading a missing attribute kills its workers
        return all(env.call("has_wrapper_attr", method))
    return isinstance(env, gym.vector.SyncVectorEnv) and callable(attribute(env.envs[0], method))


def mask_in_observation(observation: Any, action_space: gym.Space) -> MaskSource | None:
    """Find the key of a `Dict` observation that holds a mask, if there is one."""
    if not (isinstance(observation, Mapping) and is_maskable(action_space)):
        return None
    # Tianshou's plain `mask` could mean anything, so it counts only beside `obs`.
    names = _MASK_NAMES + (("mask",) if "obs" in observation else ())
    return next((MaskSource("observation", name) for name in names if name in observation), None)


def agent_mask(observation: Any, info: Mapping[str, Any], action_space: gym.Space) -> Any:
    """Return the mask in the info or observation of one agent of a team, or None."""
    for name in _MASK_NAMES:
        if info.get(name) is not None:
            return info[name]
    source = mask_in_observation(observation, action_space)
    return source and observation[source.name]


class MaskInInfo(gym.Wrapper):
    """Copies a mask that the first `reset` shows to be elsewhere into `info["action_mask"]`."""

    mask_source: MaskSource | None = None
    _has_searched = False

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The inner env's spec, so that Minari and `gym.make` can still rebuild the env from it."""
        return self.env.spec

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = unpack_reset(self.env.reset(**kwargs))
        if not self._has_searched and MASK_KEY not in info:
            self.mask_source = find_mask(self.env, observation, info, self.action_space)
        self._has_searched = True
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self.mask_source is None:
            return self.env.step(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        # A game that is over may have no moves to list, and no target needs them.
        info = info if terminated else self._with_mask(observation, info)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        mask = self.mask_source.read(self.env, observation, info) if self.mask_source else None
        return info if mask is None else {**info, MASK_KEY: mask}
