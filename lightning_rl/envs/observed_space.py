"""The space that an agent observes: an env's, after `env.observation_keys` and `env.max_items`."""

from collections.abc import Collection, Iterator

import numpy as np
from gymnasium import spaces

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.spaces import PaddedGraph, PaddedSequence
from lightning_rl.errors import SettingError, suggestion

_KEY = "env.observation_keys"
ACTOR_GROUPS, CRITIC_GROUP = ("policy", "actor"), "critic"
_LONGEST_MISSION = 320  # characters; BabyAI's longest missions have about 300


def observed_space(space: spaces.Space, config: EnvConfig) -> spaces.Space:
    """Return the parts of `space` that `config` picks, each with a fixed size.

    The env's observations need no change: a codec reads the parts of its space and no others.
    """
    return padded_space(pick_keys(space, config.observation_keys), config)


def actor_and_critic_spaces(
    space: spaces.Space, config: EnvConfig
) -> tuple[spaces.Space, spaces.Space | None]:
    """Return a single env's `observed_space`, and that of any part which only a critic may see.

    A `critic` part beside the actor's is privileged, unless `env.observation_keys` lists it.
    """
    groups = list(space.keys()) if isinstance(space, spaces.Dict) else []
    is_picked = any(key.partition(".")[0] == CRITIC_GROUP for key in config.observation_keys)
    if is_picked or CRITIC_GROUP not in groups or not set(groups) & set(ACTOR_GROUPS):
        return observed_space(space, config), None
    keys = config.observation_keys or [str(key) for key in groups if key != CRITIC_GROUP]
    actor, critic = (padded_space(pick_keys(space, x), config) for x in (keys, [CRITIC_GROUP]))
    return actor, critic


def pick_keys(space: spaces.Space, keys: Collection[str]) -> spaces.Space:
    """Return the parts of a `Dict` that have these dotted keys, or all if there are no keys."""
    known = list(_dotted_keys(space))
    for key in keys:
        if key not in known:
            hint = suggestion(key, known) or f"; it has {', '.join(known) or 'no keys'}"
            raise SettingError(_KEY, f"{_KEY}: the observation has no '{key}'{hint}")
    return _picked(space, set(keys), "") if keys else space


def padded_space(space: spaces.Space, config: EnvConfig) -> spaces.Space:
    """Give each `Sequence` and `Graph` the room that `config` sets, and make strings `Text`."""
    if isinstance(space, spaces.Sequence):
        return PaddedSequence(space.feature_space, space.stack, config.max_items)
    if isinstance(space, spaces.Graph):
        return PaddedGraph(space.node_space, space.edge_space, config.max_items, config.max_edges)
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, padded_space(x, config)) for key, x in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(padded_space(x, config) for x in space)
    holds_strings = np.dtype(space.dtype).kind == "U" and not isinstance(space, spaces.Text)
    return spaces.Text(_LONGEST_MISSION, min_length=0) if holds_strings else space


def _dotted_keys(space: spaces.Space, prefix: str = "") -> Iterator[str]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield f"{prefix}{key}"
            yield from _dotted_keys(child, f"{prefix}{key}.")


def _picked(space: spaces.Space, keys: set[str], prefix: str) -> spaces.Dict:
    assert isinstance(space, spaces.Dict)
    parts = []
    for key, child in space.items():
        name = f"{prefix}{key}"
        if name in keys:
            parts.append((key, child))
        elif keys.intersection(_dotted_keys(child, f"{name}.")):
            parts.append((key, _picked(child, keys, f"{name}.")))
    return spaces.Dict(parts)
