"""Which MLflow run an attempt records to: its own, a fork of it, one made for it, or a new one."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from lightning_rl.errors import InputError
from lightning_rl.tracking import artifacts, record, store
from lightning_rl.tracking.config import DEFAULT_EXPERIMENT
from lightning_rl.tracking.lock import FOLDER_LOCK, is_locked
from lightning_rl.tracking.outbox import Envelope, Outbox

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger(__name__)


def open_run(outbox: Outbox, client: MlflowClient) -> Run:
    """The run for `outbox`, whose envelope is made to name it. This can be repeated."""
    envelope = outbox.envelope
    run = _own_run(envelope, client)
    if run is not None and not envelope.opened and _is_ahead(run, envelope, client):
        envelope.run_id = run.info.run_id
        envelope.identity = envelope.identity.fork()
        outbox.save()
        run = _own_run(envelope, client)
    run = run or _new_run(envelope, client)
    if run.info.run_id != envelope.run_id:
        if envelope.run_id:
            log.warning(
                "Run %s is not in %s; recording to run %s instead",
                *(envelope.run_id, envelope.store, run.info.run_id),
            )
        envelope.run_id, envelope.opened = run.info.run_id, False
    return run


def _own_run(envelope: Envelope, client: MlflowClient) -> Run | None:
    # The run may exist under an id that never reached us.
    query = f"tags.`{record.KEY_TAG}` = '{envelope.key}'"
    return store.active_run(client, envelope.run_id) or next(
        store.search_runs(client, _experiment(envelope, client), query), None
    )


def _is_ahead(run: Run, envelope: Envelope, client: MlflowClient) -> bool:
    """Whether the store has a checkpoint of `run` that this attempt's did not come from."""
    folder = store.artifact_folder(client, run)
    if folder and is_locked(folder / "checkpoints" / FOLDER_LOCK):
        raise InputError(f"run {run.info.run_id} is still going on, in {folder}; stop it first")
    if not envelope.history:
        return False
    position = artifacts.stored_position(client, run, may_download=True)
    return not envelope.identity.has_reached(position)


def _new_run(envelope: Envelope, client: MlflowClient) -> Run:
    experiment, tags = _experiment(envelope, client), {record.KEY_TAG: envelope.key}
    offered = store.active_run(client, envelope.offered_run_id)
    if offered and offered.info.experiment_id == experiment:
        # A second `fit` of one process goes under the first. A sweep has nested its runs itself.
        if offered.data.tags.keys() & {record.KEY_TAG, record.KIND_TAG}:
            tags[record.NESTING_TAG] = offered.info.run_id
        elif record.NESTING_TAG not in envelope.tags:
            client.set_tag(offered.info.run_id, record.KEY_TAG, envelope.key)
            if name := envelope.config.get("tracking", {}).get("run_name"):
                client.update_run(offered.info.run_id, name=name)
            return offered
    elif envelope.offered_run_id and not offered:
        log.warning("MLFLOW_RUN_ID names no run in %s; starting a new one", envelope.store)
    run = client.create_run(experiment, envelope.attempt, tags, envelope.name)
    return artifacts.keep_in_this_project(client, run)


def _experiment(envelope: Envelope, client: MlflowClient) -> str:
    """The experiment of the config, the offered run, MLflow's variables or the parent, in order."""
    is_configured = envelope.config.get("tracking", {}).get("experiment")
    if not is_configured and (offered := store.active_run(client, envelope.offered_run_id)):
        return offered.info.experiment_id
    if envelope.experiment_id:
        store.name_of_experiment(client, envelope.experiment_id)  # refuses one that is not there
        return envelope.experiment_id
    is_default = not is_configured and envelope.experiment == DEFAULT_EXPERIMENT
    if is_default and (parent := store.active_run(client, (envelope.parent or {}).get("run_id"))):
        return parent.info.experiment_id
    return store.experiment_id(client, envelope.experiment)
