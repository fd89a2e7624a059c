"""Where tracking keeps its files, and how it writes them."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def runs_folder() -> Path:
    """`./mlruns`, which holds artifacts, checkpoints and whatever awaits delivery."""
    return Path.cwd() / "mlruns"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A scratch path that becomes `target` in one step, so no reader sees half a file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def copy_whole(source: Path, target: Path) -> None:
    """Copy so that `target` is always either the old file or the whole new one."""
    with replacing(target) as scratch, source.open("rb") as old, scratch.open("wb") as new:
        shutil.copyfileobj(old, new)
        new.flush()
        os.fsync(new.fileno())
