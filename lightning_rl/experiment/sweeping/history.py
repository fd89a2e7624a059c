"""A sweep's record in MLflow: its parent run, and the runs that each point already has."""

from __future__ import annotations

import itertools
import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_rl.errors import RunError
from lightning_rl.experiment.sweeping.points import Outcome, Point
from lightning_rl.migrations import config_in_sweep, find_point_runs
from lightning_rl.schema.flat import flatten, redacted
from lightning_rl.tracking import find_checkpoint, record, store
from lightning_rl.tracking.delivery import deliver_for
from lightning_rl.tracking.lookup import NoCheckpointError
from lightning_rl.tracking.outbox import has_outbox

if TYPE_CHECKING:
    from mlflow.entities import Run

log = logging.getLogger(__name__)

POINT_TAG = "lightning_rl.point"
_SWEEP_TAG = "lightning_rl.sweep"


class SweepHistory:
    """The experiment's runs as they stood when the sweep began, or at a `refresh`."""

    def __init__(self, uri: str, experiment: str, key: str, description: Mapping[str, str]) -> None:
        self._uri = uri
        self._runs: dict[str, list[Run]] = defaultdict(list)
        with store.reading(uri) as client:
            self._client = client
            deliver_for(client)
            self._experiment = store.experiment_id(client, experiment)
            parent = None
            for run in store.search_runs(client, self._experiment):
                self._runs[run.data.tags.get(POINT_TAG, "")].append(run)
                if run.data.tags.get(_SWEEP_TAG) == key:
                    parent = run
            tags = {_SWEEP_TAG: key, record.KIND_TAG: "sweep"}
            name = f"sweep of {description['configs']}"[:250]
            parent = parent or self._new_parent(tags, name)
            self.parent_id: str = parent.info.run_id
            client.update_run(self.parent_id, status="RUNNING")
            for tag, value in flatten(redacted(description), "sweep.").items():
                client.set_tag(self.parent_id, tag, value)

    def _new_parent(self, tags: dict[str, str], name: str) -> Run:
        """Use the run in `MLFLOW_RUN_ID` as the parent if it is unclaimed, or else create one."""
        run, client = store.preassigned_run(self._client), self._client
        enclosing = store.enclosing_run(client)
        if enclosing:
            run, tags = None, tags | {record.NESTING_TAG: enclosing.info.run_id}
        is_taken = run and record.is_claimed(run.data.tags)
        if run is None or is_taken or run.info.experiment_id != self._experiment:
            return store.create_run(client, self._experiment, name, tags)
        for tag, value in tags.items():
            client.set_tag(run.info.run_id, tag, value)
        return run

    def to_train(self, point: Point) -> Point:
        """Return the point with the defaults of the release that began this sweep."""
        runs = itertools.chain.from_iterable(self._runs.values())
        own = [run for run in runs if run.data.tags.get(record.NESTING_TAG) == self.parent_id]
        return replace(point, stored=config_in_sweep(point.stored, point.earlier_defaults, own))

    def _runs_of(self, point: Point) -> list[Run]:
        return find_point_runs(self._runs, point.all_keys, point.stored)

    @store.retrying(store.DELIVERY_RETRIES)
    def refresh(self, point: Point) -> None:
        """Read the point's runs again. If the store is unreachable, keep those read before."""
        with suppress(Exception):
            deliver_for(self._client)
            query = f"tags.`{POINT_TAG}` = '{point.key}'"
            self._runs[point.key] = list(store.search_runs(self._client, self._experiment, query))

    def tags(self, point: Point) -> dict[str, str]:
        """Return the tags that put a run in this sweep."""
        return {record.NESTING_TAG: self.parent_id, POINT_TAG: point.key}

    def outcome(self, point: Point, *, accept_pruned: bool) -> Outcome | None:
        """Return the point's outcome, if an earlier sweep finished it."""
        for run in self._runs_of(point):
            pruned = record.PRUNED_TAG in run.data.tags
            if accept_pruned if pruned else run.info.status == "FINISHED":
                return Outcome(
                    status="pruned" if pruned else "finished",
                    run_id=run.info.run_id,
                    eval_return_mean=run.data.metrics.get("eval/return_mean"),
                    eval_cost_excess=run.data.metrics.get("eval/cost_excess"),
                    skipped=True,
                )
        return None

    @store.retrying(store.DELIVERY_RETRIES)
    def checkpoint(self, point: Point) -> Path | None:
        """Find a checkpoint to resume the point from. Delete runs killed before they saved."""
        for run in self._runs_of(point):
            if record.PRUNED_TAG in run.data.tags:
                continue
            if has_outbox(run.data.tags.get(record.KEY_TAG, "")):
                raise RunError(f"run {run.info.run_id} is still running, or awaits `sync`")
            try:
                return find_checkpoint(run.info.run_id, self._uri, "last")
            except NoCheckpointError:
                if run.info.status == "KILLED":
                    with suppress(Exception):  # an empty run that stays does no harm
                        self._client.delete_run(run.info.run_id)
        return None

    @store.retrying(store.DELIVERY_RETRIES)
    def close(self, status: str) -> None:
        """Deliver what is pending, and set the parent run's final status."""
        try:
            deliver_for(self._client)
            self._client.set_terminated(self.parent_id, status)
        except Exception as error:  # the runs themselves are safe on disk
            log.warning(
                "MLflow did not take the end of the sweep (%s); run the same command again",
                store.describe_error(error),
            )
