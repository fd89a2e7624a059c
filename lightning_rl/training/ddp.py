"""Lightning's DDP strategy, set up for ranks that each keep their own buffers."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy
from torch.nn.parallel import DistributedDataParallel


class RolloutDDP(DDPStrategy):
    """DDP that does not broadcast buffers, and can form its process group on a given store."""

    store: dist.Store | None = None  # for the process group; None opens one at MASTER_PORT

    def __init__(self, find_unused_parameters: bool) -> None:
        # DDP would overwrite each rank's buffers with rank 0's. Torch 2.13 renamed the switch.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        keep_buffers: Any = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        super().__init__(find_unused_parameters=find_unused_parameters, **keep_buffers)

    def setup_distributed(self) -> None:
        if self.store is not None and not dist.is_initialized():
            device = self.root_device
            dist.init_process_group(
                dist.get_default_backend_for_device(device),
                store=self.store,
                rank=self.global_rank,
                world_size=self.world_size,
                device_id=None if device.type == "cpu" else device,
            )
        super().setup_distributed()


@contextlib.contextmanager
def temporary_process_group() -> Iterator[None]:
    """Destroy the process group after the block, unless it existed before."""
    was_there = dist.is_initialized()
    try:
        yield
    finally:
        if dist.is_initialized() and not was_there:
            dist.destroy_process_group()
