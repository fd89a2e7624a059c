"""Turn what a user calls a checkpoint (a file, a folder or a run id) into a file."""

import re
from pathlib import Path
from typing import Literal

from lightning_rl.errors import InputError
from lightning_rl.files import user_path
from lightning_rl.tracking import artifacts, record, store
from lightning_rl.tracking.lineage import BEST, LAST
from lightning_rl.tracking.outbox import has_outbox
from lightning_rl.tracking.uri import address, local_checkpoint_dir, tracking_uri


class NoCheckpointError(InputError):
    """The store answered, and the run has saved nothing."""


def find_checkpoint(
    reference: str | Path, uri: str | None, prefer: Literal["last", "best"]
) -> Path:
    """The file `reference`, or the preferred checkpoint (else the other) of that folder or run."""
    names = [LAST, BEST] if prefer == "last" else [BEST, LAST]
    path = user_path(reference).absolute()
    if path.is_file():
        return path
    if path.is_dir():
        for folder in (path, path / "checkpoints", path / "artifacts" / "checkpoints"):
            if found := _first(folder, names):
                return found
        raise InputError(f"the folder {path} holds neither {names[0]} nor {names[1]}")
    if not re.fullmatch(r"[0-9a-fA-F]{32}", str(reference).replace("-", "")):  # some have dashes
        raise InputError(
            f"there is no checkpoint at '{reference}'; give a .ckpt file, its folder, "
            "or the 32 characters of an MLflow run id"
        )
    return checkpoint_of_run(str(reference).lower(), tracking_uri(uri), names)


def _first(folder: Path, names: list[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def checkpoint_of_run(run_id: str, uri: str, names: list[str]) -> Path:
    """The first of `names` that the run has saved."""
    try:
        with store.reading(uri) as client:
            run = store.get_run(client, run_id)
            if run is None:
                raise InputError(f"it is not in {address(uri)}; set tracking.uri to its store")
            # A run that was killed may have left a newer checkpoint here than it delivered.
            key = run.data.tags.get(record.KEY_TAG, "")
            undelivered = has_outbox(key)
            local = local_checkpoint_dir(key)
            found = _first(local, names) if undelivered else None
            if folder := store.artifact_folder(client, run):
                found = _first(folder / "checkpoints", names) or found
            elif found is None:
                found = artifacts.download_checkpoint(client, run_id, names)
    except (InputError, OSError) as error:
        raise InputError(f"cannot get the checkpoint of run {run_id}: {error}") from error
    if found is None:
        raise NoCheckpointError(f"run {run_id} has no checkpoint in {address(uri)}")
    return found
