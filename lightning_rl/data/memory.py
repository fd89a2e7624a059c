"""Refusing an allocation that would get the process killed."""

import contextlib
from pathlib import Path

import psutil

from lightning_rl.errors import SettingError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_fits_in_memory(key: str, what: str, size: int) -> None:
    """Refuse `size` bytes for `what`, naming the config `key` that shrinks it."""
    limit = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):  # no container, or one with no limit
        limit = min(limit, int(_CONTAINER_LIMIT.read_text()))
    if size > limit:
        raise SettingError(
            key,
            f"{what} needs {size / 1e9:,.1f} GB, and this machine has {limit / 1e9:,.1f} GB; "
            f"lower {key}",
        )
