"""Tracking URIs: choose one, check it, and show it without its password."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from lightning_rl.errors import InputError
from lightning_rl.files import user_path
from lightning_rl.schema.masking import MASK, mask

DEFAULT_URI = "sqlite:///mlflow.db"
_SQLITE = "sqlite:///"
_DATABASE = re.compile(r"(?i)(sqlite|postgresql|mysql|mssql)(\+\w+)?:")
_EXAMPLES = "use sqlite:///FILE or the address of a server, such as http://localhost:5000"


def runs_folder() -> Path:
    """`./mlruns`, which holds artifacts, checkpoints and whatever awaits delivery."""
    return Path.cwd() / "mlruns"


def local_checkpoint_dir(key: str) -> Path:
    """Where a run writes its checkpoints if its store has no folder on this machine."""
    return runs_folder() / "local" / key / "checkpoints"


def tracking_uri(configured: str | None) -> str:
    """The store to use: `configured`, else `MLFLOW_TRACKING_URI`, else `./mlflow.db`.

    A SQLite path is made absolute, because MLflow keeps one connection per URI for the life of
    the process, whatever the current folder becomes.
    """
    uri = (configured or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI).strip()
    problem = _find_problem(uri)
    if problem:
        raise InputError(f"the tracking URI '{without_credentials(uri)}' {problem}; {_EXAMPLES}")
    database = sqlite_file(uri)
    if database is None:
        return uri
    _, mark, options = uri.partition("?")
    return sqlite_uri(database) + mark + options


def _find_problem(uri: str) -> str | None:
    if uri.lower().startswith("sqlite:"):
        name = uri.removeprefix(_SQLITE).partition("?")[0]
        return None if uri.startswith(_SQLITE) and name not in ("", ":memory:") else "names no file"
    if not (is_server(uri) or database_url(uri)):
        if os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1"):
            return None
        return "is neither a database nor a server"
    if not is_http(uri):
        return None  # for MLflow, or the plug-in that owns the scheme, to check
    try:
        parts = urlsplit(uri)
        _ = parts.port
    except ValueError:
        return "has a malformed host or port"
    return None if parts.hostname else "names no host"


def sqlite_file(uri: str) -> Path | None:
    """The absolute path of a SQLite store, or None for any other kind."""
    if not uri.startswith(_SQLITE):
        return None
    return user_path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).resolve()


def local_path(location: str) -> Path | None:
    """The folder that an artifact location names, if it names one."""
    if location.startswith("file:"):
        _, host, path, *_ = urlsplit(location)
        return Path(url2pathname(path if host in ("", "localhost") else f"//{host}{path}"))
    return Path(location) if Path(location).is_absolute() else None


def sqlite_uri(database: Path) -> str:
    """The URI of a SQLite file. SQLAlchemy would decode a bare `%` and stop at a bare `?`."""
    return _SQLITE + database.as_posix().replace("%", "%25").replace("?", "%3F")


def database_url(uri: str) -> str | None:
    """`uri`, if it is a SQL database's."""
    return uri if _DATABASE.match(uri) else None


def is_http(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


def is_server(uri: str) -> bool:
    """Whether the store keeps its own files: an MLflow server, Databricks, or a plug-in's."""
    has_scheme = re.match(r"(?i)(?!file:)[a-z][a-z0-9+.-]+:", uri)  # and not a drive letter
    return uri == "databricks" or bool(has_scheme and not database_url(uri))


def without_credentials(text: str) -> str:
    """`text` with the user name and every secret taken out of each URI in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", mask(text)).replace(MASK, "")


def address(uri: str) -> str:
    """Return a URI that is safe to record: without a password, and relative to the project."""
    database = sqlite_file(uri)
    if database is not None and database.is_relative_to(Path.cwd()):
        return sqlite_uri(database.relative_to(Path.cwd()))
    return without_credentials(uri).rstrip("/" if is_http(uri) else "")
