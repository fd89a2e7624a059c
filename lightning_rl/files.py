"""Reading users' paths and text, and writing files atomically."""

import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning_rl.errors import InputError
from lightning_rl.system import WINDOWS

VIDEO_SUFFIXES = (".gif", ".mp4")
SCRATCH_PREFIX = ".partial-"
_SECONDS_FOR_READERS = 60.0 if WINDOWS else 0.0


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
    with _scratch_file(target.parent, target.suffix) as scratch:
        yield scratch
        flush_to_disk(scratch)
        replace_file(scratch, target)


@contextmanager
def _scratch_file(folder: Path, suffix: str = "") -> Iterator[Path]:
    scratch = folder / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}{suffix}"
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Wait until a file that has been written would survive a power cut."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def flush_folder(folder: Path) -> None:
    """Wait until the renames in `folder` would survive a power cut. Windows raises `OSError`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(source: Path, target: Path) -> Path:
    """Rename `source` to `target`. Windows refuses while either is open, so wait for readers."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(0.05)
    return source.replace(target)


def move_folder(source: Path, target: Path) -> None:
    """Rename `source` to `target`, which must be new or an empty folder."""
    with suppress(FileNotFoundError):
        target.rmdir()
    source.rename(target)


@contextmanager
def replaceable(path: Path) -> Iterator[Path]:
    """Yield a file to read slowly while `path` may be replaced. On Windows, that is a copy."""
    if not WINDOWS:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(shutil.copyfile(path, Path(folder, path.name)))


def atomic_copy(source: Path, target: Path) -> None:
    """Copy a file atomically."""
    with atomic_write(target) as scratch:
        shutil.copyfile(source, scratch)


def remove_scratch_files(folder: Path) -> None:
    """Delete the temporary files of writes in `folder`, such as those of a killed process."""
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        scratch.unlink(missing_ok=True)


def try_writing(folder: Path) -> None:
    """Create `folder`, and raise `OSError` if it takes no files."""
    folder.mkdir(parents=True, exist_ok=True)
    with _scratch_file(folder) as scratch:
        scratch.touch()


def check_output(path: Path, *suffixes: str) -> None:
    """Raise `InputError` if `path` has none of these suffixes or cannot be written."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write a file at {path}")
