"""Checking, copying and encoding what a vector env returns, without reading from its device."""

import contextlib
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.building import BuiltEnv
from lightning_rl.envs.arrays import Array, convert, like, namespace, select, to_numpy
from lightning_rl.envs.batched import Observed
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.masks import LATE_MASK, MASK_KEY, MISSING_MASK, MaskSource, find_mask
from lightning_rl.envs.observations import ObservationCodec, Part
from lightning_rl.envs.observed_space import CRITIC_GROUP
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError, prefix_errors

# NumPy's letters for the kinds of dtype that a field may have, and what messages call them.
BOOLEANS, INTEGERS, FLOATS, NUMBERS = "b", "biu", "f", "biuf"
_KIND_NAMES = {BOOLEANS: "bool", INTEGERS: "integers", FLOATS: "floats", NUMBERS: "real numbers"}
_JAX_ADVICE = (
    "; add gymnasium.wrappers.vector.JaxToTorch to env.wrappers, and if the step that ends an "
    "episode also resets it, as in Brax and gymnax, set the env's metadata['autoreset_mode'] to "
    "AutoresetMode.SAME_STEP"
)


class VectorReader:
    """Turns a vector env's observations, masks, flags and metrics into checked copies.

    Every field must have the array library and the device of the first observation.

    Attributes:
        example: An empty array of that library, on that device.
        noise_generator: The random stream of `env.observation_noise`, if that is set.
    """

    def __init__(self, built: BuiltEnv, config: EnvConfig, with_critic: bool) -> None:
        conventions = built.conventions
        self.example: Array = None
        self.noise_generator: torch.Generator | None = None
        self._env, self._num_envs, self._config = built.env, built.num_envs, config
        self._actions = ActionCodec.of(conventions.action_space)
        # The key of each observation group (None without groups), the actor's first.
        self._groups = {conventions.actor_group: ObservationCodec(conventions.observation_space)}
        if with_critic and conventions.critic_space is not None:
            self._groups[CRITIC_GROUP] = ObservationCodec(conventions.critic_space)
        self._mask_source: MaskSource | None = None
        self._first_field = ""
        self._one_hot_tables: dict[int, Array] = {}

    def read_first(self, observation: Any, info: Mapping[str, Any], seed: int) -> Observed:
        """Read what a reset of every env returned, and find where the env keeps its mask."""
        if self._config.use_action_mask:
            self._mask_source = find_mask(self._env, observation, info, self._actions.space)
        encoded = self._encode("observation", observation)
        if self._config.observation_noise:
            seed = derive_seed(seed, "observation noise")
            self.noise_generator = torch.Generator(self.example.device).manual_seed(seed)
        mask = self._raw_mask(observation, info)
        observed = self._observed(encoded, mask, None)
        if mask is not None:  # this refuses values other than 0 and 1
            self._actions.encode_mask(_first_row(mask))
        return observed

    def read(self, observation: Any, info: Mapping[str, Any], ended: Array = None) -> Observed:
        """Read a step's observation. The envs that have `ended` need not allow any action."""
        encoded = self._encode("observation", observation)
        return self._observed(encoded, self._raw_mask(observation, info), ended)

    def read_final(self, key: str, final: Any, info: Mapping[str, Any], done: Array) -> Observed:
        """Read the observations that a same-step reset replaced; only the `done` rows count."""
        if self._holds_objects(final):
            encoded = [self._encode_objects(final, done, group) for group in self._groups]
        else:
            encoded = self._encode(f"info[{key!r}]", final)
        mask = self._mask_source.read_final(final, info) if self._mask_source else None
        return self._observed(encoded, mask, done)

    def flags(self, field: str, value: Any) -> Array:
        """Read one boolean for each env."""
        return convert(self.check(field, value, (), BOOLEANS), bool)

    def metrics(self, field: str, given: Mapping[str, Any]) -> dict[str, Array]:
        """Read a dict of numbers for each env; NaN where Gymnasium's `_name` flag is False."""
        if not isinstance(given, Mapping):
            raise InputError(f"{field} is a {type(given).__name__}, not a dict of arrays by name")
        metrics = {}
        for name, value in given.items():
            if name.startswith("_") and name[1:] in given:
                continue
            if self._holds_objects(value):
                with contextlib.suppress(TypeError, ValueError):  # `check` then refuses it
                    value = value.astype(float)
            value = convert(self.check(f"{field}[{name!r}]", value, (), NUMBERS), np.float64)
            if given.get(f"_{name}") is not None:
                is_given = self.flags(f"{field}['_{name}']", given[f"_{name}"])
                value = select(is_given, value, math.nan)
            metrics[name] = value
        return metrics

    def check(self, field: str, value: Any, shape: tuple[int, ...], kinds: str) -> Array:
        """Return `value` if it is an array `[num_envs, *shape]` of one of these dtype `kinds`."""
        if not isinstance(value, np.ndarray | Tensor):
            is_jax = type(value).__module__.startswith("jax")
            what = "JAX array" if is_jax else type(value).__name__
            raise InputError(
                f"{field} is a {what}, not a NumPy array or a tensor{_JAX_ADVICE * is_jax}"
            )
        if self.example is None:
            self.example = namespace(value).empty(0, device=value.device)
            self._first_field = field
        if value.device != self.example.device:  # NumPy's "cpu" is not equal to torch's
            raise InputError(
                f"{field} is {_describe(value)}, but {self._first_field} is "
                f"{_describe(self.example)}; they must be of one kind, on one device"
            )
        if value.shape != (self._num_envs, *shape):
            raise InputError(
                f"{field} has shape {list(value.shape)}, not {[self._num_envs, *shape]}, whose "
                "first axis is num_envs"
            )
        if _dtype_kind(value) not in kinds:
            raise InputError(f"{field} has dtype {value.dtype}, not {_KIND_NAMES[kinds]}")
        return value

    def _holds_objects(self, value: Any) -> bool:
        """Whether it has an object for each env, as in the `info` of Gymnasium's vector envs."""
        is_numpy = isinstance(value, np.ndarray) and isinstance(self.example, np.ndarray)
        return is_numpy and value.dtype == object and value.shape == (self._num_envs,)

    def _observed(self, encoded: list[Array], mask: Any, ended: Array | None) -> Observed:
        actor, *critic = encoded
        generator = self.noise_generator
        if generator is not None:
            noise = torch.randn(actor.shape, generator=generator, device=generator.device)
            noise *= self._config.observation_noise
            actor = actor + (noise.numpy() if isinstance(actor, np.ndarray) else noise)
        return Observed(actor, self._mask(mask, ended) if self._mask_source else None, *critic)

    def _encode(self, field: str, observation: Any) -> list[Array]:
        """For each group, what `codec.encode` would make of each env's observation."""
        encoded = []
        for group, codec in self._groups.items():
            columns = []
            for part in codec.parts:
                name, leaf = _lookup(field, observation, (group, *part.path))
                columns.append(self._encode_leaf(name, leaf, part, codec.dtype))
            joined = columns[0] if len(columns) == 1 else namespace(columns[0]).concat(columns, 1)
            encoded.append(joined.reshape(self._num_envs, *codec.shape))
        return encoded

    def _encode_leaf(self, field: str, value: Any, part: Part, dtype: type) -> Array:
        space = part.space
        if part.is_padded:  # Gymnasium batches these as a tuple, with a member for each env
            with prefix_errors(field):
                rows: Any = np.array(list(map(ObservationCodec(space).encode, value)), dtype)
            return self.check(field, rows, rows.shape[1:], FLOATS)
        kinds = FLOATS if np.dtype(space.dtype).kind == "f" else INTEGERS
        array = self.check(field, value, space.shape or (), kinds)
        is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
        if is_bytes and array.dtype != namespace(array).uint8:  # wider integers would wrap around
            raise InputError(f"{field} has dtype {array.dtype}, not uint8 as in its space")
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return self._one_hot(array.reshape(self._num_envs, -1), space)
        return convert(array, dtype).reshape(self._num_envs, -1)

    def _one_hot(self, indices: Array, space: spaces.Discrete | spaces.MultiDiscrete) -> Array:
        """A row with an index outside the space becomes NaN, which the collector then reports."""
        if id(space) not in self._one_hot_tables:
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            columns = np.arange(len(counts)).repeat(counts)
            values = np.concatenate(list(map(np.arange, counts))) + np.ravel(space.start)[columns]
            self._one_hot_tables[id(space)] = like(np.stack([columns, values]), indices)
        columns, values = self._one_hot_tables[id(space)]
        one_hot = convert(indices[:, columns] == values, np.float32)
        return select(one_hot.sum(1) == indices.shape[1], one_hot, math.nan)

    def _encode_objects(self, final: np.ndarray, done: np.ndarray, group: str | None) -> np.ndarray:
        """Gymnasium's own vector envs give one unbatched observation for each env that ended."""
        codec = self._groups[group]
        encoded = np.zeros((len(done), *codec.shape), codec.dtype)
        for env in done.nonzero()[0]:
            encoded[env] = codec.encode(_lookup("final_obs", final[env], (group,))[1])
        return encoded

    def _raw_mask(self, observation: Any, info: Mapping[str, Any]) -> Any:
        if self._mask_source:
            return self._mask_source.read(self._env, observation, info)
        if self._config.use_action_mask and info.get(MASK_KEY) is not None:
            raise InputError(LATE_MASK)
        return None

    def _mask(self, given: Any, ended: Array | None) -> Array:
        real_choices = self._mask_tables[0]
        if given is not None:
            mask = self._encode_mask(f"info['{MASK_KEY}']", given)
        elif ended is not None:  # an env that goes on without one is reported as allowing nothing
            mask = real_choices & namespace(ended).zeros_like(ended)[:, None, None]
        else:
            raise InputError(MISSING_MASK)
        if ended is None:
            return mask
        # A target may still take a maximum over the actions where an episode ended.
        return mask | (real_choices & (ended[:, None] & ~mask.any(2))[..., None])

    def _encode_mask(self, field: str, value: Any) -> Array:
        """What `ActionCodec.encode_mask` would make of each env's mask, but empty rows stay so."""
        codec, xp = self._actions, namespace(self.example)
        space, choices = codec.space, codec.choices or ()
        if self._holds_objects(value):  # each env gave a tuple
            return np.stack(
                [codec.exists if x is None else codec.encode_mask(x, True) for x in value]
            )
        if not choices and isinstance(value, Mapping | tuple | list):  # nested like the actions
            leaves = ((path, leaf.mask_size) for path, leaf, _ in codec.leaves() if leaf.choices)
            found = (self.check(*_lookup(field, value, x), (n,), NUMBERS) for x, n in leaves)
            value = xp.concat(list(found), axis=1)
        if isinstance(value, tuple | list) and len(value) == len(choices):
            parts = zip(value, choices, strict=True)
            value = xp.concat([self.check(field, x, (n,), NUMBERS) for x, n in parts], axis=1)
        if isinstance(space, spaces.MultiBinary) and np.shape(value)[1:] == space.shape:
            bits = self.check(field, value, space.shape, NUMBERS).reshape(self._num_envs, -1)
            return xp.stack([bits != 1, bits != 0], 2)  # 0 and 1 force that value; 2 leaves it free
        exists, in_flat_mask, columns = self._mask_tables
        flat = self.check(field, value, (codec.mask_size,), NUMBERS) == 1
        return exists & (flat[:, columns] | ~in_flat_mask)

    @cached_property
    def _mask_tables(self) -> list[Array]:
        codec = self._actions
        tables = codec.exists, codec.in_flat_mask, codec.flat_mask_columns
        return [like(table, self.example) for table in tables]


def _lookup(field: str, value: Any, path: tuple[str | int | None, ...]) -> tuple[str, Any]:
    """The name and value of a nested part of an observation. None in the path is skipped."""
    for key in path:
        if key is not None:
            field = f"{field}[{key!r}]"
            try:
                if isinstance(value, np.ndarray | Tensor):  # indexing it would pick an env
                    raise TypeError
                value = value[key]
            except (LookupError, TypeError):
                raise InputError(f"{field} is missing, though its space has it") from None
    return field, value


def _first_row(mask: Any) -> Any:
    if isinstance(mask, tuple | list):
        return [_first_row(part) for part in mask]
    if isinstance(mask, Mapping):  # beside each key, Gymnasium's `_key` says which envs gave it
        return {key: _first_row(x) for key, x in mask.items() if not str(key).startswith("_")}
    return None if mask is None else to_numpy(mask[:1])[0]


def _dtype_kind(array: Array) -> str:
    if isinstance(array, np.ndarray):
        return array.dtype.kind
    if array.dtype == torch.bool:
        return "b"
    return "f" if array.is_floating_point() else "c" if array.is_complex() else "i"


def _describe(array: Array) -> str:
    is_numpy = isinstance(array, np.ndarray)
    return "a NumPy array" if is_numpy else f"a tensor on device {array.device}"
