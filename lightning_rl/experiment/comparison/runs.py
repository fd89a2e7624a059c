"""Read runs and their curves from MLflow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from lightning_rl.errors import InputError, suggestion
from lightning_rl.migrations import OBSERVATIONS, REWARDS, upgrade_run_params
from lightning_rl.tracking import record, store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

IS_VECTOR_ENV = "tracking.is_vector_env"  # in a section that grouping ignores
ENV_FUNCTION = "env.function"  # a hash that tells one lambda or closure from another
_REQUESTS_AT_ONCE = 4
_STORED_INFINITY = 1.79e308  # MLflow's databases keep infinity as the largest float


@dataclass(frozen=True)
class Curve:
    """One finished run: its settings, and one metric in order of step."""

    run_id: str
    name: str
    params: dict[str, str]
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray
    last: dict[str, float] = field(default_factory=dict)  # every metric that ended finite
    cost_excess: np.ndarray | None = None  # at each of `steps`, for a return under a cost limit

    @property
    def excess(self) -> np.ndarray:
        """The mean cost minus its limit at each of `steps`, or zeros if there is no limit."""
        return np.zeros(len(self.steps)) if self.cost_excess is None else self.cost_excess


@dataclass(frozen=True)
class LeftOut:
    """A run that is in no statistic, and why."""

    run_id: str
    name: str
    reason: str


def read_runs(
    client: MlflowClient, experiments: Sequence[str], metric: str, where: str
) -> tuple[list[Curve], list[LeftOut]]:
    """Return the curves of the usable runs, newest first, and the runs that are left out."""
    runs = [
        run
        for name in experiments
        for run in store.search_runs(client, _experiment_id(client, name), where)
        if record.KIND_TAG not in run.data.tags
    ]
    place = ", ".join(f"'{name}'" for name in experiments)
    if not runs:
        raise InputError(f"no run in {place}" + (f" matches {where}" if where else ""))
    logged = {key for run in runs for key in run.data.metrics}
    if logged and metric not in logged:
        hint = suggestion(metric, logged) or f"; they logged {', '.join(sorted(logged)[:20])}"
        raise InputError(f"no run in {place} logged '{metric}'{hint}")
    usable, left_out = [], []
    for run in sorted(runs, key=lambda run: -run.info.start_time):
        reason = _reason_to_leave_out(run, metric)
        if reason is None:
            usable.append(run)
        else:
            left_out.append(LeftOut(run.info.run_id, run.info.run_name, reason))
    if not usable:
        reasons = ", ".join(sorted({run.reason for run in left_out}))
        raise InputError(f"none of the {len(runs)} run(s) in {place} can be compared: {reasons}")
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(lambda run: _read_score(client, run, metric), usable)), left_out


def _experiment_id(client: MlflowClient, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage != "active":
        names = [experiment.name for experiment in client.search_experiments()]
        hint = suggestion(name, names) or f"; the store has {', '.join(names[:20])}"
        raise InputError(f"there is no experiment '{name}'{hint}")
    return experiment.experiment_id


def _reason_to_leave_out(run: Run, metric: str) -> str | None:
    if record.PRUNED_TAG in run.data.tags:
        return "pruned"
    if run.info.status != "FINISHED":
        return "failed" if run.info.status == "FAILED" else f"unfinished ({run.info.status})"
    if metric not in run.data.metrics:
        return f"did not log {metric}"
    if "env.id" not in run.data.params:
        return "its task is unknown (log the parameter env.id to it)"
    return None if abs(run.data.metrics[metric]) < _STORED_INFINITY else f"{metric} is not finite"


def _read_score(client: MlflowClient, run: Run, metric: str) -> Curve:
    """Read a run's curve, and beside that of a return how it stood to any cost limit."""
    curve, (phase, _, name) = read_curve(client, run, metric), metric.partition("/")
    if not name.startswith("return") or f"{phase}/cost_excess" not in curve.last:
        return curve
    excess = read_curve(client, run, f"{phase}/cost_excess")
    return replace(curve, cost_excess=np.interp(curve.steps, excess.steps, excess.values))


def read_curve(client: MlflowClient, run: Run, metric: str) -> Curve:
    """Read a run's curve. A fork's begins with its parent's, up to the step of the fork."""
    curve, tags = _read_without_parent(client, run, metric), run.data.tags
    forked_from = tags.get(record.FORKED_FROM_TAG)
    parent = store.get_run(client, forked_from) if forked_from else None
    if parent is None or not abs(parent.data.metrics.get(metric, np.inf)) < _STORED_INFINITY:
        return curve
    past = read_curve(client, parent, metric)
    shared = past.steps <= int(tags[record.FORKED_AT_TAG])
    return replace(
        curve,
        steps=np.append(past.steps[shared], curve.steps),
        seconds=np.append(
            past.seconds[shared], curve.seconds + past.seconds[shared].max(initial=0)
        ),
        values=np.append(past.values[shared], curve.values),
    )


def _read_without_parent(client: MlflowClient, run: Run, metric: str) -> Curve:
    points = np.array(store.metric_history(client, run.info.run_id, metric), float)
    points = points[np.abs(points[:, 2]) < _STORED_INFINITY]
    steps, times, values = points.T
    attempts = record.attempts(run.data.tags)
    elapsed = times - run.info.start_time
    for resumed in attempts[1:]:  # the time that a run spent stopped is not its wall time
        stopped = times[times < resumed].max(initial=max(t for t in attempts if t < resumed))
        elapsed[times >= resumed] -= resumed - stopped
    # Where a resume went back to an earlier step, the later points replace the earlier ones.
    order = np.lexsort((times, steps))
    attempt = np.searchsorted(attempts, times[order], side="right")
    keep = order[attempt == np.maximum.accumulate(attempt)]
    keep = keep[np.diff(steps[keep], append=np.inf) > 0]
    return Curve(
        run_id=run.info.run_id,
        name=run.info.run_name,
        params=_effective_params(run.data.params, run.data.tags),
        steps=steps[keep],
        seconds=np.maximum.accumulate(elapsed[keep].clip(min=0)) / 1000,
        values=values[keep],
        last={name: x for name, x in run.data.metrics.items() if abs(x) < _STORED_INFINITY},
    )


def _effective_params(params: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    """Return the run's current parameters, with `false` for an `auto` that came to that."""
    params = upgrade_run_params(record.current_params(params, tags))
    for key in (OBSERVATIONS, REWARDS):
        if params.get(key) == "auto" and tags.get(f"decided.{key}") == "false":
            params[key] = "false"
    if "decided.env.is_vector" in tags:
        params[IS_VECTOR_ENV] = "true"
    if f"decided.{ENV_FUNCTION}" in tags:
        params[ENV_FUNCTION] = tags[f"decided.{ENV_FUNCTION}"]
    return params
