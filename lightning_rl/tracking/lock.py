"""File locks that show that a run is alive, and are released when its process ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

FOLDER_LOCK = ".lock"  # in the folder where a live run writes its checkpoints


@contextmanager
def locked(path: Path, seconds: float = 0.2) -> Iterator[None]:
    """Lock `path`, or raise `TimeoutError` after `seconds`. `is_locked` holds it briefly."""
    # Other users must be able to test it. A soft lock would outlive a run that is killed.
    lock = FileLock(path, seconds, mode=0o666, thread_local=False, fallback_to_soft=False)
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, filelock removes the file after closing it
                if lock.is_locked:  # which it is not in a forked process
                    path.unlink()


def is_locked(path: Path) -> bool:
    """Return whether a live process holds the lock."""
    try:
        if path.exists():
            with locked(path):
                pass
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False
