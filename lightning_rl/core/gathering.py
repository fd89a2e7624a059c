"""Bringing every rank's state to the rank that writes the checkpoint."""

import io
import pickle
from typing import Any

import torch
import torch.distributed as dist

from lightning_rl.core.ranks import Ranks

_BYTES_A_MESSAGE = 1 << 26


def gather_on_first(ranks: Ranks, state: Any) -> list[Any]:
    """Every rank's `state` on rank 0, and nothing on the others, which copy none of theirs.

    torch's `gather_object` would hold a replay buffer several times over in each rank.
    """
    if ranks.size == 1:
        return [state]
    tensors: list[torch.Tensor] = []

    class Outliner(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return None
            tensors.append(value)
            return value.shape, value.dtype

    outline = io.BytesIO()
    Outliner(outline).dump(state)
    outlines: Any = [None] * ranks.size if ranks.index == 0 else None
    dist.gather_object(outline.getvalue(), outlines, dst=0)
    if ranks.index == 0:
        return [state, *(_receive(ranks, x, outlines[x]) for x in range(1, ranks.size))]
    for tensor in tensors:
        for piece in _pieces(tensor.detach().contiguous()):
            dist.send(piece.to(ranks.device), dst=0)
    return []


def _receive(ranks: Ranks, sender: int, outline: bytes) -> Any:
    class Filler(pickle.Unpickler):
        def persistent_load(self, form: Any) -> torch.Tensor:
            tensor = torch.empty(form[0], dtype=form[1])
            for piece in _pieces(tensor):
                dist.recv(received := piece.to(ranks.device), src=sender)
                piece.copy_(received)
            return tensor

    return Filler(io.BytesIO(outline)).load()


def _pieces(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Its bytes, in views small enough to pass through a GPU."""
    flat = tensor.as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).split(_BYTES_A_MESSAGE) if tensor.numel() else ()
