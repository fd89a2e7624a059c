"""Open an MLflow store, and find experiments and runs in it."""

from __future__ import annotations

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_rl.errors import InputError
from lightning_rl.tracking import sqlite
from lightning_rl.tracking.config import chosen_experiment
from lightning_rl.tracking.uri import (
    is_server,
    runs_folder,
    sqlite_file,
    tracking_uri,
    without_credentials,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger(__name__)

PAGE_SIZE = 1000
# For those versions of MLflow's UI that choose their view by the kind of experiment.
_TRAINING_EXPERIMENT = {"mlflow.experimentKind": "custom_model_development"}


def import_mlflow() -> None:
    """Import MLflow, quiet and quick to give up, unless the user's own variables say otherwise."""
    # MLflow would retry one call for four minutes. Deliveries are retried as a whole instead.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow  # noqa: F401

    if "MLFLOW_LOGGING_LEVEL" not in os.environ:
        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.CRITICAL)


def open_client(uri: str | None) -> MlflowClient:
    """A client of the store at `uri`, which is created if it is a SQLite file not yet there."""
    uri = tracking_uri(uri)
    import_mlflow()
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    refusal = f"the MLflow store {without_credentials(uri)} cannot be used"
    try:
        database = sqlite_file(uri)
        return MlflowClient(uri) if database is None else _open_sqlite(uri, database)
    except TimeoutError:
        raise
    except (OSError, ImportError, MlflowException) as error:
        raise InputError(f"{refusal}: {brief(error)}") from error


def _open_sqlite(uri: str, database: Path) -> MlflowClient:
    from mlflow import MlflowClient

    database.parent.mkdir(parents=True, exist_ok=True)
    writable = os.access(database.parent, os.W_OK)
    with sqlite.creation_lock(database) if writable else nullcontext():
        if not database.exists() or database.stat().st_size == 0:
            sqlite.create(database)
        sqlite.check(database, write=False)
        client = MlflowClient(uri)
        with suppress(sqlite3.OperationalError):  # a read-only store can still be read
            sqlite.follow_move(database)
    return client


@contextmanager
def reading(uri: str | None) -> Iterator[MlflowClient]:
    """A client of a store that must exist already; failing to read it is an `InputError`."""
    uri = tracking_uri(uri)
    database = sqlite_file(uri)
    if database is not None and not database.exists():
        raise InputError(f"there is no MLflow store at {database}")
    import_mlflow()
    from mlflow.exceptions import MlflowException

    try:
        yield open_client(uri)
    except (MlflowException, TimeoutError) as error:
        raise InputError(
            f"the MLflow store {without_credentials(uri)} cannot be read: {brief(error)}"
        ) from error


def brief(error: BaseException) -> str:
    """One line about a failure, from the operating system if it began there."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return without_credentials(str(error).strip().partition("\n")[0])[:300] or type(error).__name__


def experiment_name(client: MlflowClient, configured: str | None) -> str:
    """The name of the experiment that the config, or else MLflow's variables, choose."""
    name, number = chosen_experiment(configured)
    if not configured and (run := offered_run(client)):
        number = run.info.experiment_id
    return name if number is None else name_of_experiment(client, number)


def offered_run(client: MlflowClient) -> Run | None:
    """The run that `mlflow run` or a platform made for this process."""
    return active_run(client, os.environ.get("MLFLOW_RUN_ID"))


def name_of_experiment(client: MlflowClient, number: str) -> str:
    from mlflow.exceptions import MlflowException

    try:
        experiment = client.get_experiment(number)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        experiment = None
    if experiment is None or experiment.lifecycle_stage != "active":
        where = without_credentials(client.tracking_uri)
        raise InputError(f"MLFLOW_EXPERIMENT_ID is {number}, and {where} has no such experiment")
    return experiment.name


def experiment_id(client: MlflowClient, name: str) -> str:
    """The id of the experiment called `name`, which is created if need be."""
    from mlflow.exceptions import MlflowException

    experiment = client.get_experiment_by_name(name)
    if experiment is not None and experiment.lifecycle_stage == "active":
        return experiment.experiment_id
    location = None
    if not is_server(client.tracking_uri):
        location = (runs_folder() / re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:64]).as_uri()
    try:
        if experiment is not None:
            _free_name(client, experiment.experiment_id, name)
        return client.create_experiment(name, location, _TRAINING_EXPERIMENT)
    except MlflowException:
        experiment = client.get_experiment_by_name(name)  # another run may have been quicker
        if experiment is None or experiment.lifecycle_stage != "active":
            raise
        return experiment.experiment_id


def _free_name(client: MlflowClient, deleted: str, name: str) -> None:
    """A deleted experiment keeps its name, and MLflow renames only active ones."""
    new_name = f"{name} (deleted, {deleted})"
    database = sqlite_file(client.tracking_uri)
    with sqlite.creation_lock(database) if database else nullcontext():
        if client.get_experiment(deleted).name != name:
            return
        client.restore_experiment(deleted)
        client.rename_experiment(deleted, new_name)
        client.delete_experiment(deleted)
    log.warning("Starting experiment '%s' anew; the deleted one is now '%s'", name, new_name)


def get_run(client: MlflowClient, run_id: str) -> Run | None:
    """The run with this id, deleted or not, or None if the store has none."""
    from mlflow.exceptions import MlflowException

    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def active_run(client: MlflowClient, run_id: str | None) -> Run | None:
    run = get_run(client, run_id) if run_id else None
    return run if run is not None and run.info.lifecycle_stage == "active" else None


def search_runs(client: MlflowClient, experiment: str, query: str = "") -> Iterator[Run]:
    """Every run of the experiment with this id that matches `query`, newest first."""
    token = None
    while True:
        page = client.search_runs([experiment], query, max_results=PAGE_SIZE, page_token=token)
        yield from page
        if not (token := page.token):
            return


def metric_history(client: MlflowClient, run_id: str, key: str) -> list[tuple[int, int, float]]:
    """Every point of a metric as (step, time in milliseconds, value), in no special order."""
    if database := sqlite_file(client.tracking_uri):
        with suppress(sqlite3.Error):
            return sqlite.metric_history(database, run_id, key)
    return [(m.step, m.timestamp, m.value) for m in client.get_metric_history(run_id, key)]
