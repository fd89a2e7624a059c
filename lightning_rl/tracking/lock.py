"""File locks that show that a run is alive, and are released when its process ends.

filelock would leave its file among the run's artifacts, and cannot test a lock without taking it.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FOLDER_LOCK = ".lock"  # in the folder where a live run writes its checkpoints

_held: set[int] = set()


@contextmanager
def locked(path: Path, seconds: float = 0.2) -> Iterator[None]:
    """Lock `path`, or raise `BlockingIOError` after `seconds`. `is_locked` holds it briefly."""
    deadline = time.monotonic() + seconds
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = _try_lock(path)
    while descriptor is None:
        if time.monotonic() > deadline:
            raise BlockingIOError(path)
        time.sleep(0.02)
        descriptor = _try_lock(path)
    _held.add(descriptor)
    try:
        yield
    finally:
        if descriptor in _held:
            _held.remove(descriptor)
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)


def _try_lock(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.stat()):  # else its holder removed it
                return descriptor
    except OSError as error:
        os.close(descriptor)
        raise OSError(error.errno, f"it cannot be locked ({error.strerror})", str(path)) from None
    os.close(descriptor)
    return None


def is_locked(path: Path) -> bool:
    """Return whether a live process holds the lock."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _forget_locks() -> None:
    """Close the locks in a forked env worker, which could otherwise hold them after the run."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_forget_locks)
