"""Lightning's DDP strategy, set up for ranks that each keep their own buffers."""

import contextlib
import inspect
import ipaddress
import os
import socket
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import psutil
import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy
from torch.nn.parallel import DistributedDataParallel

from lightning_rl.errors import RunError

_DEFAULT_TIMEOUT_SECONDS = 1800


class RolloutDDP(DDPStrategy):
    """DDP that does not broadcast buffers, and can form its process group on a given store."""

    store: dist.Store | None = None  # for the process group; None opens one at MASTER_PORT

    def __init__(self, find_unused_parameters: bool, timeout_seconds: float | None) -> None:
        # DDP would overwrite each rank's buffers with rank 0's. Torch 2.13 renamed the switch.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        keep_buffers: Any = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        self.timeout = timedelta(seconds=timeout_seconds or _DEFAULT_TIMEOUT_SECONDS)
        super().__init__(
            find_unused_parameters=find_unused_parameters, timeout=self.timeout, **keep_buffers
        )

    def setup_distributed(self) -> None:
        if self.num_nodes > 1 and self.cluster_environment is not None:
            _choose_interface(self.cluster_environment.main_address)
        if self.store is not None and not dist.is_initialized():
            device = self.root_device
            dist.init_process_group(
                dist.get_default_backend_for_device(device),
                timeout=self.timeout,
                store=self.store,
                rank=self.global_rank,
                world_size=self.world_size,
                device_id=None if device.type == "cpu" else device,
            )
        super().setup_distributed()


def _choose_interface(main_address: str) -> None:
    """Have Gloo listen on the network interface that leads to rank 0, unless the user has chosen.

    It would take the address of the host's name, which on Debian and Ubuntu is a loopback address.
    """
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((main_address, 1))  # which sends nothing
        own = probe.getsockname()[0]
        for name, addresses in psutil.net_if_addrs().items():
            if own in (x.address for x in addresses) and not ipaddress.ip_address(own).is_loopback:
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


@contextlib.contextmanager
def temporary_process_group() -> Iterator[None]:
    """Destroy the process group after the block, unless it existed before."""
    was_there = dist.is_initialized()
    try:
        yield
    finally:
        if dist.is_initialized() and not was_there:
            dist.destroy_process_group()


@contextlib.contextmanager
def reporting_lost_ranks() -> Iterator[None]:
    """Raise `RunError` if an exchange between the ranks times out or loses its connection."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        is_gloo = "gloo" in cause and "transport" in cause  # it has no error class of its own
        if not (is_gloo or isinstance(error, dist.DistError)):
            raise
        raise RunError(
            "another rank has ended, or has not answered within trainer.timeout_seconds; "
            f"fit --resume goes on from the last checkpoint ({cause})"
        ) from error
