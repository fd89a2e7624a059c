"""Runs on one env set against each other on several objectives, and their Pareto front."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_rl.errors import InputError, suggestion
from lightning_rl.experiment.comparison.grouping import Tasks
from lightning_rl.experiment.comparison.runs import Curve
from lightning_rl.experiment.comparison.settings import task_of

_REWARD = "env.reward"
Axes = dict[str, int]  # each metric, with 1 if more of it is better and -1 if less is


@dataclass(frozen=True)
class Point:
    """A group's mean on each objective, and each of its runs' own values."""

    label: str
    n: int
    values: list[float]
    is_on_front: bool  # no other group is as good on every objective, and better on one
    runs: list[dict[str, Any]]


@dataclass(frozen=True)
class Front:
    task: str
    objectives: list[str]
    lower_is_better: list[bool]
    points: list[Point]


def undominated(values: np.ndarray) -> np.ndarray:
    """Which rows of `[point, objective]` no other row beats, where more is better."""
    ours, theirs = values[:, None], values[None]
    beats: Any = (theirs >= ours).all(-1) & (theirs > ours).any(-1)
    return ~beats.any(1)


def fronts(
    tasks: Tasks, maximize: Sequence[str], minimize: Sequence[str]
) -> tuple[list[Front], list[str]]:
    """One for each env with several objectives, whatever its runs' `env.reward`; and warnings."""
    envs: dict[object, list[tuple[str, list[Curve]]]] = defaultdict(list)
    for members in tasks.values():
        for label, runs in members.items():
            settings = task_of(runs[0].params, "eval/").items()
            envs[frozenset(x for x in settings if x[0] != _REWARD)].append((label, runs))
    found, warnings = [], []
    for number, groups in enumerate(envs.values(), 1):
        runs = [run for _, members in groups for run in members]
        rewards = {run.params.get(_REWARD, "[]") for run in runs}
        if len(rewards) > 1:
            groups = [(f"{_reward_text(x[0])}: {label}", x) for label, x in groups]
        axes = dict.fromkeys(maximize, 1) | dict.fromkeys(minimize, -1)
        _check_logged(axes, runs)
        several = [run for run in runs if len(_terms(run)) > 1]
        axes = axes or (_shared_terms(several) if len(rewards) > 1 else _returns(runs))
        name = runs[0].params.get("env.id", "unknown env")
        whole = [x for x in groups if all(axes.keys() <= _last(run).keys() for run in x[1])]
        if len(axes) > 1 and whole:
            task = f"{name}: Pareto front" + (f" {number}" if len(envs) > 1 else "")
            found.append(_front(task, whole, axes))
            if lacking := sorted({x[0] for x in groups} - {x[0] for x in whole}):
                warnings.append(f"Not in '{task}', for lack of a metric: {'; '.join(lacking)}.")
        elif len(rewards) > 1 and several:
            warnings.append(f"On {name}, the rewards share no two terms, so there is no front.")
    return found, warnings


def _front(task: str, groups: list[tuple[str, list[Curve]]], axes: Axes) -> Front:
    values = [np.array([[_last(run)[x] for x in axes] for run in runs]) for _, runs in groups]
    means = np.array([own.mean(0) for own in values])
    is_on_front = undominated(means * list(axes.values()))
    points = []
    for i, (label, runs) in enumerate(groups):
        each = zip(runs, values[i].tolist(), strict=True)
        rows = [{"run_id": run.run_id, "values": own} for run, own in each]
        points.append(Point(label, len(runs), means[i].tolist(), bool(is_on_front[i]), rows))
    points.sort(key=lambda point: not point.is_on_front)
    return Front(task, list(axes), [sign < 0 for sign in axes.values()], points)


def _objectives(run: Curve) -> list[dict[str, float]]:
    """The weight of each term in each objective; none if the env's own reward was paid."""
    try:
        given = json.loads(run.params.get(_REWARD, "[]"))
    except ValueError:  # a value that the store cut short
        return []
    return [{x: 1.0} if isinstance(x, str) else x for x in given]


def _reward_text(run: Curve) -> str:
    sums = [
        " + ".join(term if weight == 1 else f"{weight:g} {term}" for term, weight in own.items())
        for own in _objectives(run)
    ]
    return " > ".join(sums) or "the env's own reward"


def _last(run: Curve) -> dict[str, float]:
    """Its last metrics. If it was paid the env's own vector, those returns are also its terms."""
    if _objectives(run):
        return run.last
    own = {name.replace("return", "reward"): run.last[name] for name in _returns([run])}
    return own | run.last


def _returns(runs: Sequence[Curve]) -> Axes:
    axes: Axes = {}
    while all((name := f"eval/return_{len(axes)}") in run.last for run in runs):
        axes[name] = 1
    return axes


def _terms(run: Curve) -> list[tuple[str, float]]:
    """Each term's metric, with its weight in an objective."""
    own = [{name.replace("eval/return", "reward"): 1.0} for name in _returns([run])]
    return [(f"eval/{x}", weight) for each in _objectives(run) or own for x, weight in each.items()]


def _shared_terms(runs: Sequence[Curve]) -> Axes:
    """The terms of the runs' rewards that all of them logged; a cost has only negative weights."""
    weights = defaultdict(list)
    for name, weight in (term for run in runs for term in _terms(run)):
        weights[name].append(weight)
    return {
        name: -1 if max(weights[name]) < 0 else 1
        for name in sorted(weights)
        if all(name in _last(run) for run in runs)
    }


def _check_logged(axes: Axes, runs: Sequence[Curve]) -> None:
    for run in runs:
        for name in axes.keys() - _last(run).keys():
            hint = suggestion(name, run.last)
            raise InputError(f"run {run.name} ({run.run_id}) has no finite '{name}'{hint}")
