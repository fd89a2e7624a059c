"""What the processes of one run do together. With one process, all of it is free."""

from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from lightning_rl.core.capture import live
from lightning_rl.errors import SettingError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """This process's `index` among `size`. Every rank must make the same calls, in one order."""

    index: int = 0
    size: int = 1
    device: torch.device | str = "cpu"

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        total = tensor.detach().to(self.device, copy=True)
        self.sum_in_place(total)
        return total.to(tensor.device)

    @live
    def sum_in_place(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor)

    def total(self, count: int) -> int:
        """The sum of each rank's `count`; of flags, how many ranks raised theirs."""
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
