"""Compare the runs on one env on several objectives, and find their Pareto front."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_rl.errors import InputError, suggestion
from lightning_rl.experiment.comparison.grouping import Tasks, parse_list, task_settings
from lightning_rl.experiment.comparison.runs import Curve

_REWARD = "env.reward"
Directions = dict[str, int]  # each metric, with 1 if more of it is better and -1 if less is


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
    """The groups on one env, with those on the Pareto front first."""

    task: str
    objectives: list[str]
    lower_is_better: list[bool]
    points: list[Point]


def undominated(values: np.ndarray) -> np.ndarray:
    """Return which rows of `values`, `[point, objective]`, no other dominates. More is better."""
    ours, theirs = values[:, None], values[None]
    beats: Any = (theirs >= ours).all(-1) & (theirs > ours).any(-1)
    return ~beats.any(1)


def find_fronts(
    tasks: Tasks, maximize: Sequence[str], minimize: Sequence[str]
) -> tuple[list[Front], list[str]]:
    """Return a front for each env with several objectives, and warnings."""
    envs: dict[object, list[tuple[str, list[Curve]]]] = defaultdict(list)
    for members in tasks.values():
        for label, runs in members.items():
            settings = task_settings(runs[0].params, "eval/").items()
            envs[frozenset(x for x in settings if x[0] != _REWARD)].append((label, runs))
    found, warnings = [], []
    for number, groups in enumerate(envs.values(), 1):
        runs = [run for _, members in groups for run in members]
        rewards = {run.params.get(_REWARD, "[]") for run in runs}
        if len(rewards) > 1:
            groups = [(f"{_reward_text(x[0])}: {label}", x) for label, x in groups]
        directions = dict.fromkeys(maximize, 1) | dict.fromkeys(minimize, -1)
        _check_logged(directions, runs)
        multi_objective = [run for run in runs if len(_terms(run)) > 1]
        directions = directions or (
            _shared_terms(multi_objective) if len(rewards) > 1 else _returns(runs)
        )
        name = runs[0].params["env.id"]
        complete = [
            x
            for x in groups
            if all(directions.keys() <= _final_metrics(run).keys() for run in x[1])
        ]
        if len(directions) > 1 and complete:
            task = f"{name}: Pareto front" + (f" {number}" if len(envs) > 1 else "")
            found.append(_front(task, complete, directions))
            lacking = sorted({x[0] for x in groups} - {x[0] for x in complete})
            if lacking:
                warnings.append(f"Not in '{task}', for lack of a metric: {'; '.join(lacking)}.")
        elif len(rewards) > 1 and multi_objective:
            warnings.append(f"On {name}, the rewards share no two terms, so there is no front.")
    return found, warnings


def _front(task: str, groups: list[tuple[str, list[Curve]]], directions: Directions) -> Front:
    values = [
        np.array([[_final_metrics(run)[x] for x in directions] for run in runs])
        for _, runs in groups
    ]
    means = np.array([own.mean(0) for own in values])
    is_on_front = undominated(means * list(directions.values()))
    points = []
    for i, (label, runs) in enumerate(groups):
        each = zip(runs, values[i].tolist(), strict=True)
        rows = [{"run_id": run.run_id, "values": own} for run, own in each]
        points.append(Point(label, len(runs), means[i].tolist(), bool(is_on_front[i]), rows))
    points.sort(key=lambda point: not point.is_on_front)
    return Front(task, list(directions), [sign < 0 for sign in directions.values()], points)


def _objectives(run: Curve) -> list[dict[str, float]]:
    """The weight of each term in each objective; empty if the run used the env's own reward."""
    given = parse_list(run.params.get(_REWARD, "[]"))
    return [{term: 1.0} if isinstance(term, str) else term for term in given]


def _reward_text(run: Curve) -> str:
    sums = [
        " + ".join(term if weight == 1 else f"{weight:g} {term}" for term, weight in own.items())
        for own in _objectives(run)
    ]
    return " > ".join(sums) or "the env's own reward"


def _final_metrics(run: Curve) -> dict[str, float]:
    """The run's last metrics. The returns of an env's own reward vector also count as terms."""
    if _objectives(run):
        return run.last
    own = {name.replace("return", "reward"): run.last[name] for name in _returns([run])}
    return own | run.last


def _returns(runs: Sequence[Curve]) -> Directions:
    """The returns of the objectives that all of the runs logged."""
    names = (f"eval/return_{index}" for index in itertools.count())
    logged = itertools.takewhile(lambda name: all(name in run.last for run in runs), names)
    return dict.fromkeys(logged, 1)


def _terms(run: Curve) -> list[tuple[str, float]]:
    """Each term's metric, with its weight in an objective."""
    own = [{name.replace("eval/return", "reward"): 1.0} for name in _returns([run])]
    return [(f"eval/{x}", weight) for each in _objectives(run) or own for x, weight in each.items()]


def _shared_terms(runs: Sequence[Curve]) -> Directions:
    """The terms of the runs' rewards that all of them logged; a cost has only negative weights."""
    weights = defaultdict(list)
    for name, weight in (term for run in runs for term in _terms(run)):
        weights[name].append(weight)
    return {
        name: -1 if max(weights[name]) < 0 else 1
        for name in sorted(weights)
        if all(name in _final_metrics(run) for run in runs)
    }


def _check_logged(directions: Directions, runs: Sequence[Curve]) -> None:
    for run in runs:
        for name in directions.keys() - _final_metrics(run).keys():
            hint = suggestion(name, run.last)
            raise InputError(f"run {run.name} ({run.run_id}) has no finite '{name}'{hint}")
