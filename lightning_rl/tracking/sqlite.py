"""Care of an embedded store: create it safely, and keep it working after its folder moves."""

import logging
import math
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from filelock import FileLock

from lightning_rl.errors import InputError
from lightning_rl.files import copy_whole
from lightning_rl.tracking.uri import sqlite_uri

log = logging.getLogger(__name__)

_BUSY_SECONDS = 5


def creation_lock(database: Path) -> FileLock:
    """MLflow itself locks neither the creation of tables nor that of the default experiment."""
    return FileLock(f"{database}.lock", timeout=300)


def create(database: Path) -> None:
    """Make an empty store, all at once: one interrupted among MLflow's migrations is unusable.

    The migrations take seconds and always give the same file, so it is kept in the user's cache.
    """
    import mlflow

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lightning_rl"
    template = cache / f"empty-mlflow-{mlflow.__version__}-{version('sqlalchemy')}.db"
    if _is_sound(template):
        copy_whole(template, database)
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        fresh = Path(folder) / "mlflow.db"
        mlflow.MlflowClient(sqlite_uri(fresh))
        with closing(sqlite3.connect(fresh)) as connection, connection:
            # The default experiment names the current folder. MLflow adds it again on opening.
            connection.execute("DELETE FROM experiments")
        copy_whole(fresh, database)
        with suppress(OSError):
            copy_whole(fresh, template)


def _is_sound(template: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{template.as_uri()}?mode=ro", uri=True)) as connection:
            return connection.execute("SELECT COUNT(*) FROM alembic_version").fetchone() == (1,)
    except (sqlite3.Error, ValueError):
        return False


def check(database: Path, *, write: bool) -> None:
    """Raise `TimeoutError` if the file is locked, and `InputError` if it will never do.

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
    """Read directly, since MLflow's own call takes 10 s over 200,000 points."""
    # The plus sign keeps SQLite off the primary key, by which it would scan every run's points.
    query = "SELECT step, timestamp, value, is_nan FROM metrics WHERE run_uuid = ? AND +key = ?"
    with closing(sqlite3.connect(database, timeout=_BUSY_SECONDS)) as connection:
        rows = connection.execute(query, (run_id, key)).fetchall()
    return [(step, time, math.nan if is_nan else value) for step, time, value, is_nan in rows]


def follow_move(database: Path) -> None:
    """Point runs at their artifacts, if these were moved or copied along with the database.

    MLflow stores absolute paths and has no call that changes them. A folder beside the database
    that bears a run's id can only be that run's.
    """
    with closing(sqlite3.connect(database, timeout=_BUSY_SECONDS)) as connection, connection:
        experiments = connection.execute("SELECT experiment_id, artifact_location FROM experiments")
        for experiment, old in experiments.fetchall():
            here = database.parent / "mlruns" / PurePosixPath(old or "").name
            is_local = (old or "").startswith(("/", "file:"))
            if not is_local or old in (str(here), here.as_uri()) or not here.is_dir():
                continue
            moved = connection.executemany(
                "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ? AND experiment_id = ?",
                [((run / "artifacts").as_uri(), run.name, experiment) for run in here.iterdir()],
            )
            if moved.rowcount > 0:
                connection.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                    (here.as_uri(), experiment),
                )
                log.info("The store has moved; its artifacts are now read from %s", here)
