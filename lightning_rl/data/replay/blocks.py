"""Saving a large array as blocks of rows, so that a checkpoint rewrites only those that changed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_rl.envs.arrays import Array, to_numpy

_BLOCK_BYTES = 2**20


def to_blocks(array: Array) -> list[Tensor]:
    """Split `[row, ...]` into at least one CPU tensor. Those of a NumPy array are views of it."""
    rows = to_numpy(array)
    step = max(1, _BLOCK_BYTES // max(1, rows[:1].nbytes))
    return [
        torch.from_numpy(rows[start : start + step]) for start in range(0, len(rows) or 1, step)
    ]


def from_blocks(blocks: Sequence[Tensor], length: int) -> np.ndarray:
    """Join blocks into an array of `length` rows, of which those after the last block are zero."""
    parts = [block.numpy() for block in blocks]
    array = np.zeros((length, *parts[0].shape[1:]), parts[0].dtype)
    np.concatenate(parts, out=array[: sum(map(len, parts))])
    return array
