"""A run's artifacts: where they lie, and how far the checkpoint among them has got."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_rl.files import copy_whole
from lightning_rl.tracking import record, sqlite
from lightning_rl.tracking.lineage import LAST, History, Identity
from lightning_rl.tracking.store import artifact_folder
from lightning_rl.tracking.uri import database_url, runs_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


def keep_in_this_project(client: MlflowClient, run: Run) -> Run:
    """Point a new run at this project's `mlruns`, if its experiment began in another project's.

    MLflow gives all runs of an experiment one location, and has no call that changes a run's.
    """
    folder, url = artifact_folder(client, run), database_url(client.tracking_uri)
    if folder is None or url is None or folder.parts[-4:-3] != (runs_folder().name,):
        return run
    own = runs_folder().joinpath(*folder.parts[-3:])
    if own == folder:
        return run
    sqlite.set_run_location(url, run.info.run_id, own)
    return client.get_run(run.info.run_id)


def store_artifact(client: MlflowClient, run: Run, source: Path, name: str) -> None:
    """Store `source` as the artifact `name`, whose last part is the file's own name."""
    folder = artifact_folder(client, run)
    if folder is None:
        client.log_artifact(run.info.run_id, str(source), name.rpartition("/")[0] or None)
    elif source.resolve() != (folder / name).resolve():
        copy_whole(source, folder / name)


def download_checkpoint(client: MlflowClient, run_id: str, names: list[str]) -> Path | None:
    """The first of `names` among the run's checkpoints, fetched into `mlruns/downloads`."""
    listed = {file.path for file in client.list_artifacts(run_id, "checkpoints")}
    name = next((name for name in names if f"checkpoints/{name}" in listed), None)
    if name is None:
        return None
    folder = runs_folder() / "downloads" / run_id
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        fetched = client.download_artifacts(run_id, f"checkpoints/{name}", scratch)
        return Path(fetched).replace(folder / name)


def stored_position(client: MlflowClient, run: Run, *, may_download: bool = False) -> History:
    """The position of the run's `last.ckpt` in the store; empty if there is none."""
    path = None
    if folder := artifact_folder(client, run):
        path = folder / "checkpoints" / LAST
    elif record.POSITION_TAG in run.data.tags:
        return json.loads(run.data.tags[record.POSITION_TAG])
    elif may_download:  # the first release set no tag
        path = download_checkpoint(client, run.info.run_id, [LAST])
    last = Identity.in_file(path) if path else None
    return last.position if last else {}
