"""The background thread that delivers a live run's outbox."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

from lightning_rl.errors import InputError
from lightning_rl.tracking import sqlite, store
from lightning_rl.tracking.delivery import Delivery, deliver_abandoned
from lightning_rl.tracking.lineage import RunIdentity
from lightning_rl.tracking.outbox import Outbox
from lightning_rl.tracking.uri import is_server, sqlite_file

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 5.0
START_SECONDS = 5.0  # how long training waits for a server's first answer
FINISH_SECONDS = 20.0
_UPLOAD_BYTES_PER_SECOND = 2e6
_MAX_UPLOAD_SECONDS = 100.0
_PERMANENT_ERRORS = ("UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_PARAMETER_VALUE")


class MetricUploader:
    """Sends an outbox every few seconds, and keeps trying while the store is unreachable."""

    def __init__(self, outbox: Outbox, uri: str) -> None:
        self._outbox = outbox
        self._uri = uri
        self._delivery: Delivery | None = None
        self._error: Exception | None = None
        self._sending_since: float | None = None
        self._warned = False
        self._first_try_ended = threading.Event()
        self._training_started = threading.Event()
        self._closing = threading.Event()
        self._cancelled = False
        self._thread = threading.Thread(target=self._work, name="mlflow-uploader", daemon=True)

    def start(self) -> Path | None:
        """Open the run if the store answers in time. Return its artifact folder, if local."""
        store.import_mlflow()
        if is_server(self._uri):
            try:
                store.open_client(self._uri)  # does its imports before the timeout starts
            except InputError:
                self._outbox.discard()
                raise
        self._thread.start()
        # A SQLite file answers or fails in a bounded time; a host on the network may do neither.
        if not self._first_try_ended.wait(None if sqlite_file(self._uri) else START_SECONDS):
            self._error = TimeoutError("no answer")
        error = self._error
        is_refusal = getattr(error, "error_code", None) in _PERMANENT_ERRORS
        self._cancelled = isinstance(error, InputError) or is_refusal
        self._training_started.set()
        if error is not None and self._cancelled:
            self._outbox.discard()
            if isinstance(error, InputError):
                raise error
            where = self._outbox.envelope.store
            raise InputError(
                f"the MLflow store {where} refused the run: {store.describe_error(error)}"
            )
        if error is not None:
            self.warn(store.describe_error(error))
        delivery = self._delivery
        return store.artifact_folder(delivery.client, delivery.run) if delivery else None

    def is_connected(self) -> bool:
        return self._delivery is not None and self._error is None

    def identity(self) -> RunIdentity:
        """Return the run's identity, which gains its MLflow id when the store first answers."""
        return self._outbox.envelope.identity

    def close(self, upload_bytes: int, has_failed: bool) -> None:
        """Make one last delivery, and wait a bounded time for it."""
        uploading = min(upload_bytes / _UPLOAD_BYTES_PER_SECOND, _MAX_UPLOAD_SECONDS)
        timeout = START_SECONDS if self._error else FINISH_SECONDS + uploading
        since = self._sending_since
        if has_failed and since is not None:  # the network that failed may be the store's too
            timeout -= time.monotonic() - since
        self._closing.set()
        self._thread.join(timeout)
        if self._thread.is_alive() and self._outbox.folder.exists():
            self.warn("no answer")

    def warn(self, cause: str) -> None:
        """Warn, once in a run, that records are not reaching the store."""
        if not self._warned:
            self._warned = True
            log.warning(
                "MLflow at %s is not taking this run's records (%s). They are kept in %s and sent "
                "when it is back; after the run, `python -m lightning_rl sync` sends them.",
                *(self._outbox.envelope.store, cause, self._outbox.folder.parent),
            )

    def _work(self) -> None:
        try:
            self._connect()
        except Exception as error:
            self._error = error
        self._first_try_ended.set()
        self._training_started.wait()
        if self._cancelled:
            return
        if self._delivery is not None:
            self._deliver_others()
        while not self._closing.wait(INTERVAL_SECONDS):
            self._send()
        if self._send():
            self._outbox.discard()
        else:
            self._outbox.release()

    def _connect(self) -> Delivery:
        if self._delivery is None:
            client = store.open_client(self._uri)
            database = sqlite_file(self._uri)
            if database is not None:
                sqlite.check(database, write=True)
            envelope = self._outbox.envelope
            # Earlier attempts go first, so that their status does not overwrite this one's.
            for earlier in Outbox.abandoned(self._outbox.folder.parent, envelope.key):
                if earlier.envelope.store == envelope.store:
                    deliver_abandoned(earlier, client)
            self._delivery = Delivery(self._outbox, client)
        return self._delivery

    def _send(self) -> bool:
        self._sending_since = time.monotonic()
        try:
            self._connect().send()
        except Exception as error:  # whatever went wrong, training goes on
            self._error = error
            self.warn(store.describe_error(error))
        else:
            self._error = None
        self._sending_since = None
        return self._error is None

    def _deliver_others(self) -> None:
        """Send what other runs left for this store. Those that fail stay for `sync` to report."""
        for other in Outbox.abandoned(self._outbox.folder.parent):
            if other.envelope.store == self._outbox.envelope.store:
                with suppress(Exception):
                    deliver_abandoned(other, self._connect().client)
            if self._closing.is_set():
                return
