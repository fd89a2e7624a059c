"""Send an outbox to its store. Every step can be repeated, so a failure loses nothing."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from lightning_rl.errors import InputError
from lightning_rl.schema.flat import CHANGED_PREFIX, flatten, params_and_tags, safe_key
from lightning_rl.tracking import record, store
from lightning_rl.tracking.config import DEFAULT_EXPERIMENT
from lightning_rl.tracking.lineage import LAST, RunIdentity
from lightning_rl.tracking.lock import FOLDER_LOCK, is_locked
from lightning_rl.tracking.lookup import stored_position
from lightning_rl.tracking.outbox import Envelope, Outbox, outboxes_folder
from lightning_rl.tracking.uri import address, sqlite_file, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 350  # as many as fit in a tag
# A resume that changes only these keys logs the same values again for the steps that it repeats.
_KEYS_THAT_KEEP_THE_CURVE = ("total_steps", "tracking.", "checkpoint.")


class Delivery:
    """Opens the MLflow run of one outbox, and sends it what the outbox holds."""

    @store.retrying(store.DELIVERY_RETRIES)
    def __init__(self, outbox: Outbox, client: MlflowClient) -> None:
        self.outbox = outbox
        self.envelope = outbox.envelope
        self.client = client
        self.run = _open_run(outbox, client)
        latest = max(record.attempts(self.run.data.tags), default=0)
        # A later attempt, made from another folder, owns the status and the checkpoints.
        self._superseded = self.envelope.opened and latest > self.envelope.attempt
        self._has_diverged = False
        if not self.envelope.opened:
            self._log_config()
        logged = self.run.data.to_proto().metrics if self.envelope.repeats else []
        self._last_logged_step = {metric.key: metric.step for metric in logged}

    def _log_config(self) -> None:
        """Log the parameters of a new run, or what has changed in a resumed one."""
        envelope, data, run_id = self.envelope, self.run.data, self.run.info.run_id
        params = flatten(envelope.config)
        attempts = sorted({*record.attempts(data.tags), envelope.attempt})[-_MAX_ATTEMPTS:]
        tags = envelope.tags | record.fork_tags(envelope.parent)
        tags |= {record.KEY_TAG: envelope.key, record.ATTEMPTS_TAG: ",".join(map(str, attempts))}
        config_name = "config.yaml"
        if envelope.resumed and data.params:
            before = record.current_params(data.params, data.tags)
            # The user's code may have logged other parameters, which stay as they are.
            ours = [key for key in before if key.partition(".")[0] in envelope.config]
            after = dict.fromkeys(ours, "null") | params
            changed = {key: value for key, value in after.items() if before.get(key) != value}
            tags |= {CHANGED_PREFIX + key: value for key, value in changed.items()}
            envelope.repeats = all(key.startswith(_KEYS_THAT_KEEP_THE_CURVE) for key in changed)
            params, config_name = {}, f"config.resume-{len(attempts) - 1}.yaml"
        else:  # `mlflow run` has logged its entry point's parameters, which may share our names
            params, changed = params_and_tags(params, data.params, data.tags)
            tags |= changed
        if self.run.info.status != "RUNNING":
            self.client.update_run(run_id, status="RUNNING")
        config = self.outbox.folder / config_name
        config.write_text(yaml.safe_dump(envelope.config, sort_keys=False), encoding="utf-8")
        envelope.files[config_name] = config.name
        self._log_params(params, tags)
        envelope.opened = True
        self.outbox.save()

    def _log_params(self, params: dict[str, str], tags: dict[str, str]) -> None:
        from mlflow.entities import Param, RunTag

        self.client.log_batch(
            self.run.info.run_id,
            params=[Param(*item) for item in params.items()],
            tags=[RunTag(*item) for item in tags.items()],
            synchronous=True,
        )

    @store.retrying(store.DELIVERY_RETRIES)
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
        """Send the next batch of the journal. Return whether there was one."""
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
                        key = safe_key(key)
                        if key not in self._last_logged_step or step > self._last_logged_step[key]:
                            metrics.append(Metric(key, value, time, step))
                case ["tags", new]:
                    tags |= {key: RunTag(key, value) for key, value in new.items()}
                case ["params", values]:
                    data = self.client.get_run(self.run.info.run_id).data
                    self._log_params(*params_and_tags(values, data.params, data.tags))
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
                store.log_artifact(self.client, self.run, source, name)
            elif source.is_file() and not self._superseded:
                self._send_checkpoint(source, name)
            del self.envelope.files[name]
            self.outbox.save()

    def _send_checkpoint(self, source: Path, name: str) -> None:
        """Replace the stored checkpoint, unless another process has stored a diverging one."""
        last = RunIdentity.in_file(source.with_name(LAST))
        if last is not None:
            run = self.client.get_run(self.run.info.run_id)
            if not last.has_reached(stored_position(self.client, run)):
                name = f"checkpoints/attempt-{self.envelope.attempt}/{source.name}"
                if not self._has_diverged:
                    log.warning("another process is training this run; saving this one as %s", name)
                self._has_diverged = True
            elif store.artifact_folder(self.client, run) is None:
                self.client.set_tag(run.info.run_id, record.POSITION_TAG, json.dumps(last.position))
        store.log_artifact(self.client, self.run, source, name)


def _open_run(outbox: Outbox, client: MlflowClient) -> Run:
    """Reopen, fork or create the run for `outbox`, and put its id in the envelope."""
    envelope = outbox.envelope
    run = _existing_run(envelope, client)
    if run is not None and not envelope.opened and _has_later_checkpoint(run, envelope, client):
        envelope.run_id = run.info.run_id
        envelope.identity = envelope.identity.fork()
        outbox.save()
        run = _existing_run(envelope, client)
    run = run or _new_run(envelope, client)
    if run.info.run_id != envelope.run_id:
        if envelope.run_id:
            log.warning(
                "Run %s is not in %s; recording to run %s instead",
                *(envelope.run_id, envelope.store, run.info.run_id),
            )
        envelope.run_id, envelope.opened = run.info.run_id, False
    return run


def _existing_run(envelope: Envelope, client: MlflowClient) -> Run | None:
    # The run may exist under an id that never reached us.
    query = f"tags.`{record.KEY_TAG}` = '{envelope.key}'"
    return store.active_run(client, envelope.run_id) or next(
        store.search_runs(client, _experiment(envelope, client), query), None
    )


def _has_later_checkpoint(run: Run, envelope: Envelope, client: MlflowClient) -> bool:
    """Whether the store has a checkpoint of `run` that this attempt's did not come from."""
    folder = store.artifact_folder(client, run)
    if folder and is_locked(folder / "checkpoints" / FOLDER_LOCK):
        raise InputError(f"run {run.info.run_id} is still going on, in {folder}; stop it first")
    if not envelope.history:
        return False
    return not envelope.identity.has_reached(stored_position(client, run))


def _new_run(envelope: Envelope, client: MlflowClient) -> Run:
    experiment, tags = _experiment(envelope, client), {record.KEY_TAG: envelope.key}
    preassigned = store.active_run(client, envelope.offered_run_id)
    enclosing = store.active_run(client, envelope.enclosing_run_id)
    if enclosing:
        tags[record.NESTING_TAG] = enclosing.info.run_id
    elif preassigned and preassigned.info.experiment_id == experiment:
        # A second `fit` of one process goes under the first. A sweep has nested its runs itself.
        if record.is_claimed(preassigned.data.tags):
            tags[record.NESTING_TAG] = preassigned.info.run_id
        elif record.NESTING_TAG not in envelope.tags:
            client.set_tag(preassigned.info.run_id, record.KEY_TAG, envelope.key)
            if envelope.config.get("tracking", {}).get("run_name"):
                client.update_run(preassigned.info.run_id, name=envelope.name)
            return preassigned
    elif envelope.offered_run_id and not preassigned:
        log.warning("MLFLOW_RUN_ID names no run in %s; starting a new one", envelope.store)
    return store.create_run(client, experiment, envelope.name, tags, envelope.attempt)


def _experiment(envelope: Envelope, client: MlflowClient) -> str:
    """Choose by the config, the active run or `MLFLOW_RUN_ID`, other variables, or a parent."""
    if envelope.config.get("tracking", {}).get("experiment"):
        return store.experiment_id(client, envelope.experiment)
    preassigned = store.active_run(client, envelope.enclosing_run_id or envelope.offered_run_id)
    if preassigned is not None:
        return preassigned.info.experiment_id
    if envelope.experiment_id:
        store.experiment_name_by_id(client, envelope.experiment_id)  # raises if there is none
        return envelope.experiment_id
    if envelope.experiment == DEFAULT_EXPERIMENT and envelope.parent:
        parent = store.active_run(client, envelope.parent.get("run_id"))
        if parent is not None:
            return parent.info.experiment_id
    return store.experiment_id(client, envelope.experiment)


@store.retrying(store.DELIVERY_RETRIES)
def deliver_abandoned(outbox: Outbox, client: MlflowClient) -> None:
    """Send and remove an outbox whose process has ended."""
    envelope = outbox.envelope
    run = store.get_run(client, envelope.run_id) if envelope.run_id and envelope.opened else None
    if run is None or run.info.lifecycle_stage == "active":
        if envelope.end is None:  # an end event in the journal replaces this
            envelope.end = ("KILLED", int((outbox.folder / "journal").stat().st_mtime * 1000))
        Delivery(outbox, client).send()
    outbox.discard()


def deliver_for(client: MlflowClient) -> None:
    """Send the abandoned outboxes that are meant for this store. Those that fail are kept."""
    for outbox in Outbox.abandoned(outboxes_folder()):
        if outbox.envelope.store == address(client.tracking_uri):
            with suppress(Exception):
                deliver_abandoned(outbox, client)


def deliver_pending(uri: str | None = None) -> int:
    """Send what the ended runs of the current folder have not yet delivered.

    Args:
        uri: Deliver to this store alone: the runs meant for it, the runs that it holds (if its
            address has changed), and the runs that never reached any store. With None, each run
            goes to its own store.

    Returns:
        The number of runs that were delivered.
    """
    given = tracking_uri(uri)
    delivered = set()
    for outbox in Outbox.abandoned(outboxes_folder()):
        envelope = outbox.envelope
        is_same_store = envelope.store == address(given)
        target = given if uri or is_same_store else envelope.store
        try:
            if (
                uri
                and not is_same_store
                and envelope.run_id
                and not _store_has_run(target, envelope.run_id)
            ):
                continue
            deliver_abandoned(outbox, store.open_client(target))
        except Exception as error:  # one store that is down must not hold up the others
            log.warning(
                "Run '%s' is still waiting for %s: %s",
                *(envelope.name, address(target), store.describe_error(error)),
            )
        else:
            delivered.add(envelope.key)
    return len(delivered)


@store.retrying(store.DELIVERY_RETRIES)
def _store_has_run(uri: str, run_id: str) -> bool:
    database = sqlite_file(uri)
    if database is not None and not database.exists():
        return False
    return store.get_run(store.open_client(uri), run_id) is not None


def count_pending() -> int:
    """Count the ended runs of the current folder that have something left to deliver."""
    return len({outbox.envelope.key for outbox in Outbox.abandoned(outboxes_folder())})
