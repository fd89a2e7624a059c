"""Signals, forks and file leases, which differ between operating systems."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import connection
from pathlib import Path
from typing import Any

import psutil

WINDOWS = sys.platform == "win32"
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
USER_SIGNALS = tuple(x for x in signal.Signals if x.name in ("SIGUSR1", "SIGUSR2"))


def after_fork(function: Callable[[], None]) -> None:
    """Have `function` called in each process that is forked from this one."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=function)


def ignore_job_signals() -> None:
    """Ignore the signals that reach every process of a job, in one that must outlast the save."""
    for number in (signal.SIGINT, signal.SIGTERM, *USER_SIGNALS):
        signal.signal(number, signal.SIG_IGN)


def block_signals(numbers: Iterable[int]) -> set[int]:
    """Keep signals pending, also in new child processes. Return those that were not blocked yet."""
    if sys.platform == "win32":
        return set()
    return set(numbers) - signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def unblock_signals(numbers: Iterable[int]) -> None:
    """Deliver these signals again."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


@contextmanager
def signals_blocked(numbers: Iterable[int]) -> Iterator[None]:
    """Keep signals pending during the block, and in the child processes that it starts."""
    blocked = block_signals(numbers)
    try:
        yield
    finally:
        unblock_signals(blocked)


def signal_main_thread(number: int) -> None:
    """Raise a signal from another thread. On Windows, it does not end a blocking system call."""
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def wait_for_any(pipes: list[Any], seconds: float | None = None) -> list[Any]:
    """Return the pipes and process sentinels that are ready. Ctrl-C may end the wait early."""
    with suppress(InterruptedError):  # which Windows raises even if Ctrl-C was handled
        return connection.wait(pipes, seconds)
    return []


def can_detect_readers(path: Path) -> bool:
    """Whether `is_in_use` can tell for this file. It does not see readers on other machines."""
    if sys.platform != "linux":
        return False
    kinds = {Path(x.mountpoint): x.fstype for x in psutil.disk_partitions(all=True)}
    return next((kinds[x] for x in path.resolve().parents if x in kinds), "") in _LOCAL_FILE_SYSTEMS


def is_in_use(path: Path) -> bool:
    """Whether a file may be open or mapped in any process, or has another name."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), path.open("r+b") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default would end this process
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # only a sole user is granted it
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return path.stat().st_nlink > 1
    return True
