"""Lightning's DDP strategy, set up for ranks that each have their own state and share few cores."""

import contextlib
import inspect
import os
from pathlib import Path
from typing import Any

from pytorch_lightning.strategies import DDPStrategy
from torch.nn.parallel import DistributedDataParallel

from lightning_rl.training.launcher import OwnLaunch, is_launched_externally


class RolloutDDP(DDPStrategy):
    def __init__(self, find_unused_parameters: bool) -> None:
        # DDP would overwrite each rank's buffers with rank 0's. Torch 2.13 renamed the switch.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        keep_buffers: Any = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        super().__init__(
            cluster_environment=None if is_launched_externally() else OwnLaunch(),
            find_unused_parameters=find_unused_parameters,
            **keep_buffers,
        )

    def setup_distributed(self) -> None:
        super().setup_distributed()
        for thread in gloo_polling_threads():
            # With no core to spare, this thread would on waking preempt the one that it is about to
            # wait for, which doubles the time of a small exchange. A batch thread never preempts.
            with contextlib.suppress(OSError):
                os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))


def gloo_polling_threads() -> list[int]:
    """The ids of this process's threads that watch Gloo's sockets; none off Linux."""
    threads = []
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # the thread has ended
            if name.read_bytes().startswith(b"gloo_tcp_loop"):
                threads.append(int(name.parent.name))
    return threads
