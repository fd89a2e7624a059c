"""Where this process builds its vector envs. A command decides that once, before it builds any."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Placement:
    """This process's part of a run.

    Attributes:
        device: Given to every vector env that takes one. None leaves it to whatever builds the env.
        ranks: How many processes share `env.num_envs`, if that is known.
        keeps_open: Whether a simulator that allows one instance stays open between its uses.
    """

    device: torch.device | None = None
    ranks: int | None = None
    keeps_open: bool = False

    def share(self, num_envs: int) -> int:
        """How many envs to try. At the size that it trains on, a simulator need not be rebuilt."""
        if self.ranks is None and torch.cuda.device_count() > 1:  # the whole may not fit on one
            return min(num_envs, 2)
        return max(num_envs // (self.ranks or 1), 1)


_current: ContextVar[Placement | None] = ContextVar("placement", default=None)


def current_placement() -> Placement:
    """That of the enclosing `placed` block. Under a user's own Trainer, nothing is decided."""
    return _current.get() or Placement()


@contextmanager
def placed(placement: Placement) -> Iterator[None]:
    """Build envs by `placement` in this block, in which a plain `"cuda"` also means its GPU."""
    device = placement.device
    token = _current.set(placement)
    try:
        if device is not None and device.type == "cuda":
            with torch.cuda.device(device):
                yield
        else:
            yield
    finally:
        _current.reset(token)


def likely_device() -> torch.device:
    """The device that a Trainer which does not exist yet would give this process by default."""
    if not torch.cuda.is_available():
        return CPU
    local_rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
    index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return torch.device("cuda", index or local_rank % torch.cuda.device_count())
