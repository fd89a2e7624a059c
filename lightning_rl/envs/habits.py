"""Habits of users' envs that would otherwise spoil a run in silence."""

import copy
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym

from lightning_rl.envs.adapters.conventions import layers

logger = logging.getLogger(__name__)

_OUR_NORMALIZERS = {
    "NormalizeObservation": "network.normalize_observations=true",
    "NormalizeReward": "algorithm.normalize_rewards=true",
}


def warn_of_normalizing_wrappers(env: Any, name: str) -> None:
    for layer in layers(env):
        for kind in type(layer).__mro__:
            if key := _OUR_NORMALIZERS.get(kind.__name__):
                logger.warning(
                    "%s keeps its statistics inside each copy of %s, so evaluation, a resumed run "
                    "and the saved agent all start without them; remove it, and set %s",
                    *(kind.__name__, name, key),
                )


class SeededSpaces(gym.Wrapper):
    """Seeds the env's spaces with each episode, as it may draw from them with `sample`."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        found: dict[int, gym.Space] = {}
        copies: dict[int, Any] = {}
        for layer in layers(env):
            for name in ("action_space", "observation_space"):
                space = getattr(layer, name, None)
                # A class's own space would be one stream for all its instances.
                if space is not None and not isinstance(getattr(type(layer), name, None), property):
                    setattr(layer, name, space := copy.deepcopy(space, copies))
                found |= {id(leaf): leaf for leaf in leaves(space)}
        self._spaces = list(found.values())

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if (seed := kwargs.get("seed")) is not None:
            seed_spaces(self._spaces, seed)
        return self.env.reset(**kwargs)


def seed_spaces(spaces: Iterable[gym.Space], seed: int) -> None:
    """Set each space's generator directly: `space.seed` costs ten steps of a small env."""
    for number, space in enumerate(spaces):
        state = {"state": (seed + 1) * _MIXER % 2**128, "inc": 2 * number + 1}
        space.np_random.bit_generator.state = _PCG64 | {"state": state}


_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835  # the golden ratio's bits, to spread a small seed
_PCG64 = {"bit_generator": "PCG64", "has_uint32": 0, "uinteger": 0}


def leaves(space: Any) -> Iterator[gym.Space]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for child in space.values() if isinstance(space, gym.spaces.Dict) else space:
            yield from leaves(child)
    elif isinstance(space, gym.Space):
        yield space
