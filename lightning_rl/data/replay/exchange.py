"""Transitions on their way from one replay buffer to another."""

import math
from typing import TypeAlias

import numpy as np

from lightning_rl.data.replay.ring import Ring
from lightning_rl.envs.arrays import to_numpy

Steps: TypeAlias = dict[str, np.ndarray]  # a buffer's fields, each `[time, env, ...]`


def newest(ring: Ring, count: int) -> Steps:
    """A copy of the last `count` steps, which must be whole rows."""
    slots = ring.slots(ring.written - count, count)
    fields = {name: to_numpy(ring.read(name, slots)) for name in ring.fields}
    return {name: x.reshape(-1, ring.num_envs, *x.shape[1:]) for name, x in fields.items()}


def for_envs(steps: Steps, num_envs: int) -> Steps:
    """The envs' histories laid end to end, and cut into `num_envs` stretches of one length.

    `starts` marks every join and cut, so that no n-step window crosses one. The last stretch is
    padded with steps that are not `valid`.
    """
    rows, width = steps["starts"].shape
    length = math.ceil(rows * width / num_envs)
    places = np.arange(length * num_envs).reshape(num_envs, length).T
    is_padding = places >= rows * width
    column, row = np.divmod(places.clip(max=rows * width - 1), rows)
    dealt = {name: array[row, column] for name, array in steps.items()}
    dealt["starts"] |= (row == 0) | is_padding
    dealt["starts"][0] = True
    if is_padding.any():
        dealt["valid"] = dealt.get("valid", True) & ~is_padding
    return dealt
