"""Send an outbox to its store. Every step can be repeated, so a failure loses nothing."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from lightning_rl.tracking import artifacts, record, store
from lightning_rl.tracking.lineage import LAST, Identity
from lightning_rl.tracking.opening import open_run
from lightning_rl.tracking.outbox import Outbox, outboxes_folder
from lightning_rl.tracking.uri import address, sqlite_file, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 350  # as many as fit in a tag
_NO_NEW_CURVE = ("total_steps", "tracking.", "checkpoint.")


class Delivery:
    """One outbox on its way to one store."""

    def __init__(self, outbox: Outbox, client: MlflowClient) -> None:
        self.outbox = outbox
        self.envelope = outbox.envelope
        self.client = client
        self.run = open_run(outbox, client)
        latest = max(record.attempts(self.run.data.tags), default=0)
        # A later attempt, made from another folder, owns the status and the checkpoints.
        self._superseded = self.envelope.opened and latest > self.envelope.attempt
        self._has_diverged = False
        if not self.envelope.opened:
            self._describe_run()
        reached = self.run.data.to_proto().metrics if self.envelope.repeats else []
        self._reached = {metric.key: metric.step for metric in reached}

    def _describe_run(self) -> None:
        """Log the parameters of a new run, or what has changed in a resumed one."""
        from mlflow.entities import Param, RunTag

        envelope, data, run_id = self.envelope, self.run.data, self.run.info.run_id
        params = record.flatten(envelope.config)
        attempts = sorted({*record.attempts(data.tags), envelope.attempt})[-_MAX_ATTEMPTS:]
        tags = envelope.tags | record.fork_tags(envelope.parent)
        tags |= {record.KEY_TAG: envelope.key, record.ATTEMPTS_TAG: ",".join(map(str, attempts))}
        config_name = "config.yaml"
        if envelope.resumed and data.params:
            before = record.current_params(data.params, data.tags)
            after = dict.fromkeys(before, "null") | params
            changed = {key: value for key, value in after.items() if before.get(key) != value}
            tags |= {record.CHANGED_PREFIX + key: value for key, value in changed.items()}
            envelope.repeats = all(key.startswith(_NO_NEW_CURVE) for key in changed)
            params, config_name = {}, f"config.resume-{len(attempts) - 1}.yaml"
        else:  # `mlflow run` has logged its entry point's parameters, which may share our names
            taken = {key: params.pop(key) for key in params.keys() & data.params.keys()}
            tags |= {record.CHANGED_PREFIX + k: v for k, v in taken.items() if v != data.params[k]}
        if self.run.info.status != "RUNNING":
            self.client.update_run(run_id, status="RUNNING")
        config = self.outbox.folder / config_name
        config.write_text(yaml.safe_dump(envelope.config, sort_keys=False))
        envelope.files[config_name] = config.name
        self.client.log_batch(
            run_id,
            params=[Param(*item) for item in params.items()],
            tags=[RunTag(*item) for item in tags.items()],
            synchronous=True,
        )
        envelope.opened = True
        self.outbox.save()

    def send(self) -> None:
        """Send all that has been logged so far; raises if the store does not take it."""
        while self._send_events():
            pass
        try:
            self._send_files()
        finally:  # a broken artifact store should not leave the run looking unfinished
            if self.envelope.end and not self._superseded:
                self.client.set_terminated(self.run.info.run_id, *self.envelope.end)

    def _send_events(self) -> bool:
        from mlflow.entities import Metric, RunTag

        events, offset = self.outbox.read()
        if offset == self.envelope.offset:
            return False
        metrics = []
        tags: dict[str, Any] = {}
        for event in events:
            match event:
                case ["metrics", time, step, values]:
                    for key, value in values.items():
                        key = record.safe_key(key)
                        if key not in self._reached or step > self._reached[key]:
                            metrics.append(Metric(key, value, time, step))
                case ["tags", new]:
                    tags |= {key: RunTag(key, value) for key, value in new.items()}
                case ["file", name, path]:
                    self.envelope.files[name] = path
                case ["end", status, time]:
                    self.envelope.end = (status, time)
        if metrics or tags:
            # A batch sent twice does no harm: MLflow ignores a point equal in value, step and time.
            run_id = self.run.info.run_id
            self.client.log_batch(run_id, metrics, tags=list(tags.values()), synchronous=True)
        self.envelope.offset = offset
        self.outbox.save()
        return True

    def _send_files(self) -> None:
        for name, path in list(self.envelope.files.items()):
            source = self.outbox.folder / path
            if source.is_file() and not name.startswith("checkpoints/"):
                artifacts.store_artifact(self.client, self.run, source, name)
            elif source.is_file() and not self._superseded:
                self._send_checkpoint(source, name)
            del self.envelope.files[name]
            self.outbox.save()

    def _send_checkpoint(self, source: Path, name: str) -> None:
        """Replace the stored checkpoint, unless a process elsewhere has taken the run its way."""
        if last := Identity.in_file(source.with_name(LAST)):
            run = self.client.get_run(self.run.info.run_id)
            if not last.has_reached(artifacts.stored_position(self.client, run)):
                name = f"checkpoints/attempt-{self.envelope.attempt}/{source.name}"
                if not self._has_diverged:
                    log.warning("another process is training this run; saving this one as %s", name)
                self._has_diverged = True
            elif store.artifact_folder(self.client, run) is None:
                self.client.set_tag(run.info.run_id, record.POSITION_TAG, json.dumps(last.position))
        artifacts.store_artifact(self.client, self.run, source, name)


def deliver_abandoned(outbox: Outbox, client: MlflowClient) -> None:
    """Send and remove an outbox whose process has gone."""
    envelope = outbox.envelope
    run = store.get_run(client, envelope.run_id) if envelope.run_id and envelope.opened else None
    if run is None or run.info.lifecycle_stage == "active":
        if envelope.end is None:  # stands unless the journal holds a proper end
            envelope.end = ("KILLED", int((outbox.folder / "journal").stat().st_mtime * 1000))
        Delivery(outbox, client).send()
    outbox.discard()


def deliver_for(client: MlflowClient) -> None:
    """Deliver what ended runs owe this one store. What it does not take goes on waiting."""
    for outbox in Outbox.abandoned(outboxes_folder()):
        if outbox.envelope.store == address(client.tracking_uri):
            with suppress(Exception):
                deliver_abandoned(outbox, client)


def deliver_pending(uri: str | None = None) -> int:
    """Deliver what runs started in this folder still owe their stores; return how many did.

    With `uri`, deliver to that store alone: the runs meant for it, the runs that it holds (its
    address has changed), and the runs that never reached any store.
    """
    given = tracking_uri(uri)
    delivered = set()
    for outbox in Outbox.abandoned(outboxes_folder()):
        envelope = outbox.envelope
        meant = envelope.store == address(given)
        target = given if uri or meant else envelope.store
        try:
            if uri and not meant and envelope.run_id and not _holds(target, envelope.run_id):
                continue
            deliver_abandoned(outbox, store.open_client(target))
        except Exception as error:  # one store that is down must not hold up the others
            log.warning(
                "Run '%s' is still waiting for %s: %s",
                *(envelope.name, address(target), store.brief(error)),
            )
        else:
            delivered.add(envelope.key)
    return len(delivered)


def _holds(uri: str, run_id: str) -> bool:
    database = sqlite_file(uri)
    if database is not None and not database.exists():
        return False
    return store.get_run(store.open_client(uri), run_id) is not None


def count_pending() -> int:
    """How many ended runs of this folder have something left to deliver."""
    return len({outbox.envelope.key for outbox in Outbox.abandoned(outboxes_folder())})
