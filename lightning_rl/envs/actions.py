"""Actions of any supported space, as one row of numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from lightning_rl.errors import InputError


@dataclass(frozen=True)
class ActionCodec:
    """Maps a policy's actions, `[batch, size]`, into the env's space: `offset + scale * action`.

    A discrete action is an index from zero in each dimension, below that dimension's entry of
    `choices`. A continuous one (`choices` is None) spans [-1, 1] in each bounded dimension.
    """

    space: spaces.Space
    choices: tuple[int, ...] | None
    scale: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(cls, space: spaces.Space) -> "ActionCodec":
        if isinstance(space, spaces.Box):
            low, high = (bound.ravel().astype(np.float64) for bound in (space.low, space.high))
            # Some envs spell "unbounded" as the largest float.
            bounded = np.maximum(np.abs(low), np.abs(high)) < 1e30
            low, high = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
            return cls(space, None, (high - low) / 2, (high + low) / 2)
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
        return len(self.scale)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """A new array `[batch, *space.shape]` whose rows are members of the space."""
        space = self.space
        values = (self.offset + self.scale * actions).reshape(len(actions), *(space.shape or ()))
        if isinstance(space, spaces.Box):
            if space.low.dtype.kind != "f":
                values = values.round()
            values = np.minimum(np.maximum(values, space.low), space.high)
        return values.astype(space.dtype, copy=False)

    def encode_mask(self, mask: Any) -> np.ndarray:
        """An env's `action_mask` as booleans `[size, max(choices)]`, True where allowed.

        The mask has one entry for each choice: flat, or as one array for each dimension.
        """
        if self.choices is None:
            raise InputError(f"an action mask cannot apply to the continuous space {self.space}")
        flat = np.concatenate([np.ravel(row) for row in mask]) if self.size > 1 else np.ravel(mask)
        if len(flat) != sum(self.choices):
            raise InputError(
                f"action_mask has {len(flat)} entries, but {self.space} needs {sum(self.choices)}"
            )
        allowed = np.arange(max(self.choices)) < np.array(self.choices)[:, None]
        allowed[allowed.copy()] = flat != 0
        return allowed
