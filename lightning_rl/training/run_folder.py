"""Giving a run a folder that is its alone, and forking it if it goes back in time."""

import itertools
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning_rl.errors import InputError, SettingError
from lightning_rl.files import remove_scratch_files, replace_file, try_writing, user_path
from lightning_rl.migrations import is_abandoned_branch
from lightning_rl.tracking import RunLogger
from lightning_rl.tracking.lineage import BEST, LAST, RunIdentity
from lightning_rl.tracking.lock import FOLDER_LOCK, is_locked, locked
from lightning_rl.tracking.uri import local_checkpoint_dir, runs_folder

log = logging.getLogger(__name__)

_SECONDS_TO_START = 600.0


@dataclass(frozen=True)
class Origin:
    """The run that an attempt goes on with."""

    identity: RunIdentity
    path: Path | None = None  # of its checkpoint; a requeued job may have saved none
    configured_dir: str | None = None  # the `checkpoint.dir` in that checkpoint


@contextmanager
def own_folder(
    configured: str | None, logger: RunLogger, config: Mapping[str, Any], origin: Origin | None
) -> Iterator[Path]:
    """Start `logger`, and give the folder for its checkpoints, locked. Refusal touches nothing."""
    chosen = _writable(configured) if configured is not None else None
    with ExitStack() as held:
        with ExitStack() as starting:
            identity = None
            if origin:
                # Resumes of one run start in turn, so that each sees what the last one did.
                turn = _run_lock(f"{origin.identity.key}-starting")
                starting.enter_context(_holding(turn, _SECONDS_TO_START))
                identity = _go_on_or_fork(origin, chosen)
            claimed = chosen and _own_part(chosen, origin.identity if origin else None)
            claim = starting.enter_context(ExitStack())
            if claimed:
                claim.enter_context(_holding(claimed / FOLDER_LOCK))
                _check_is_for(claimed, origin)
            logger.start(config, asdict(identity) if identity else None)
            identity = RunIdentity.read(logger.identity())
            folder = _own_part(chosen or logger.checkpoint_dir, identity)
            held.enter_context(_holding(_run_lock(identity.key)))
            is_claimed = folder == claimed
            held.enter_context(claim.pop_all() if is_claimed else _holding(folder / FOLDER_LOCK))
        if origin and identity.key != origin.identity.key:
            log.warning(
                "the run had gone beyond step %d, and is left as it is; going on as a fork, in %s",
                *(origin.identity.env_steps, folder),
            )
        remove_scratch_files(folder)
        held.callback(remove_scratch_files, folder)
        if (folder / LAST).exists() and RunIdentity.in_file(folder / LAST) is None:
            set_aside(folder / LAST)
        yield folder


def set_aside(path: Path) -> Path:
    """Give the file the first free name of `best-v1.ckpt`, `best-v2.ckpt` and so on."""
    names = (path.with_stem(f"{path.stem}-v{n}") for n in itertools.count(1))
    return replace_file(path, next(name for name in names if not name.exists()))


def _writable(configured: str) -> Path:
    folder = _absolute(configured)
    try:
        try_writing(folder)
    except OSError as error:
        message = f"cannot write to checkpoint.dir {folder}: {error.strerror}"
        raise SettingError("checkpoint.dir", message) from None
    return folder


def _absolute(configured: str) -> Path:
    return user_path(configured).resolve()


def _go_on_or_fork(origin: Origin, chosen: Path | None) -> RunIdentity:
    """The run's identity, or a fork if its folders hold a later checkpoint. See also `open_run`."""
    identity = origin.identity
    before = _absolute(origin.configured_dir) if origin.configured_dir else None
    source = origin.path.parent if origin.path and origin.path.name in (LAST, BEST) else None
    bases = filter(None, [source, chosen, before, local_checkpoint_dir(identity.key)])
    lasts = {
        folder: last
        for folder in (_own_part(base, identity) for base in bases)
        if (last := RunIdentity.in_file(folder / LAST)) and last.key == identity.key
    }
    if any(map(is_locked, [_run_lock(identity.key), *(x / FOLDER_LOCK for x in lasts)])):
        raise InputError(f"run {identity.run_id or identity.key} is still going on; stop it first")
    is_furthest = all(identity.has_reached(last.position) for last in lasts.values())
    was_left = origin.path and is_abandoned_branch(origin.path, identity.history)
    return identity if is_furthest and not was_left else identity.fork()


def _own_part(base: Path, identity: RunIdentity | None) -> Path:
    """`base`, or a folder within it if a relative of the run has its checkpoints there."""
    if identity is None:
        return base
    own, holder = base / f"run-{identity.key[:8]}", RunIdentity.in_file(base / LAST)
    is_relative = holder and holder.key != identity.key and holder.root == identity.root
    return own if is_relative or os.access(own, os.F_OK) else base


def _check_is_for(folder: Path, origin: Origin | None) -> None:
    last = folder / LAST
    if not last.exists() or (origin and origin.path == last):
        return
    holder = RunIdentity.in_file(last)
    if origin is None or (holder and holder.key != origin.identity.key):
        raise SettingError(
            "checkpoint.dir",
            f"checkpoint.dir {folder} holds another run; choose another folder, or go on "
            f"with fit --resume {last}",
        )


def _run_lock(name: str) -> Path:
    return runs_folder() / "locks" / name


@contextmanager
def _holding(lock: Path, seconds: float = 0.2) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(lock, seconds))
        except TimeoutError:
            raise InputError(
                f"another run is going on in {lock.parent}; stop it, or set another checkpoint.dir"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to and lock {lock}: {error.strerror}") from None
        yield
