"""What the processes of one run do together. With one process, nothing is sent."""

import io
import pickle
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from lightning_rl.core.capture import live
from lightning_rl.errors import SettingError

T = TypeVar("T")

_BYTES_PER_MESSAGE = 1 << 26


@dataclass(frozen=True)
class Ranks:
    """This process's `index` among `size`. Every rank must make the same calls, in one order."""

    index: int = 0
    size: int = 1
    device: torch.device | str = "cpu"

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of `tensor` over the ranks, with no gradient."""
        if self.size == 1:
            return tensor
        total = tensor.detach().to(self.device, copy=True)
        self.sum_in_place(total)
        return total.to(tensor.device)

    @live
    def sum_in_place(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor)

    def total(self, count: int) -> int:
        """The sum of each rank's `count`. For a boolean, the number of ranks where it is true."""
        return int(count if self.size == 1 else self.sum(torch.tensor(int(count))))

    def largest(self, *numbers: int) -> list[int]:
        """The maximum over ranks of each number."""
        if self.size == 1:
            return list(numbers)
        tensor = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def share(self, key: str, count: int) -> int:
        """One rank's part of a global `count`, which the config sets at `key`."""
        each, rest = divmod(count, self.size)
        if rest:
            near = " or ".join(str(n * self.size) for n in (each, each + 1) if n)
            raise SettingError(
                key, f"{key}={count} cannot be split over {self.size} devices; use {near}"
            )
        return each


def gather_on_first(ranks: Ranks, state: Any) -> list[Any]:
    """Every rank's `state` on rank 0, and nothing on the others, which copy none of theirs.

    torch's `gather_object` would hold a replay buffer several times over in each rank.
    """
    if ranks.size == 1:
        return [state]
    tensors: list[Tensor] = []

    class PicklerWithoutTensors(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return None
            tensors.append(value)
            return value.shape, value.dtype

    skeleton = io.BytesIO()
    PicklerWithoutTensors(skeleton).dump(state)
    skeletons: Any = [None] * ranks.size if ranks.index == 0 else None
    dist.gather_object(skeleton.getvalue(), skeletons, dst=0)
    if ranks.index == 0:
        return [state, *(_receive(ranks, x, skeletons[x]) for x in range(1, ranks.size))]
    for tensor in tensors:
        for piece in _pieces(tensor.detach().contiguous()):
            dist.send(piece.to(ranks.device), dst=0)
    return []


def _receive(ranks: Ranks, sender: int, skeleton: bytes) -> Any:
    class UnpicklerWithTensors(pickle.Unpickler):
        def persistent_load(self, shape_and_type: Any) -> Tensor:
            tensor = torch.empty(shape_and_type[0], dtype=shape_and_type[1])
            for piece in _pieces(tensor):
                received = piece.to(ranks.device)
                dist.recv(received, src=sender)
                piece.copy_(received)
            return tensor

    return UnpicklerWithTensors(io.BytesIO(skeleton)).load()


def _pieces(tensor: Tensor) -> tuple[Tensor, ...]:
    """Its bytes, in views small enough to pass through a GPU."""
    flat = tensor.as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).split(_BYTES_PER_MESSAGE) if tensor.numel() else ()
