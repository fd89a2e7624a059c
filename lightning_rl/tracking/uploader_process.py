"""The uploader in a process of its own, which imports MLflow while this one imports Lightning.

This shortens the wait for a run's first step. A thread could not, as imports hold the GIL.
"""

import itertools
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from filelock import FileLock

from lightning_rl.system import ignore_job_signals
from lightning_rl.tracking import store
from lightning_rl.tracking.lineage import RunIdentity
from lightning_rl.tracking.outbox import Outbox
from lightning_rl.tracking.uploader import MetricUploader

_idle_connections: list[Connection] = []  # to a forked process that no run uses yet


@contextmanager
def uploader_process() -> Iterator[None]:
    """Fork a process to deliver the next run that starts in this block. It ends with the block."""
    # A fork is unsafe on macOS. After these imports it saves nothing, and threads make it unsafe.
    if sys.platform != "linux" or _has_imported("torch", "mlflow"):
        yield
        return
    ours, theirs = Pipe()
    pid = os.fork()
    if pid == 0:
        try:
            ours.close()
            _serve(theirs)
        finally:  # the pipe has closed, or MLflow cannot be imported
            os._exit(0)
    theirs.close()
    _idle_connections.append(ours)
    try:
        yield
    finally:
        _idle_connections.clear()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        ours.close()


def make_uploader(outbox: Outbox, uri: str) -> MetricUploader:
    """Use the forked process, unless the user's code has imported MLflow to configure it."""
    if _idle_connections and not _has_imported("mlflow"):
        connection = _idle_connections.pop()
        with suppress(EOFError, OSError):
            connection.recv()
            return _UploaderProxy(outbox, uri, connection)
    return MetricUploader(outbox, uri)


def _has_imported(*names: str) -> bool:
    return any(name in sys.modules for name in names)


class _UploaderProxy(MetricUploader):
    """Forwards each call to the forked process. The outbox's lock stays with this process."""

    def __init__(self, outbox: Outbox, uri: str, connection: Connection) -> None:
        super().__init__(outbox, uri)
        self._connection = connection
        self._call_numbers, self._call_lock = itertools.count(), threading.Lock()

    def start(self) -> Path | None:
        outbox = self._outbox
        with suppress(OSError):
            self._connection.send((dict(os.environ), Path.cwd()))
            self._connection.send((outbox.folder, outbox.envelope, self._uri))
        return self._call("start")

    def is_connected(self) -> bool:
        return bool(self._call("is_connected"))

    def identity(self) -> RunIdentity:
        self._call("identity")
        return super().identity()

    def close(self, upload_bytes: int, has_failed: bool) -> None:
        self._call("close", upload_bytes, has_failed)
        self._outbox.release()

    def _call(self, method: str, *arguments: Any) -> Any:
        with self._call_lock:
            number, answered = next(self._call_numbers), None
            try:
                self._connection.send((number, method, arguments))
                while answered != number:  # Ctrl-C may have left an earlier answer unread
                    answered, result, self._outbox.envelope.identity = self._connection.recv()
            except (EOFError, OSError):
                self.warn("the process that sends them has ended")
                return None
        if isinstance(result, Exception):
            raise result
        return result


def _serve(connection: Connection) -> None:
    ignore_job_signals()  # a run that they stop still has its last records to send
    store.import_mlflow()
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    connection.send("ready")
    variables, current_folder = connection.recv()  # which the user's code may have changed
    os.environ.update(variables)
    os.chdir(current_folder)
    folder, envelope, uri = connection.recv()
    uploader = MetricUploader(Outbox(folder, envelope, FileLock(folder / "lock")), uri)
    while True:
        call, method, arguments = connection.recv()
        try:
            result = getattr(uploader, method)(*arguments)
        except Exception as error:
            result = error
        connection.send((call, result, uploader.identity()))
