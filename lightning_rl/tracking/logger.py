"""The Lightning logger that records one MLflow run."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal

from pytorch_lightning.loggers.logger import DummyLogger, Logger

from lightning_rl.errors import InputError, RunError
from lightning_rl.files import atomic_write
from lightning_rl.schema.flat import flatten, redacted
from lightning_rl.schema.masking import mask
from lightning_rl.tracking import fluent, record, store
from lightning_rl.tracking.config import TrackingConfig, chosen_experiment
from lightning_rl.tracking.lineage import BEST, RunIdentity
from lightning_rl.tracking.lookup import checkpoint_of_run
from lightning_rl.tracking.outbox import Envelope, Outbox
from lightning_rl.tracking.system_metrics import system_metrics
from lightning_rl.tracking.uploader import MetricUploader
from lightning_rl.tracking.uploader_process import make_uploader
from lightning_rl.tracking.uri import address, local_checkpoint_dir, tracking_uri

if TYPE_CHECKING:
    from torch.distributed import Store


class RunLogger(Logger):
    """Records a run between `start` and `finish`, and does nothing outside them.

    Only global rank 0 starts its logger. Lightning's own `MLFlowLogger` is not used because it
    logs synchronously, raises when the server is unreachable, and cannot reopen a run.

    Args:
        config: The `tracking` section of the run's config.
        default_name: The run's name, unless `config.run_name` gives one.
    """

    def __init__(self, config: TrackingConfig, default_name: str) -> None:
        super().__init__()
        self.config = config
        self._name = mask(config.run_name or default_name)
        self._identity: RunIdentity | None = None
        self._envelope: Envelope | None = None
        self._live: tuple[Outbox, MetricUploader] | None = None
        self._checkpoint_dir: Path | None = None
        self._artifact_folder: Path | None = None
        self._upload_sizes: dict[str, int] = {}
        self._step = 0
        self._experiment: Any = DummyLogger().experiment

    @property
    def name(self) -> str:
        """The run's name in MLflow."""
        return self._name

    @property
    def version(self) -> str | None:
        """Lightning's name for `run_id`."""
        return self.run_id

    @property
    def save_dir(self) -> str:
        """The folder under which Lightning's callbacks and profilers write."""
        return str(Path.cwd())

    @property
    def is_store_unreachable(self) -> bool:
        """Whether the run has a store, and it is not answering."""
        return self._live is not None and not self._live[1].is_connected()

    @property
    def run_id(self) -> str | None:
        """MLflow's id for the run: None with tracking off, or until the store first answers."""
        if self._envelope is None:
            return None
        return self._envelope.run_id or self.identity()["run_id"]  # which asks the uploader

    @property
    def experiment(self) -> Any:
        """The store's `MlflowClient`. With tracking off, or on another rank, it does nothing."""
        return self._experiment

    @property
    def experiment_id(self) -> str | None:
        """MLflow's id for the run's experiment, or None where `run_id` is."""
        run_id = self.run_id
        return self.experiment.get_run(run_id).info.experiment_id if run_id else None

    @property
    def checkpoint_dir(self) -> Path:
        """Where to write checkpoints: in a local store, among the run's artifacts."""
        if self._checkpoint_dir is None:
            raise RuntimeError("a RunLogger has no checkpoint folder before start()")
        return self._checkpoint_dir

    def identity(self) -> dict[str, Any]:
        """Return what a checkpoint must keep for `start` to reopen this run."""
        if self._live:
            return asdict(self._live[1].identity())
        identity = self._envelope.identity if self._envelope else self._identity
        return asdict(identity) if identity else {}

    def start(
        self, stored_config: Mapping[str, Any], resumed: Mapping[str, Any] | None = None
    ) -> None:
        """Create the MLflow run, or reopen it.

        Args:
            stored_config: The complete config, which is logged as the run's parameters.
            resumed: The `identity()` of the run to reopen, from its checkpoint. If the store
                has a later checkpoint of that run, a fork of it is created instead.

        Raises:
            InputError: If the store refuses the run, or its folder cannot be written.
        """
        self._identity = RunIdentity.read(resumed)
        try:
            if self.config.enabled:
                self._open(self._identity, stored_config, resumed is not None)
            local = local_checkpoint_dir(self.identity()["key"])
            self._checkpoint_dir = (
                self._artifact_folder / "checkpoints" if self._artifact_folder else local
            )
            self._checkpoint_dir.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            self.finish("FAILED")
            raise InputError(f"cannot write to {error.filename}: {error.strerror}") from error

    def _open(self, identity: RunIdentity, config: Mapping[str, Any], resumed: bool) -> None:
        uri = tracking_uri(self.config.uri)
        experiment, experiment_id = chosen_experiment(self.config.experiment)
        self._envelope = Envelope(
            **asdict(identity),
            store=address(uri),
            attempt=_now(),
            experiment=experiment,
            experiment_id=experiment_id,
            offered_run_id=os.environ.get("MLFLOW_RUN_ID") or None,
            enclosing_run_id=fluent.active_run_id(),
            name=self._name,
            config=redacted(config),
            tags=record.provenance() | flatten(mask(self.config.tags)),
            resumed=resumed,
        )
        outbox = Outbox.create(self._envelope)
        uploader = make_uploader(outbox, uri)
        self._artifact_folder = uploader.start()
        self._live = outbox, uploader
        self._step = identity.env_steps
        self._experiment = fluent.Lazy(lambda: store.open_client(uri))

    @contextmanager
    def activated(self, shared: "Store | None") -> Iterator[None]:
        """Make this MLflow's active run, and record system metrics. Every rank enters the block.

        Args:
            shared: The ranks' key-value store, through which the others learn the run's id.
        """
        if not self.config.enabled:
            yield
            return
        uri = tracking_uri(self.config.uri)
        if shared is not None and self._live:
            shared.set("run id", self.run_id or "")

        def find_run_id() -> str:
            run_id = self.run_id if self._live or shared is None else shared.get("run id").decode()
            if not run_id:
                raise RunError(
                    f"MLflow at {address(uri)} has not answered, so this run has no id yet; "
                    "trainer.logger.log_metrics and log_file keep their records until it does"
                )
            return run_id

        sampling = system_metrics(self._log_system_metrics) if self._live else nullcontext()
        with sampling, fluent.activated(uri, find_run_id):
            yield

    def _log_system_metrics(self, metrics: dict[str, float]) -> None:
        if self._live:
            self._append("metrics", _now(), self._step, metrics)

    def fetch_best(self, run_id: str | None) -> Path | None:
        """Return the stored `best.ckpt` of any run, or None if it cannot be fetched."""
        if run_id and self._live and not self.is_store_unreachable:
            with suppress(InputError):
                return checkpoint_of_run(run_id, tracking_uri(self.config.uri), [BEST])
        return None

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Log metrics without waiting for the store.

        Args:
            metrics: A number for each metric's name.
            step: The environment step. None is the last step that was given.
        """
        if self._live:
            self._step = self._step if step is None else int(step)
            values = {str(key): float(value) for key, value in metrics.items()}
            self._append("metrics", _now(), self._step, values)

    def log_hyperparams(self, params: Mapping[str, Any] | Namespace, *_: Any, **__: Any) -> None:
        """Add parameters to those of the config, without waiting for the store.

        Args:
            params: Their values by name. Nested mappings get dotted names.
        """
        if self._live:
            given = flatten(redacted(vars(params) if isinstance(params, Namespace) else params))
            config = flatten(self._live[0].envelope.config)
            added = {key: value for key, value in given.items() if key not in config}
            if added:
                self._append("params", added)

    def set_tag(self, key: str, value: str) -> None:
        """Set a tag on the run.

        Args:
            key: The tag's name.
            value: Its text.
        """
        if self._live:
            self._append("tags", flatten({key: value}))

    def log_file(self, path: str | Path, folder: str | None = None) -> None:
        """Upload a file as an artifact, in the background.

        Args:
            path: The file. If it is replaced before its upload, only the new version is sent.
            folder: The folder within the run's artifacts. None is their top level.
        """
        if not self._live:
            return
        path = Path(path).resolve()
        name = _artifact_name(f"{folder}/{path.name}" if folder else path.name)
        if self._artifact_folder and path == (self._artifact_folder / name).resolve():
            return
        outbox = self._live[0].folder.resolve()
        self._upload_sizes[name] = path.stat().st_size if path.is_file() else 0
        # A path within the project is kept relative, so that it holds if the project is moved.
        inside = path.is_relative_to(outbox.parents[2])
        self._append("file", name, os.path.relpath(path, outbox) if inside else str(path))

    def log_artifact_bytes(self, name: str, data: bytes) -> None:
        """Store bytes as an artifact.

        Args:
            name: The path within the run's artifacts, such as `plots/paths.png`.
            data: The contents of the file.
        """
        if not self._live:
            return
        outbox, uploader = self._live
        name = _artifact_name(name)
        try:
            with atomic_write((self._artifact_folder or outbox.folder / "files") / name) as scratch:
                scratch.write_bytes(data)
        except OSError as error:
            uploader.warn(f"{name} could not be written: {error.strerror}")
        if not self._artifact_folder:
            self._append("file", name, f"files/{name}")

    def finish(self, status: Literal["FINISHED", "FAILED", "KILLED"]) -> None:
        """End the run. What cannot be delivered in a bounded time stays on disk for `sync`.

        Args:
            status: The run's final status in MLflow.
        """
        if self._live:
            self._append("end", status, _now())
            (_, uploader), self._live = self._live, None
            uploader.close(sum(self._upload_sizes.values()), status == "FAILED")

    def _append(self, *event: Any) -> None:
        assert self._live is not None
        outbox, uploader = self._live
        try:
            outbox.append(*event)
        except OSError as error:
            uploader.warn(f"the journal could not be written: {error.strerror}")

    def finalize(self, status: str) -> None:
        """Do nothing: Lightning cannot tell a stopped run from a finished one. See `finish`."""


def _now() -> int:
    return time.time_ns() // 1_000_000


def _artifact_name(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"the artifact name '{name}' is not a path within the run's folder")
    return str(path)
