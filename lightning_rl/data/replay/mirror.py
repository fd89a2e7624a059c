"""Reading rows of a replay buffer's arrays, where they are or from copies on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.envs.arrays import Array, send, take

# Takes a ring's name, its array, how many rows were ever written to it, and the rows to read.
Take = Callable[[str, np.ndarray, int, np.ndarray], Any]


def take_in_place(name: str, ring: Array, written: int, rows: Array) -> Array:
    return take(ring, rows)


def fits_on_device(device: torch.device | str, size: int) -> bool:
    """Whether `size` bytes would leave a CUDA device half of its free memory."""
    return torch.device(device).type == "cuda" and 2 * size < torch.cuda.mem_get_info(device)[0]


class Mirror:
    """A `Take` from copies on `device`, to which each row is sent once however often it is drawn.

    The host's arrays stay the originals: checkpoints and n-step windows are read from them.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copies: dict[str, tuple[np.ndarray, Tensor, int]] = {}

    def __call__(self, name: str, ring: np.ndarray, written: int, rows: np.ndarray) -> Tensor:
        original, copy, sent = self._copies.get(name, (None, None, 0))
        if copy is None or original is not ring:  # it is new, or has grown or been restored
            copy, sent = torch.empty_like(torch.from_numpy(ring), device=self._device), 0
        if sent < written:
            new = np.arange(max(sent, written - len(ring)), written) % len(ring)
            copy.index_copy_(0, send(new, self._device), send(ring[new], self._device))
        self._copies[name] = ring, copy, written
        return copy[send(rows, self._device)]
