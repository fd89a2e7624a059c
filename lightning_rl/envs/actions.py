"""Actions of any supported space, as one row of numbers."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from lightning_rl.envs.arrays import Array, convert, like, namespace
from lightning_rl.envs.spaces import AgentSpaces, Path, children, leaves, path_name
from lightning_rl.errors import InputError, SettingError, prefix_errors, suggestion

Bounds = tuple[float, float]  # the lowest and the highest


@dataclass(frozen=True)
class ActionCodec:
    """Maps a policy's actions, `[batch, size]`, into the env's space: `offset + scale * action`.

    A discrete action is an index from zero in each dimension, below that dimension's entry of
    `choices`. A continuous one (`choices` is None) spans [-1, 1] in each bounded dimension.

    Attributes:
        space: The env's action space.
        choices: How many values each dimension has, or None unless the space is a discrete one.
        scale: `[size]`.
        offset: `[size]`.
        is_bounded: Whether every dimension has both bounds.
    """

    space: spaces.Space
    choices: tuple[int, ...] | None
    scale: np.ndarray
    offset: np.ndarray
    is_bounded: bool = True
    _by_device: dict[Any, list[Array]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, space: spaces.Space) -> "ActionCodec":
        """Make the codec of `space`, or raise `InputError` if the space is not supported."""
        if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
            parts = {key: cls.of(child) for key, child in children(space)}
            size = sum(part.size for part in parts.values())
            kind = TeamActionCodec if isinstance(space, AgentSpaces) else CompositeActionCodec
            return kind(space, None, np.ones(size), np.zeros(size), parts=parts)
        if isinstance(space, spaces.Box):
            low, high = (bound.ravel().astype(np.float64) for bound in (space.low, space.high))
            bounded = _is_bound(low) & _is_bound(high)
            low, high = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
            return cls(space, None, (high - low) / 2, (high + low) / 2, bool(bounded.all()))
        if isinstance(space, spaces.Discrete):
            choices, start = np.ravel(space.n), np.ravel(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            choices, start = space.nvec.ravel(), space.start.ravel()
        elif isinstance(space, spaces.MultiBinary):
            choices = np.full(space.shape, 2).ravel()
            start = np.zeros_like(choices)
        else:
            raise InputError(
                f"the action space {space} is not supported; use Discrete, MultiDiscrete, "
                "MultiBinary or Box, or a Dict or Tuple of them"
            )
        return cls(space, tuple(choices.tolist()), np.ones_like(start), start)

    @property
    def size(self) -> int:
        """How many numbers one action has."""
        return len(self.scale)

    def leaves(self) -> Iterator[tuple[Path, "ActionCodec", slice]]:
        """Yield the path, codec and columns of each space that is no `Dict` or `Tuple`."""
        yield (), self, slice(0, self.size)

    def matches(self, space: spaces.Space) -> bool:
        """Whether `space` is this codec's, with its parts in the same order."""
        paths = ([path for path, _ in leaves(x)] for x in (self.space, space))
        return space == self.space and next(paths) == next(paths)

    def decode_batched(self, actions: Array) -> Any:
        """`decode` for a vector env, which takes a `Dict` or `Tuple` as a batch for each part."""
        return self.decode(actions)

    def decode(self, actions: Array) -> Array:
        """Turn a policy's actions into members of the space, clipped to its bounds.

        Args:
            actions: An array or tensor `[batch, size]`.

        Returns:
            A new one of the same kind, `[batch, *space.shape]`, with the space's dtype.
        """
        values, space = actions, self.space
        if self.choices is None:
            xp, (offset, scale, low, high) = namespace(actions), self._constants(actions)
            values = offset + scale * convert(actions, np.float64)
            values = values if self._is_float else values.round()
            values = xp.minimum(xp.maximum(values, low), high)
        elif self._has_offset:
            values = self._constants(actions)[0] + actions
        return convert(values.reshape(self._batch_shape), space.dtype)

    @cached_property
    def _is_float(self) -> bool:
        return np.dtype(self.space.dtype).kind == "f"

    @cached_property
    def _has_offset(self) -> bool:
        return bool(self.offset.any())

    @cached_property
    def _batch_shape(self) -> tuple[int, ...]:
        return -1, *(self.space.shape or ())

    def _constants(self, actions: Array) -> list[Array]:
        """The offset, the scale and a box's bounds, `[1, size]`, sent once to `actions`' device."""
        if actions.device not in self._by_device:
            space = self.space
            bounds = (space.low, space.high) if isinstance(space, spaces.Box) else ()
            rows = self.offset, self.scale, *(bound.ravel().astype(np.float64) for bound in bounds)
            self._by_device[actions.device] = [like(row[None], actions) for row in rows]
        return self._by_device[actions.device]

    def encode_mask(self, mask: Any, has_ended: bool = False) -> np.ndarray:
        """Encode one env's action mask.

        Args:
            mask: One that `space.sample` would take, or one flat entry for each choice.
            has_ended: Whether the episode is over. A dimension with no allowed choice then allows
                them all, since a target may still take a maximum there.

        Returns:
            Booleans `[size, max(choices)]`, True where allowed.

        Raises:
            InputError: If the mask is malformed, or allows nothing while the episode goes on.
        """
        allowed = self.exists.copy()
        allowed[self.exists] = self._mask_entries(mask)
        has_choice = allowed.any(1)
        if not has_choice.all():
            if not has_ended:
                where = f" in dimension {has_choice.argmin()}" if self.size > 1 else ""
                raise InputError(f"action_mask allows no action{where}, and the episode goes on")
            allowed[~has_choice] = self.exists[~has_choice]
        return allowed

    @cached_property
    def exists(self) -> np.ndarray:
        """Which places of an encoded mask are not padding. A continuous dimension has one."""
        return self.in_flat_mask | (np.arange(self.in_flat_mask.shape[1]) == 0)

    @cached_property
    def in_flat_mask(self) -> np.ndarray:
        """Which places of an encoded mask are the entries of a flat one."""
        counts = [n for _, leaf, _ in self.leaves() for n in leaf.choices or [0] * leaf.size]
        if not any(counts):
            raise InputError(
                f"an action mask cannot apply to the continuous space {self.space}; "
                "env.use_action_mask=false ignores it"
            )
        return np.arange(max(counts)) < np.array(counts)[:, None]

    @property
    def flat_mask_columns(self) -> np.ndarray:
        """For each place that is `in_flat_mask`, its index there."""
        return (self.in_flat_mask.cumsum().reshape(self.in_flat_mask.shape) - 1).clip(0)

    @cached_property
    def mask_size(self) -> int:
        """How many entries a flat mask has: one for each choice of each discrete dimension."""
        return sum(sum(leaf.choices or ()) for _, leaf, _ in self.leaves())

    def _mask_entries(self, mask: Any) -> np.ndarray:
        rows, choices = _rows(mask), self.choices or ()
        entries, lengths = np.concatenate(rows), tuple(map(len, rows))
        if isinstance(self.space, spaces.MultiBinary) and len(entries) == self.size:
            # As in Gymnasium: 0 and 1 force that value, and 2 leaves it free.
            return np.stack([entries != 1, entries != 0], 1).ravel()
        if lengths not in (choices, (sum(choices),)):
            raise InputError(
                f"action_mask has {' + '.join(map(str, lengths))} entries, but {self.space} needs "
                f"{' + '.join(map(str, choices))}"
            )
        allowed = entries == 1
        if not (allowed | (entries == 0)).all():  # 0 and -inf, say, would be read the wrong way
            raise InputError(f"action_mask must be 1 where allowed and 0 elsewhere, not {mask}")
        return allowed


@dataclass(frozen=True)
class CompositeActionCodec(ActionCodec):
    """The rows of a `Dict`'s or `Tuple`'s parts, side by side. Their indices are floats too."""

    parts: dict[Any, ActionCodec] = field(default_factory=dict)

    def columns(self) -> Iterator[tuple[Any, ActionCodec, slice]]:
        """Yield each part's key, its codec, and its columns of the whole action."""
        start = 0
        for key, part in self.parts.items():
            yield key, part, slice(start, start + part.size)
            start += part.size

    def leaves(self) -> Iterator[tuple[Path, ActionCodec, slice]]:
        for key, part, outer in self.columns():
            for path, leaf, inner in part.leaves():
                yield (key, *path), leaf, slice(outer.start + inner.start, outer.start + inner.stop)

    def decode(self, actions: Array) -> Array:
        """Return an array of objects: a dict or a tuple for each row of `actions`."""
        batches = []
        for _, part, columns in self.columns():
            batch = part.decode(actions[:, columns])
            batches.append(batch.tolist() if isinstance(part.space, spaces.Discrete) else batch)
        return np.fromiter(map(self._join, zip(*batches, strict=True)), object, len(actions))

    def decode_batched(self, actions: Array) -> Any:
        return self._join(part.decode_batched(actions[:, x]) for _, part, x in self.columns())

    def _join(self, values: Iterable[Any]) -> Any:
        if isinstance(self.space, spaces.Tuple):
            return tuple(values)
        return dict(zip(self.parts, values, strict=True))

    def encode_mask(self, mask: Any, has_ended: bool = False) -> np.ndarray:
        """From a flat mask, or one nested like the space. A part that has none allows anything."""
        allowed, by_part = self.exists.copy(), self._masks_by_part(mask)
        for key, part, columns in self.columns():
            if by_part.get(key) is not None:
                with prefix_errors(self._describe(key)):
                    encoded = part.encode_mask(by_part[key], has_ended)
                allowed[columns, : encoded.shape[1]] = encoded
        return allowed

    def _masks_by_part(self, mask: Any) -> Mapping[Any, Any]:
        if isinstance(mask, Mapping):
            for key in mask.keys() - self.parts.keys():
                hint = suggestion(str(key), map(str, self.parts))
                raise InputError(f"action_mask has the key {key!r}, and {self.space} has not{hint}")
            return mask
        is_nested = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
        if is_nested and len(mask) == len(self.parts):
            return dict(zip(self.parts, mask, strict=True))
        entries = np.concatenate(_rows(mask))
        if len(entries) != self.mask_size:
            raise InputError(
                f"action_mask has {len(entries)} entries, but {self.space} needs {self.mask_size}"
            )
        ends = np.cumsum([part.mask_size for part in self.parts.values()])
        pieces = zip(self.parts, np.split(entries, ends[:-1]), strict=True)
        return {key: piece for key, piece in pieces if len(piece)}

    def _describe(self, key: Any) -> str:
        return path_name("action", (key,))


class TeamActionCodec(CompositeActionCodec):
    """A team's actions, with a part for each agent."""

    def _describe(self, key: Any) -> str:
        return f"agent '{key}'"


def with_bounds(space: spaces.Space, bounds: Bounds | None) -> spaces.Space:
    """The action space, with `env.action_bounds` in place of each bound that it lacks."""
    if bounds is None:
        return space
    bounded = _fill_bounds(space, bounds)
    if bounded == space and not _spans(space, bounds):
        raise SettingError(
            "env.action_bounds",
            f"env.action_bounds is for a Box of actions that lacks bounds, not for {space}",
        )
    return bounded


def _fill_bounds(space: spaces.Space, bounds: Bounds) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return type(space)([(key, _fill_bounds(x, bounds)) for key, x in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_fill_bounds(x, bounds) for x in space)
    if not isinstance(space, spaces.Box):
        return space
    low, high = (
        np.where(_is_bound(own), own, given).astype(space.dtype)
        for own, given in zip((space.low, space.high), bounds, strict=True)
    )
    if (low > high).any():
        problem = f"env.action_bounds={list(bounds)} leaves no action in {space}"
        raise SettingError("env.action_bounds", problem)
    return spaces.Box(low, high, dtype=space.low.dtype.type)


def _spans(space: spaces.Space, bounds: Bounds) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    return np.allclose(space.low, bounds[0]) and np.allclose(space.high, bounds[1])


def _is_bound(values: np.ndarray) -> np.ndarray:
    """Some envs spell "unbounded" as the largest float."""
    return np.abs(values.astype(np.float64)) < 1e30


def _rows(mask: Any) -> list[np.ndarray]:
    """The innermost lists or arrays of a mask, each made flat."""
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return [row for part in mask for row in _rows(part)]
    return [np.ravel(mask)]
