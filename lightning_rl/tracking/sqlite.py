"""Care of an embedded store: create it safely, and keep it working after its folder moves.

Runs, metrics, parameters and tags are all written through MLflow's client. Its tables are touched
only here, where the client has no call or is too slow. Times are from MLflow 3.18 on a 2 GHz Xeon.
"""

import logging
import math
import os
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from lightning_rl.errors import InputError
from lightning_rl.files import copy_whole
from lightning_rl.tracking.uri import local_path, runs_folder, sqlite_uri

log = logging.getLogger(__name__)

_BUSY_SECONDS = 5


def creation_lock(database: Path) -> FileLock:
    """MLflow itself locks neither the creation of tables nor that of the default experiment."""
    return FileLock(f"{database}.lock", timeout=300, mode=0o666)  # all its users must open it


def create(database: Path) -> None:
    """Make an empty store, all at once: one interrupted among MLflow's migrations is unusable.

    They take 2.4 s and always give the same file, so the user's cache keeps one, copied in 0.01 s.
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
    """Read directly: 20 runs of 2,000 points take 0.15 s, against 2.6 s through the client."""
    # The plus sign keeps SQLite off the primary key, by which it would scan every run's points.
    query = "SELECT step, timestamp, value, is_nan FROM metrics WHERE run_uuid = ? AND +key = ?"
    with closing(sqlite3.connect(database, timeout=_BUSY_SECONDS)) as connection:
        rows = connection.execute(query, (run_id, key)).fetchall()
    return [(step, time, math.nan if is_nan else value) for step, time, value, is_nan in rows]


def set_artifact_uri(database_url: str, run_id: str, artifact_uri: str) -> None:
    """In any of the databases that MLflow supports. Its client can neither set nor change this."""
    import sqlalchemy

    update = sqlalchemy.text("UPDATE runs SET artifact_uri = :uri WHERE run_uuid = :run")
    with sqlalchemy.create_engine(
        database_url, poolclass=sqlalchemy.NullPool
    ).begin() as connection:
        connection.execute(update, {"uri": artifact_uri, "run": run_id})


def follow_move(database: Path) -> None:
    """Point runs at their artifacts, if these were moved or copied along with the database.

    MLflow stores absolute paths and has no call that changes them: after a move its client lists
    no artifacts, and logs new ones to the old folder. A folder that bears a run's id can only be
    that run's, and of several copies the one nearest to the database is this store's.
    """
    with closing(sqlite3.connect(database, timeout=_BUSY_SECONDS)) as connection, connection:
        runs = defaultdict(list)  # by the location of their experiment's folder
        query = "SELECT run_uuid, experiment_id, artifact_uri FROM runs"
        for run, experiment, location in connection.execute(query).fetchall():
            runs[experiment, (location or "").removesuffix(f"/{run}/artifacts")].append(run)
        for (experiment, location), ids in runs.items():
            old = local_path(location)
            for new in _places(old, database) if old else ():
                if new == old:
                    break
                if moved := [run for run in ids if os.access(new / run, os.F_OK)]:
                    connection.executemany(
                        "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?",
                        [((new / run / "artifacts").as_uri(), run) for run in moved],
                    )
                    connection.execute(
                        "UPDATE experiments SET artifact_location = ? "
                        "WHERE experiment_id = ? AND artifact_location = ?",
                        (new.as_uri(), experiment, location),
                    )
                    log.info("The store has moved; its artifacts are now read from %s", new)
                    break


def _places(old: Path, database: Path) -> Iterator[Path]:
    """The existing folders that `old` may have become, nearest to the database first."""
    tails = [old.parts[-count:] for count in range(2, len(old.parts))]
    places = [root.joinpath(*tail) for root in database.parents for tail in tails]
    # Last, for a project that has moved away from a store outside it.
    return (place for place in [*places, runs_folder() / old.name] if os.access(place, os.F_OK))
