"""Find a run's checkpoints, given a file, a folder or an MLflow run id."""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lightning_rl.errors import InputError
from lightning_rl.files import replace_file, user_path
from lightning_rl.tracking import record, store
from lightning_rl.tracking.lineage import BEST, LAST, History, RunIdentity
from lightning_rl.tracking.outbox import has_outbox
from lightning_rl.tracking.uri import address, local_checkpoint_dir, runs_folder, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


class NoCheckpointError(InputError):
    """The run is in the store, but has saved no checkpoint."""


def find_checkpoint(
    reference: str | Path, uri: str | None, prefer: Literal["last", "best"]
) -> Path:
    """Find a checkpoint file, and download it if it is on a server.

    Args:
        reference: A `.ckpt` file, a folder that holds one, or an MLflow run id.
        uri: The store in which to look for a run id. None is the default store.
        prefer: Which checkpoint of a folder or run to take. If it is missing, the other is taken.

    Returns:
        The absolute path of the file.

    Raises:
        InputError: If there is no such checkpoint.
    """
    names = [LAST, BEST] if prefer == "last" else [BEST, LAST]
    path = user_path(reference).absolute()
    if path.is_file():
        return path
    if path.is_dir():
        for folder in (path, path / "checkpoints", path / "artifacts" / "checkpoints"):
            found = _first_existing(folder, names)
            if found:
                return found
        raise InputError(f"the folder {path} holds neither {names[0]} nor {names[1]}")
    if not re.fullmatch(r"[0-9a-fA-F]{32}", str(reference).replace("-", "")):  # some have dashes
        raise InputError(
            f"there is no checkpoint at '{reference}'; give a .ckpt file, its folder, "
            "or the 32 characters of an MLflow run id"
        )
    return checkpoint_of_run(str(reference).lower(), tracking_uri(uri), names)


def _first_existing(folder: Path, names: list[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def checkpoint_of_run(run_id: str, uri: str, names: list[str]) -> Path:
    """Return the first of the checkpoint files `names` that the run has saved."""
    try:
        with store.reading(uri) as client:
            run = store.get_run(client, run_id)
            if run is None:
                raise InputError(f"it is not in {address(uri)}; set tracking.uri to its store")
            # A run that was killed may have left a newer checkpoint here than it delivered.
            key = run.data.tags.get(record.KEY_TAG, "")
            found = _first_existing(local_checkpoint_dir(key), names) if has_outbox(key) else None
            folder = store.artifact_folder(client, run)
            if folder:
                found = _first_existing(folder / "checkpoints", names) or found
            elif found is None:
                found = _download(client, run_id, names)
    except (InputError, OSError) as error:
        raise InputError(f"cannot get the checkpoint of run {run_id}: {error}") from error
    if found is None:
        raise NoCheckpointError(f"run {run_id} has no checkpoint in {address(uri)}")
    return found


def stored_position(client: MlflowClient, run: Run) -> History:
    """Return the position of the run's `last.ckpt` in the store; empty if there is none."""
    folder = store.artifact_folder(client, run)
    if folder is None and record.POSITION_TAG in run.data.tags:  # which saves a download
        return json.loads(run.data.tags[record.POSITION_TAG])
    path = folder / "checkpoints" / LAST if folder else _download(client, run.info.run_id, [LAST])
    last = RunIdentity.in_file(path) if path else None
    return last.position if last else {}


def _download(client: MlflowClient, run_id: str, names: list[str]) -> Path | None:
    """Fetch the first of `names` among the run's checkpoints into `mlruns/downloads`."""
    listed = {file.path for file in client.list_artifacts(run_id, "checkpoints")}
    name = next((name for name in names if f"checkpoints/{name}" in listed), None)
    if name is None:
        return None
    folder = runs_folder() / "downloads" / run_id
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        fetched = client.download_artifacts(run_id, f"checkpoints/{name}", scratch)
        return replace_file(Path(fetched), folder / name)
