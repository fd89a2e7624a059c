"""Turn what a user calls a checkpoint (a file, a folder or a run id) into a file."""

import re
import tempfile
from pathlib import Path
from typing import Literal

from lightning_rl.errors import InputError
from lightning_rl.tracking import record, store
from lightning_rl.tracking.outbox import has_outbox
from lightning_rl.tracking.uri import address, runs_folder, tracking_uri


class NoCheckpointError(InputError):
    """The store answered, and the run has saved nothing."""


def find_checkpoint(
    reference: str | Path, uri: str | None, prefer: Literal["last", "best"]
) -> Path:
    """The file `reference`, or the preferred checkpoint (else the other) of that folder or run."""
    names = ["last.ckpt", "best.ckpt"] if prefer == "last" else ["best.ckpt", "last.ckpt"]
    path = Path(reference).expanduser().absolute()
    if path.is_file():
        return path
    if path.is_dir():
        for folder in (path, path / "checkpoints", path / "artifacts" / "checkpoints"):
            if found := _first(folder, names):
                return found
        raise InputError(f"the folder {path} holds neither {names[0]} nor {names[1]}")
    if not re.fullmatch(r"[0-9a-fA-F]{32}", str(reference)):
        raise InputError(
            f"there is no checkpoint at '{reference}'; give a .ckpt file, its folder, "
            "or the 32 characters of an MLflow run id"
        )
    return _from_run(str(reference).lower(), tracking_uri(uri), names)


def _first(folder: Path, names: list[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _from_run(run_id: str, uri: str, names: list[str]) -> Path:
    try:
        with store.reading(uri) as client:
            run = store.get_run(client, run_id)
            if run is None:
                raise InputError(f"it is not in {address(uri)}; set tracking.uri to its store")
            # A run that was killed may have left a newer checkpoint here than it delivered.
            key = run.data.tags.get(record.KEY_TAG, "")
            undelivered = has_outbox(key)
            local = runs_folder() / "local" / key / "checkpoints"
            found = _first(local, names) if undelivered else None
            if folder := store.artifact_folder(client, run):
                found = _first(folder / "checkpoints", names) or found
            elif found is None:
                listed = {file.path for file in client.list_artifacts(run_id, "checkpoints")}
                wanted = [name for name in names if f"checkpoints/{name}" in listed]
                if wanted:
                    found = runs_folder() / "downloads" / run_id / wanted[0]
                    found.parent.mkdir(parents=True, exist_ok=True)
                    with tempfile.TemporaryDirectory(dir=found.parent) as scratch:
                        name = f"checkpoints/{found.name}"
                        Path(client.download_artifacts(run_id, name, scratch)).replace(found)
    except (InputError, OSError) as error:
        raise InputError(f"cannot get the checkpoint of run {run_id}: {error}") from error
    if found is None:
        raise NoCheckpointError(f"run {run_id} has no checkpoint in {address(uri)}")
    return found
