"""Seeds for independent random streams."""

import copy
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym

from lightning_rl.envs.attributes import layers
from lightning_rl.envs.spaces import leaves

_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835  # the golden ratio's bits, to spread a small seed
_PCG64 = {"bit_generator": "PCG64", "has_uint32": 0, "uinteger": 0}


def derive_seed(seed: int, *labels: str | int) -> int:
    """Derive a 31-bit seed from the run's seed and some labels, such as a purpose and a rank.

    Hashing, unlike `seed + rank`, keeps neighbouring seeds and ranks from sharing streams.
    """
    digest = hashlib.blake2b("/".join(map(str, (seed, *labels))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def distinct_leaves(spaces: Iterable[Any]) -> list[gym.Space]:
    """List each leaf of these spaces once, for `seed_spaces`."""
    found = {id(leaf): leaf for space in spaces for leaf in _sampled_spaces(space)}
    return [leaf for leaf in found.values() if isinstance(leaf, gym.Space)]


def _sampled_spaces(space: Any) -> Iterator[Any]:
    """The leaves of `space`, and those of the items of any `Sequence` or `Graph` among them."""
    for _, leaf in leaves(space):
        yield leaf
        if isinstance(leaf, gym.spaces.Sequence):
            yield from _sampled_spaces(leaf.feature_space)
        elif isinstance(leaf, gym.spaces.Graph):
            yield from _sampled_spaces(leaf.node_space)
            yield from _sampled_spaces(leaf.edge_space)


def seed_spaces(spaces: Iterable[gym.Space], seed: int) -> None:
    """Set each space's generator directly, since `space.seed` is too slow for every episode."""
    for number, space in enumerate(spaces):
        state = {"state": (seed + 1) * _MIXER % 2**128, "inc": 2 * number + 1}
        space.np_random.bit_generator.state = _PCG64 | {"state": state}


class SeededSpaces(gym.Wrapper):
    """Seeds the env's spaces at each reset, since the env may call their `sample`."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        spaces = []
        copies: dict[int, Any] = {}
        for layer in layers(env):
            for name in ("action_space", "observation_space"):
                space = getattr(layer, name, None)
                # A space defined on the class would be one random stream for all its instances.
                if space is not None and not isinstance(getattr(type(layer), name, None), property):
                    space = copy.deepcopy(space, copies)
                    setattr(layer, name, space)
                spaces.append(space)
        self._spaces = distinct_leaves(spaces)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if kwargs.get("seed") is not None:
            seed_spaces(self._spaces, kwargs["seed"])
        return self.env.reset(**kwargs)
