"""Record runs in MLflow, without ever making training wait for it.

`RunLogger` appends what a run logs to an `Outbox` on disk, and a `Delivery` sends that to the
store: in the background during the run, or from `deliver_pending` after an outage.
"""

from typing import TYPE_CHECKING, Any

from lightning_rl.tracking.config import TrackingConfig
from lightning_rl.tracking.lookup import find_checkpoint
from lightning_rl.tracking.store import open_client

if TYPE_CHECKING:
    from lightning_rl.tracking.logger import RunLogger

__all__ = ["RunLogger", "TrackingConfig", "find_checkpoint", "open_client"]


def __getattr__(name: str) -> Any:
    # The logger imports torch, which commands that only read a store should not wait for.
    if name == "RunLogger":
        from lightning_rl.tracking.logger import RunLogger

        return RunLogger
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
