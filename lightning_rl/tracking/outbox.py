"""A folder that holds what a run has logged since it started or resumed, until it is delivered."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from lightning_rl.files import atomic_write
from lightning_rl.tracking.lineage import History, RunIdentity
from lightning_rl.tracking.uri import runs_folder

_BATCH_BYTES = 1 << 16


@dataclass
class Envelope:
    """Which run an outbox belongs to, and how far its delivery has got."""

    store: str  # without credentials
    key: str  # the same for every resume of a run
    attempt: int  # when this process started or resumed the run, in milliseconds
    experiment: str
    name: str
    config: dict[str, Any]
    tags: dict[str, str]
    resumed: bool
    run_id: str | None
    root: str | None = None  # these three as in `RunIdentity`, when the attempt began
    parent: dict[str, Any] | None = None
    history: History = field(default_factory=dict)
    experiment_id: str | None = None  # MLFLOW_EXPERIMENT_ID, which overrides `experiment`
    offered_run_id: str | None = None  # MLFLOW_RUN_ID, as `mlflow run` or a platform sets it
    enclosing_run_id: str | None = None  # of the `mlflow.start_run` around `fit`

    opened: bool = False  # the store has the run and its parameters
    repeats: bool = False  # a resume that logs the same values for the steps that it repeats
    offset: int = 0  # bytes of the journal that have been delivered
    files: dict[str, str] = field(default_factory=dict)  # artifact name -> path, still to send
    end: tuple[str, int] | None = None  # status and time

    @property
    def identity(self) -> RunIdentity:
        return RunIdentity.read(vars(self))

    @identity.setter
    def identity(self, identity: RunIdentity) -> None:
        vars(self).update(vars(identity))  # in one step, as the training thread may be reading


class Outbox:
    """An append-only journal of events, with its `Envelope`. One process holds it at a time.

    Training only appends, and delivery only reads the journal and saves the envelope, so the two
    threads never wait for each other. The lock dies with its process.
    """

    def __init__(self, folder: Path, envelope: Envelope, lock: FileLock) -> None:
        self.folder = folder
        self.envelope = envelope
        self._lock = lock
        self._journal = (folder / "journal").open("ab", buffering=0)

    @classmethod
    def create(cls, envelope: Envelope) -> Self:
        folder = outboxes_folder() / f"{envelope.attempt}-{envelope.key}"
        folder.mkdir(parents=True)
        lock = FileLock(folder / "lock", thread_local=False)
        lock.acquire()
        outbox = cls(folder, envelope, lock)
        outbox.save()
        return outbox

    @classmethod
    def abandoned(cls, root: Path, key: str = "*") -> Iterator[Self]:
        """Lock and yield, oldest first, each outbox under `root` that no live process holds."""
        for path in sorted(root.glob(f"*-{key}/envelope.json")):
            lock = FileLock(path.with_name("lock"), thread_local=False)
            try:
                lock.acquire(blocking=False)
                outbox = cls(path.parent, Envelope(**json.loads(path.read_bytes())), lock)
            except (Timeout, OSError, ValueError, TypeError):
                lock.release()
                continue
            try:
                yield outbox
            finally:
                outbox.release()

    def append(self, *event: Any) -> None:
        # The leading newline keeps an event apart from one that a full disk cut short.
        self._journal.write(f"\n{json.dumps(event)}\n".encode())

    def read(self) -> tuple[list[list[Any]], int]:
        """Return the next undelivered events, and the offset that follows them."""
        offset, events = self.envelope.offset, []
        with (self.folder / "journal").open("rb") as journal:
            journal.seek(offset)
            for line in journal.readlines(_BATCH_BYTES):
                if not line.endswith(b"\n"):
                    break
                offset += len(line)
                with suppress(ValueError):  # a blank line, or an event that was cut short
                    events.append(json.loads(line))
        return events, offset

    def save(self) -> None:
        with atomic_write(self.folder / "envelope.json") as scratch:
            scratch.write_text(json.dumps(asdict(self.envelope)), encoding="utf-8")

    def release(self) -> None:
        self._journal.close()
        self._lock.release()

    def discard(self) -> None:
        (self.folder / "envelope.json").unlink(missing_ok=True)
        self.release()
        shutil.rmtree(self.folder, ignore_errors=True)


def outboxes_folder() -> Path:
    return runs_folder() / "pending"


def has_outbox(key: str) -> bool:
    """Return whether the run with this key is running in this folder, or awaits delivery."""
    return key.isalnum() and any(outboxes_folder().glob(f"*-{key}/envelope.json"))
