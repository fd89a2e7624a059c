"""Copying transitions from one replay buffer to another."""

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
    """Concatenate the envs' histories, and split them into `num_envs` segments of equal length.

    `starts` is set at every join and split, so that no n-step window crosses one. The last segment
    is padded with steps that are not `valid`.
    """
    rows, width = steps["starts"].shape
    length = math.ceil(rows * width / num_envs)
    positions = np.arange(length * num_envs).reshape(num_envs, length).T
    is_padding = positions >= rows * width
    column, row = np.divmod(positions.clip(max=rows * width - 1), rows)
    reshaped = {name: array[row, column] for name, array in steps.items()}
    reshaped["starts"] |= (row == 0) | is_padding
    reshaped["starts"][0] = True
    if is_padding.any():
        reshaped["valid"] = reshaped.get("valid", True) & ~is_padding
    return reshaped
