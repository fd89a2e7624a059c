"""Keeping the garbage collector off the libraries' million objects, which take 0.3 s a pass."""

import atexit
import contextlib
import gc
from collections.abc import Iterator


def collect_rarely() -> None:
    """For a process of our own, before its imports, which leave little garbage to look for."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def frozen_heap() -> Iterator[None]:
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
