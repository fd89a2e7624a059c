"""Create and check a SQLite store, and use MLflow's tables where its client cannot serve.

The client has no call that changes an artifact path, and reads long metric histories slowly.
"""

import math
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from lightning_rl.errors import InputError
from lightning_rl.files import atomic_copy
from lightning_rl.tracking.uri import sqlite_uri

_BUSY_SECONDS = 5


def creation_lock(database: Path) -> FileLock:
    """Return the lock for creating tables and experiments, which MLflow itself does not lock."""
    return FileLock(f"{database}.lock", timeout=300, mode=0o666)  # all its users must open it


def create(database: Path) -> None:
    """Create an empty store atomically, as one interrupted during MLflow's migrations is unusable.

    The migrations are slow and always give the same file, so the user's cache keeps a copy.
    """
    import mlflow

    cache = user_cache_path("lightning_rl", appauthor=False)
    template = cache / f"empty-mlflow-{mlflow.__version__}-{version('sqlalchemy')}.db"
    if _is_valid_template(template):
        atomic_copy(template, database)
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        fresh = Path(folder) / "mlflow.db"
        mlflow.MlflowClient(sqlite_uri(fresh))
        with closing(sqlite3.connect(fresh)) as connection, connection:
            # The default experiment names the current folder. MLflow adds it again on opening.
            connection.execute("DELETE FROM experiments")
        atomic_copy(fresh, database)
        with suppress(OSError):
            atomic_copy(fresh, template)


def _is_valid_template(template: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{template.as_uri()}?mode=ro", uri=True)) as connection:
            return connection.execute("SELECT COUNT(*) FROM alembic_version").fetchone() == (1,)
    except (sqlite3.Error, ValueError):
        return False


def check(database: Path, *, write: bool) -> None:
    """Raise `TimeoutError` if the file is locked, and `InputError` if it is unusable.

    MLflow would wait 20 s for a lock, and retry a file that it cannot open for minutes.
    """
    if write and not (os.access(database, os.W_OK) and os.access(database.parent, os.W_OK)):
        raise InputError(f"the MLflow store {database} cannot be written")
    try:
        with closing(sqlite3.connect(database, timeout=_BUSY_SECONDS)) as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            connection.execute("SELECT COUNT(*) FROM sqlite_master")
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise TimeoutError("the database is locked") from error
        raise InputError(f"the MLflow store {database} cannot be used: {error}") from error


def metric_history(database: Path, run_id: str, key: str) -> list[tuple[int, int, float]]:
    """Read one run's points. The client's query would scan the points of every run in the store."""
    # The plus sign makes SQLite use the index on the run, and not the primary key.
    query = "SELECT step, timestamp, value, is_nan FROM metrics WHERE run_uuid = ? AND +key = ?"
    with closing(sqlite3.connect(database, timeout=_BUSY_SECONDS)) as connection:
        rows = connection.execute(query, (run_id, key)).fetchall()
    return [(step, time, math.nan if is_nan else value) for step, time, value, is_nan in rows]


def set_run_location(database_url: str, run_id: str, folder: Path) -> None:
    """Change a run's artifact folder, in any of the databases that MLflow supports."""
    statement = "UPDATE runs SET artifact_uri = :uri WHERE run_uuid = :id"
    _execute(database_url, statement, uri=folder.as_uri(), id=run_id)


def set_experiment_location(database_url: str, experiment_id: str, folder: Path) -> None:
    """Change the folder in which an experiment's new runs get their artifact folders."""
    statement = "UPDATE experiments SET artifact_location = :uri WHERE experiment_id = :id"
    _execute(database_url, statement, uri=folder.as_uri(), id=experiment_id)


def _execute(database_url: str, statement: str, **values: str) -> None:
    import sqlalchemy

    engine = sqlalchemy.create_engine(database_url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text(statement), values)
