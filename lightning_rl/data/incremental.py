"""Saving a large checkpoint by updating the file of an earlier one.

A checkpoint is torch's zip archive, with an entry for each tensor. Here the entries are named by a
hash of their contents, so most of a replay buffer is already in an earlier archive under the right
name. Only the other entries are written. The result is an ordinary file, which needs no other.
"""

import io
import pickle
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import xxhash

from lightning_rl.files import SCRATCH_PREFIX, atomic_write, flush_folder
from lightning_rl.nn.internals import storage_id
from lightning_rl.system import can_detect_readers, is_in_use

LARGE_BYTES = 16 * 2**20  # a smaller file is quick enough to write whole
_SPARE = f"{SCRATCH_PREFIX}spare"
_FOLDER, _HASH_PREFIX = "archive/", "xxh-"
_ALIGNMENT = 64  # of each entry's data, as in torch's own archives
_HEADER_BYTES, _PADDING_ID = 30, b"FB"

Entries = Mapping[str, Callable[[], Any]]  # by name, functions that return their bytes

_written: dict[Path, tuple[int, int]] = {}  # the `_version` that this process left at each path


def save_incrementally(checkpoint: Any, scratch: Path) -> None:
    """`torch.save` to a path from `recycling_write`."""
    if scratch.exists():
        _update(scratch, _serialize(checkpoint))
    else:
        with scratch.open("wb") as file:
            torch.save(checkpoint, file)


def copy_incrementally(source: Path, target: Path) -> None:
    """Copy a checkpoint atomically."""
    with recycling_write(target) as scratch:
        if not scratch.exists():
            shutil.copyfile(source, scratch)
            return
        with zipfile.ZipFile(source) as archive:
            _update(scratch, {name: partial(archive.read, name) for name in archive.namelist()})


@contextmanager
def recycling_write(target: Path) -> Iterator[Path]:
    """Like `atomic_write`, but the path that it yields may hold an earlier checkpoint.

    A large file that is replaced stays in its folder as the spare for the next write. It is only
    changed if nothing else has it open or links to it. `remove_scratch_files` deletes it.
    Its entries are reused unread, so a file that this process did not write never becomes one.
    """
    spare = target.with_name(_SPARE)
    with atomic_write(target) as scratch:
        if spare.exists():
            spare.rename(scratch)
            if not _is_safe_to_change(scratch):
                scratch.unlink()
                zipfile.ZipFile(scratch, "w").close()
        yield scratch
        with suppress(OSError):  # there is no such file yet, or its file system has no hard links
            is_own = _written.get(target.absolute()) == _version(target)
            if is_own and target.stat().st_size > LARGE_BYTES and can_detect_readers(target):
                spare.hardlink_to(target)
        _written[target.absolute()] = _version(scratch)


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def _is_safe_to_change(spare: Path) -> bool:
    if spare.is_symlink() or is_in_use(spare) or not zipfile.is_zipfile(spare):
        return False
    try:
        flush_folder(spare.parent)  # or a power cut could give the half-changed file its old name
    except OSError:
        return False
    return True


def _serialize(checkpoint: Any) -> Entries:
    """The entries that `torch.save` would write, with each tensor's data named by its hash."""
    entries: dict[str, Any] = {}
    keys: dict[int, str] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if type(value) not in (torch.TypedStorage, torch.UntypedStorage):
                return None
            is_typed = type(value) is not torch.UntypedStorage
            storage = value._untyped_storage if is_typed else value
            if storage_id(storage) not in keys:
                data = torch.empty(0, dtype=torch.uint8).set_(storage.cpu()).numpy().data
                key = _HASH_PREFIX + xxhash.xxh3_128_hexdigest(data)
                while f"data/{key}" in entries:  # equal tensors must not share memory once loaded
                    key = _HASH_PREFIX + xxhash.xxh3_128_hexdigest(key.encode())
                keys[storage_id(storage)], entries[f"data/{key}"] = key, data
                storages.append(storage)
            kind = getattr(torch, value._pickle_storage_type()) if is_typed else type(value)
            size = value._size() if is_typed else value.nbytes()
            return "storage", kind, keys[storage_id(storage)], "cpu", size

    storages: list[Any] = []  # kept alive, so that no two have the same address
    skeleton = io.BytesIO()
    Pickler(skeleton, torch.serialization.DEFAULT_PROTOCOL).dump(checkpoint)
    entries = {"data.pkl": skeleton.getvalue(), "byteorder": sys.byteorder.encode()} | entries
    entries["version"] = b"3\n"
    return {_FOLDER + name: partial(memoryview, data) for name, data in entries.items()}


def _update(path: Path, entries: Entries) -> None:
    """Make the archive at `path` hold exactly `entries`, writing new ones in the space of old."""
    with zipfile.ZipFile(path) as old:
        kept = [x for x in old.infolist() if _HASH_PREFIX in x.filename and x.filename in entries]
    gaps, end = [], 0
    for info in sorted(kept, key=lambda info: info.header_offset):
        gaps.append([end, info.header_offset])
        end = info.header_offset + _span(info.filename, info.file_size)
    gaps = [gap for gap in gaps if gap[0] < gap[1]] + [[end, sys.maxsize]]
    present = {info.filename for info in kept}
    with path.open("r+b") as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name in (name for name in entries if name not in present):
                data = entries[name]()
                span = _span(name, len(data))
                gap = next(gap for gap in gaps if gap[0] + span <= gap[1])
                archive.start_dir, gap[0] = gap[0], gap[0] + span  # where it writes next
                archive.writestr(_aligned(name), data)
            archive.infolist().extend(kept)
            archive.start_dir = gaps[-1][0]
        file.truncate()


def _aligned(name: str) -> zipfile.ZipInfo:
    """An entry whose header is padded to a multiple of the alignment."""
    info, padding = zipfile.ZipInfo(name), -(_HEADER_BYTES + len(name) + 4) % _ALIGNMENT
    info.extra = _PADDING_ID + padding.to_bytes(2, "little") + bytes(padding)
    return info


def _span(name: str, size: int) -> int:
    """The bytes that an entry takes up, with room for the longer header of one over 2 GB."""
    header = _HEADER_BYTES + len(name) + len(_aligned(name).extra)
    return header + (size // _ALIGNMENT + 2) * _ALIGNMENT
