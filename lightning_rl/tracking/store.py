"""Open an MLflow store, and find or create its experiments, runs and artifacts."""

from __future__ import annotations

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_rl.errors import InputError, SettingError
from lightning_rl.files import atomic_copy, replaceable
from lightning_rl.tracking import fluent, sqlite
from lightning_rl.tracking.config import chosen_experiment
from lightning_rl.tracking.uri import (
    database_url,
    is_server,
    local_path,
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
# MLflow would retry one request for four minutes. Its first retry is at once, and the next two take
# 12 seconds. A delivery that fails is tried again as a whole.
READ_RETRIES, DELIVERY_RETRIES = 3, 1
_retries: ContextVar[int | None] = ContextVar("retries", default=None)
# For those versions of MLflow's UI that choose their view by the kind of experiment.
_TRAINING_EXPERIMENT = {"mlflow.experimentKind": "custom_model_development"}


def import_mlflow() -> None:
    """Import MLflow with its logging off, unless the user's variables turn it on."""
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES as retries

    def retries_in_this_thread() -> int:
        ours = _retries.get()
        return type(retries).get(retries) if ours is None or retries.is_set() else ours

    vars(retries)["get"] = retries_in_this_thread  # a client has no such setting of its own
    logging.getLogger("urllib3.connectionpool").addFilter(_is_users_request)  # it warns of retries
    if "MLFLOW_LOGGING_LEVEL" not in os.environ:
        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.CRITICAL)


def _is_users_request(_: logging.LogRecord) -> bool:
    return _retries.get() is None


@contextmanager
def retrying(times: int) -> Iterator[None]:
    """Retry this thread's requests so often, and leave the user's own calls to MLflow's default."""
    token = _retries.set(times)
    try:
        yield
    finally:
        _retries.reset(token)


def open_client(uri: str | None) -> MlflowClient:
    """Open an MLflow store. A SQLite file that does not exist yet is created.

    Args:
        uri: The store. None is `MLFLOW_TRACKING_URI`, or else `sqlite:///mlflow.db`.

    Returns:
        MLflow's client for that store.

    Raises:
        InputError: If the URI or the store is unusable.
        TimeoutError: If another process keeps the SQLite file locked.
    """
    uri = tracking_uri(uri)
    import_mlflow()
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    unusable = f"the MLflow store {without_credentials(uri)} cannot be used"
    try:
        database = sqlite_file(uri)
        return MlflowClient(uri) if database is None else _open_sqlite(uri, database)
    except TimeoutError:
        raise
    except (OSError, ImportError, MlflowException) as error:
        raise InputError(f"{unusable}: {describe_error(error)}") from error


def _open_sqlite(uri: str, database: Path) -> MlflowClient:
    from mlflow import MlflowClient

    database.parent.mkdir(parents=True, exist_ok=True)
    writable = os.access(database.parent, os.W_OK)
    with sqlite.creation_lock(database) if writable else nullcontext():
        if not database.exists() or database.stat().st_size == 0:
            sqlite.create(database)
        sqlite.check(database, write=False)
        client = MlflowClient(uri)
        _repair_moved_experiments(client, database)
    return client


@contextmanager
def reading(uri: str | None) -> Iterator[MlflowClient]:
    """Open a store that must exist already. Failing to read it raises `InputError`."""
    uri = tracking_uri(uri)
    database = sqlite_file(uri)
    if database is not None and not database.exists():
        raise InputError(f"there is no MLflow store at {database}")
    import_mlflow()
    from mlflow.exceptions import MlflowException

    try:
        with retrying(READ_RETRIES):
            yield open_client(uri)
    except (MlflowException, TimeoutError) as error:
        raise InputError(
            f"the MLflow store {without_credentials(uri)} cannot be read: {describe_error(error)}"
        ) from error


def describe_error(error: BaseException) -> str:
    """Describe a failure in one line, in the operating system's words if it began there."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return without_credentials(str(error).strip().partition("\n")[0])[:300] or type(error).__name__


def experiment_name(client: MlflowClient, configured: str | None) -> str:
    """Return the name of the experiment that the config, or else MLflow's state, chooses."""
    name, chosen_id = chosen_experiment(configured)
    run = None if configured else enclosing_run(client) or preassigned_run(client)
    if run is not None:
        chosen_id = run.info.experiment_id
    return name if chosen_id is None else experiment_name_by_id(client, chosen_id)


def enclosing_run(client: MlflowClient) -> Run | None:
    """Return the run that the user has begun with `mlflow.start_run`, if it is in this store."""
    return active_run(client, fluent.active_run_id())


def preassigned_run(client: MlflowClient) -> Run | None:
    """Return the run in `MLFLOW_RUN_ID`, which `mlflow run` or a platform made for us."""
    return active_run(client, os.environ.get("MLFLOW_RUN_ID"))


def experiment_name_by_id(client: MlflowClient, chosen_id: str) -> str:
    """Return the name of the experiment in `MLFLOW_EXPERIMENT_ID`, or raise `InputError`."""
    from mlflow.exceptions import MlflowException

    try:
        experiment = client.get_experiment(chosen_id)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        experiment = None
    if experiment is None or experiment.lifecycle_stage != "active":
        where = without_credentials(client.tracking_uri)
        raise InputError(f"MLFLOW_EXPERIMENT_ID is {chosen_id}, and {where} has no such experiment")
    return experiment.name


def experiment_id(client: MlflowClient, name: str) -> str:
    """Return the id of the experiment called `name`, which is created if need be."""
    from mlflow.exceptions import MlflowException

    if client.tracking_uri.startswith("databricks") and not name.startswith("/"):
        raise _refused_name(name, "on Databricks it must be an absolute path, as /Users/YOU/NAME")
    experiment = client.get_experiment_by_name(name)
    if experiment is not None and experiment.lifecycle_stage == "active":
        return experiment.experiment_id
    location = None
    if not is_server(client.tracking_uri):
        location = (runs_folder() / re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:64]).as_uri()
    try:
        if experiment is not None:
            _rename_deleted(client, experiment.experiment_id, name)
        return client.create_experiment(name, location, _TRAINING_EXPERIMENT)
    except MlflowException as error:
        if error.error_code == "INVALID_PARAMETER_VALUE":
            raise _refused_name(name, describe_error(error)) from error
        experiment = client.get_experiment_by_name(name)  # another run may have been quicker
        if experiment is None or experiment.lifecycle_stage != "active":
            raise
        return experiment.experiment_id


def _refused_name(name: str, reason: str) -> SettingError:
    key = "tracking.experiment"
    return SettingError(key, f"set {key} to another name than '{name}': {reason}")


def _rename_deleted(client: MlflowClient, deleted: str, name: str) -> None:
    """Rename a deleted experiment to free its name. MLflow renames only active ones."""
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
    """Return the run with this id, deleted or not, or None if the store has none."""
    from mlflow.exceptions import MlflowException

    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def active_run(client: MlflowClient, run_id: str | None) -> Run | None:
    """Return the run with this id, or None if it is missing or deleted."""
    run = get_run(client, run_id) if run_id else None
    return run if run is not None and run.info.lifecycle_stage == "active" else None


def search_runs(
    client: MlflowClient, experiment: str, query: str = "", *, with_deleted: bool = False
) -> Iterator[Run]:
    """Yield every run of the experiment with this id that matches `query`, newest first."""
    from mlflow.entities import ViewType

    view = ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY
    token = None
    while True:
        page = client.search_runs([experiment], query, view, PAGE_SIZE, page_token=token)
        yield from page
        token = page.token
        if not token:
            return


def metric_history(client: MlflowClient, run_id: str, key: str) -> list[tuple[int, int, float]]:
    """Return every point of a metric as (step, time in milliseconds, value), in any order."""
    database = sqlite_file(client.tracking_uri)
    if database is not None:
        with suppress(sqlite3.Error):
            return sqlite.metric_history(database, run_id, key)
    return [(m.step, m.timestamp, m.value) for m in client.get_metric_history(run_id, key)]


def create_run(
    client: MlflowClient, experiment: str, name: str, tags: dict[str, str], start: int | None = None
) -> Run:
    """Create a run whose artifacts are in this project's `mlruns`, if they are in any project's.

    MLflow would put them in the project in which the experiment was created.
    """
    with retrying(0):  # if only the answer was lost, a retry would make a second run
        run = client.create_run(experiment, start, tags, name)
    folder, url = artifact_folder(client, run), database_url(client.tracking_uri)
    if folder is None or url is None or folder.parts[-4:-3] != (runs_folder().name,):
        return run
    in_this_project = runs_folder().joinpath(*folder.parts[-3:])
    if in_this_project == folder:
        return run
    sqlite.set_run_location(url, run.info.run_id, in_this_project)
    return client.get_run(run.info.run_id)


def log_artifact(client: MlflowClient, run: Run, source: Path, name: str) -> None:
    """Store `source` as the artifact `name`, whose last part is the file's own name."""
    folder = artifact_folder(client, run)
    if folder is None:
        with replaceable(source) as file:
            client.log_artifact(run.info.run_id, str(file), name.rpartition("/")[0] or None)
    elif source.resolve() != (folder / name).resolve():
        atomic_copy(source, folder / name)


def artifact_folder(client: MlflowClient, run: Run, *, may_be_copied: bool = False) -> Path | None:
    """Return the run's artifact folder, or None if it is not on this machine.

    If the folder is missing from a SQLite store, it is searched for and its path is corrected.
    With `may_be_copied`, it is searched for even if the stored path still exists.
    """
    uri = client.tracking_uri
    old, database = local_path(run.info.artifact_uri), sqlite_file(uri)
    if old is None or is_server(uri):
        return None
    if database is None or (os.access(old, os.F_OK) and not may_be_copied):
        return old
    from sqlalchemy.exc import OperationalError

    new = _find_folder(old.parent.parent, database, holding=run.info.run_id)
    folder = new / run.info.run_id / "artifacts" if new else old
    if folder != old:
        with suppress(OperationalError):  # a read-only store can still be read
            sqlite.set_run_location(uri, run.info.run_id, folder)
    return folder


def _repair_moved_experiments(client: MlflowClient, database: Path) -> None:
    """Correct the artifact paths of each experiment whose folder was moved or copied.

    MLflow stores absolute paths, so it would list no artifacts, and log new ones to the old folder.
    """
    from mlflow.entities import ViewType
    from sqlalchemy.exc import OperationalError

    for experiment in client.search_experiments(ViewType.ALL):
        old = local_path(experiment.artifact_location or "")
        new = _find_folder(old, database) if old else None
        if new is None or new == old:
            continue
        runs = search_runs(client, experiment.experiment_id, with_deleted=True)
        folders = [artifact_folder(client, run, may_be_copied=True) for run in runs]
        if any(folder and folder.is_relative_to(new) for folder in folders):
            with suppress(OperationalError):  # a read-only store can still be read
                sqlite.set_experiment_location(client.tracking_uri, experiment.experiment_id, new)
                log.info("The store has moved; its artifacts are now read from %s", new)


def _find_folder(old: Path, database: Path, holding: str = "") -> Path | None:
    """Find an experiment's folder: of several copies, the one nearest to the database."""
    tails = [old.parts[-count:] for count in range(2, len(old.parts))]
    candidates = [root.joinpath(*tail) for root in database.parents for tail in tails]
    candidates.append(runs_folder() / old.name)  # of a project that moved away from its store
    return next((folder for folder in candidates if os.access(folder / holding, os.F_OK)), None)
