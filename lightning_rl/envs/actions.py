"""Actions of any supported space, as one row of numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from lightning_rl.envs.arrays import Array, convert, like, namespace
from lightning_rl.envs.spaces import AgentSpaces
from lightning_rl.errors import InputError, SettingError, prefix_errors

Bounds = tuple[float, float]  # the lowest and the highest


@dataclass(frozen=True)
class ActionCodec:
    """Maps a policy's actions, `[batch, size]`, into the env's space: `offset + scale * action`.

    A discrete action is an index from zero in each dimension, below that dimension's entry of
    `choices`. A continuous one (`choices` is None) spans [-1, 1] in each bounded dimension.

    Attributes:
        space: The env's action space.
        choices: How many values each dimension has, or None for a `Box`.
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
        if isinstance(space, AgentSpaces):
            parts = {name: cls.of(child) for name, child in space.items()}
            size = sum(part.size for part in parts.values())
            return TeamActionCodec(space, None, np.ones(size), np.zeros(size), parts=parts)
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
                "MultiBinary or Box"
            )
        return cls(space, tuple(choices.tolist()), np.ones_like(start), start)

    @property
    def size(self) -> int:
        """How many numbers one action has."""
        return len(self.scale)

    def decode(self, actions: Array) -> Array:
        """Turn a policy's actions into members of the space, clipped to its bounds.

        Args:
            actions: An array or tensor `[batch, size]`.

        Returns:
            A new one of the same kind, `[batch, *space.shape]`, with the space's dtype.
        """
        space: Any = self.space
        values = actions
        if not self._is_plain_index:
            offset, scale, *bounds = self._constants(actions)
            values = offset + (actions if self.choices else scale * actions)
        if self.choices is None:
            if space.low.dtype.kind != "f":
                values = values.round()
            xp = namespace(values)
            values = xp.minimum(xp.maximum(values, bounds[0]), bounds[1])
        return convert(values.reshape(-1, *space.shape), space.dtype)

    @cached_property
    def _is_plain_index(self) -> bool:
        return self.choices is not None and not self.offset.any()

    def _constants(self, actions: Array) -> list[Array]:
        """The offset, the scale and a box's bounds, sent once to where `actions` are."""
        if actions.device not in self._by_device:
            space = self.space
            bounds = (space.low, space.high) if isinstance(space, spaces.Box) else ()
            rows = self.offset, self.scale, *(bound.ravel().astype(np.float64) for bound in bounds)
            self._by_device[actions.device] = [like(row, actions) for row in rows]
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
        """Which places of an encoded mask are choices, and not padding."""
        if self.choices is None:
            raise InputError(
                f"an action mask cannot apply to the continuous space {self.space}; "
                "env.use_action_mask=false ignores it"
            )
        return np.arange(max(self.choices)) < np.array(self.choices)[:, None]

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
class TeamActionCodec(ActionCodec):
    """Every agent's row, side by side. Both indices and continuous actions are floats."""

    parts: dict[str, ActionCodec] = field(default_factory=dict)

    def columns(self) -> Iterator[tuple[str, ActionCodec, slice]]:
        """Yield each agent's name, its codec, and its columns of the team's action."""
        start = 0
        for name, part in self.parts.items():
            yield name, part, slice(start, start + part.size)
            start += part.size

    def decode(self, actions: Array) -> Array:
        """For arrays, a dict by agent for each row. For tensors, one dict of batches."""
        batches = {name: part.decode(actions[:, columns]) for name, part, columns in self.columns()}
        if not isinstance(actions, np.ndarray):
            return batches
        for name, part in self.parts.items():
            if isinstance(part.space, spaces.Discrete):
                batches[name] = batches[name].tolist()
        rows = zip(*batches.values(), strict=True)
        return np.array([dict(zip(batches, row, strict=True)) for row in rows], object)

    def encode_mask(self, mask: Any, has_ended: bool = False) -> np.ndarray:
        """From a dict of masks by agent. One that has none may do anything."""
        allowed = self.exists.copy()
        for name, part, columns in self.columns():
            if mask.get(name) is not None:
                with prefix_errors(f"agent '{name}'"):
                    encoded = part.encode_mask(mask[name], has_ended)
                allowed[columns, : encoded.shape[1]] = encoded
        return allowed

    @cached_property
    def exists(self) -> np.ndarray:
        choices = [x for part in self.parts.values() for x in part.choices or [1] * part.size]
        return np.arange(max(choices)) < np.array(choices)[:, None]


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
