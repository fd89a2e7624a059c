"""Keep the garbage collector from repeatedly scanning the objects of imported libraries."""

import atexit
import contextlib
import gc
from collections.abc import Iterator


def collect_rarely() -> None:
    """Collect garbage less often. Call it before the imports, in a process that we own."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def frozen_heap() -> Iterator[None]:
    """Exclude all existing objects from garbage collection during the block.

    Its own garbage is collected at the end, while that is quick. A module and its Trainer refer to
    each other, so they and their replay buffer would otherwise outlive many later runs.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        gc.unfreeze()
