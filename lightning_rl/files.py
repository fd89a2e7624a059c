"""Reading users' paths and text, and writing files atomically."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_rl.errors import InputError

VIDEO_SUFFIXES = (".gif", ".mp4")
_SCRATCH = ".partial-"


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path that a user gave. A shell leaves the `~` in `--out=~/x`, as Python and YAML do."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)


def decode(data: bytes, errors: str = "strict") -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, then flush it and rename it to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f"{_SCRATCH}{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def atomic_copy(source: Path, target: Path) -> None:
    """Copy a file atomically."""
    with atomic_write(target) as scratch:
        shutil.copyfile(source, scratch)


def remove_scratch_files(folder: Path) -> None:
    """Delete what `atomic_write` left in `folder` when its process was killed."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        scratch.unlink(missing_ok=True)


def check_output(path: Path, *suffixes: str) -> None:
    """Raise `InputError` if `path` has none of these suffixes or cannot be written."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write a file at {path}")
