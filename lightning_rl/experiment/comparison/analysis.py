"""Compute the statistics and warnings of a comparison from the runs' curves."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from lightning_rl.errors import InputError
from lightning_rl.experiment.comparison import statistics
from lightning_rl.experiment.comparison.grouping import (
    Tasks,
    differing_keys,
    drop_repeats,
    evaluation_episodes,
    group_runs,
)
from lightning_rl.experiment.comparison.names import renamed
from lightning_rl.experiment.comparison.pareto import Front, find_fronts
from lightning_rl.experiment.comparison.runs import Curve, LeftOut
from lightning_rl.experiment.comparison.statistics import Estimate, estimate

ALL_TASKS = "all tasks (normalised)"
ENOUGH_SEEDS = 5
_MANY_GROUPS = 5
_MAX_GROUPS_PAIRED = 8  # beyond this, only the best group is set against the others


@dataclass(frozen=True, kw_only=True)
class Question:
    """What to compare runs on. The fields are the options of the `compare` command.

    Args:
        metric: The logged metric to compare.
        score: Which of a run's values is its score: the last, the best, or their mean.
        lower_is_better: Whether the metric is a loss or a cost.
        threshold: Also estimate the steps and seconds that runs took to reach this value.
        group_by: Dotted config keys to group by. By default, all that differ between runs.
        maximize: Metrics to maximise on the Pareto front. By default, the front is over the
            objectives that the runs were trained on.
        minimize: Metrics to minimise on the Pareto front.
        names: Your own names for groups, tasks and the metric. A group is given by its label, or by
            settings of its runs, as in `{"algorithm.variant=noisy": "NoisyNet"}`.
        smooth: The width, in environment steps, of a moving average over each run's curve in the
            figures. Scores are never smoothed.
    """

    metric: str = "eval/return_mean"
    score: Literal["last", "best", "mean"] = "last"
    lower_is_better: bool = False
    threshold: float | None = None
    group_by: Sequence[str] = ()
    maximize: Sequence[str] = ()
    minimize: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict, hash=False)
    smooth: float = 0

    def __post_init__(self) -> None:
        if self.score not in ("last", "best", "mean"):
            raise InputError(f"the score must be last, best or mean, not '{self.score}'")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"the threshold must be a finite number, not {self.threshold}")
        if not 0 <= self.smooth < math.inf:
            raise InputError(f"the smoothing must be zero or more steps, not {self.smooth}")
        for label, name in self.names.items():
            if not name.strip() or name == ALL_TASKS:
                raise InputError(f"'{label}' cannot be named '{name}'")
        named = [*self.maximize, *self.minimize]
        if len(named) == 1 or len(set(named)) < len(named):
            raise InputError("a Pareto front needs two or more different metrics")

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    def score_of(self, run: Curve) -> float:
        return float(run.values[self.scored_points(run)].mean())

    def scored_points(self, run: Curve) -> slice:
        """The points whose mean is the score. The best is among those least over a cost limit."""
        if self.score == "best":
            best = np.lexsort((-self.sign * run.values, run.excess.clip(min=0)))[0]
            return slice(best, best + 1)
        return slice(-1 if self.score == "last" else 0, None)


@dataclass(frozen=True)
class Group:
    """The runs that share their settings on one task (or on all), and their statistics."""

    task: str
    label: str
    n: int
    mean: Estimate
    median: Estimate
    iqm: Estimate
    reached: int | None = None  # how many runs crossed the threshold
    steps_to_threshold: Estimate | None = None
    seconds_to_threshold: Estimate | None = None
    params: dict[str, str] = field(default_factory=dict)  # where it differs from other groups
    runs: list[dict[str, Any]] = field(default_factory=list)
    over_cost_limit: float = 0.0  # by how much its runs' mean cost is, summed over tasks


@dataclass(frozen=True)
class Pair:
    """The probability that a run of `group` beats a run of `other`."""

    task: str
    group: str
    other: str
    probability: Estimate
    p_value: float | None


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        experiments: The names of the experiments that were read.
        question: What the runs were compared on.
        groups: The statistics of each group, best first within each task.
        pairs: The probability that one group beats another.
        left_out: The runs that are in no statistic, each with the reason.
        warnings: Reasons to distrust the scores, such as too few seeds.
        curves: The runs' curves, by task and then by group label.
        fronts: A Pareto front for each env with several objectives.
    """

    experiments: list[str]
    question: Question
    groups: list[Group]
    pairs: list[Pair]
    left_out: list[LeftOut]
    warnings: list[str]
    curves: Tasks = field(repr=False)
    fronts: list[Front] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `compare --json` prints."""
        return {
            "experiments": self.experiments,
            **asdict(self.question),
            "confidence": statistics.CONFIDENCE,
            "groups": [asdict(group) for group in self.groups],
            "pairs": [asdict(pair) for pair in self.pairs],
            "fronts": [asdict(front) for front in self.fronts],
            "left_out": [asdict(run) for run in self.left_out],
            "warnings": self.warnings,
        }


def analyse(
    experiments: list[str], question: Question, runs: Sequence[Curve], left_out: list[LeftOut]
) -> Comparison:
    """Group the runs, and compute each task's statistics and those over all tasks."""
    runs, repeats = drop_repeats(runs)
    tasks = group_runs(runs, question.group_by, question.metric)
    tasks = renamed(tasks, question.names, question.metric)
    groups, pairs = [], []
    warnings = _bias_warnings(question, tasks) + _sample_warnings(tasks)
    warnings += _smoothing_warnings(question, runs)
    for task, members in tasks.items():
        keys = differing_keys([run for group in members.values() for run in group])
        scores = {label: [_scores(question, group)] for label, group in members.items()}
        details = {label: _group_details(question, group, keys) for label, group in members.items()}
        ranked = _ranked(question, task, scores, details)
        groups += ranked
        pairs += _pairs(question, ranked, scores)
        warnings += _cost_warnings(ranked)
    if len(tasks) > 1:
        scores = _normalised(question, tasks)
        details = {
            label: {"over_cost_limit": sum(x.over_cost_limit for x in groups if x.label == label)}
            for label in scores
        }
        ranked = _ranked(question, ALL_TASKS, scores, details)
        groups += ranked
        pairs += _pairs(question, ranked, scores)
        partial = {group.label for group in groups} - set(scores)
        if partial:
            warnings.append(
                f"Not run on every task, so not in '{ALL_TASKS}': {_join_names(partial)}."
            )
    pareto, pareto_warnings = find_fronts(tasks, question.maximize, question.minimize)
    left_out, warnings = left_out + repeats, warnings + pareto_warnings
    return Comparison(experiments, question, groups, pairs, left_out, warnings, tasks, pareto)


def _scores(question: Question, runs: Sequence[Curve]) -> np.ndarray:
    return np.array([question.score_of(run) for run in runs])


def _normalised(question: Question, tasks: Tasks) -> dict[str, list[np.ndarray]]:
    """Scores of the groups that ran every task: 0 and 1 are the extremes logged on the task."""
    labels = sorted(set.intersection(*(set(members) for members in tasks.values())))
    scores: dict[str, list[np.ndarray]] = {label: [] for label in labels}
    for members in tasks.values():
        values = np.concatenate([run.values for group in members.values() for run in group])
        for label in labels:
            raw = _scores(question, members[label])
            scores[label].append((raw - values.min()) / (np.ptp(values) or 1))
    return scores


def _ranked(
    question: Question,
    task: str,
    scores: dict[str, list[np.ndarray]],
    details: dict[str, dict[str, Any]],
) -> list[Group]:
    def sort_key(label: str) -> tuple[float, ...]:
        ranking = (statistics.interquartile_mean, statistics.mean)
        by_score = (-question.sign * float(rank(*scores[label])) for rank in ranking)
        return details[label]["over_cost_limit"], *by_score

    return [
        Group(
            task=task,
            label=label,
            n=sum(map(len, scores[label])),
            mean=estimate(statistics.mean, *scores[label]),
            median=estimate(statistics.median, *scores[label]),
            iqm=estimate(statistics.interquartile_mean, *scores[label]),
            **details[label],
        )
        for label in sorted(scores, key=sort_key)
    ]


def _group_details(
    question: Question, runs: Sequence[Curve], keys: Sequence[str]
) -> dict[str, Any]:
    shared = set(keys).intersection(runs[0].params).difference(differing_keys(runs))
    excess = np.mean([run.excess[question.scored_points(run)].mean() for run in runs])
    details: dict[str, Any] = {
        "over_cost_limit": max(float(excess), 0.0),
        "params": {key: runs[0].params[key] for key in sorted(shared)},
        "runs": [
            {
                "run_id": run.run_id,
                "name": run.name,
                "seed": run.params.get("seed"),
                "score": question.score_of(run),
            }
            for run in sorted(runs, key=lambda run: run.params.get("seed", "").zfill(20))
        ],
    }
    if question.threshold is not None:
        # A run that never reaches it counts as infinite. Leaving it out would bias the median.
        costs = np.full((2, len(runs)), np.inf)
        for index, run in enumerate(runs):
            crossed = question.sign * run.values >= question.sign * question.threshold
            crossed &= run.excess <= 0
            if crossed.any():
                costs[:, index] = run.steps[crossed][0], run.seconds[crossed][0]
        details["reached"] = int(np.isfinite(costs[0]).sum())
        details["steps_to_threshold"] = estimate(statistics.median, costs[0])
        details["seconds_to_threshold"] = estimate(statistics.median, costs[1])
    return details


def _pairs(
    question: Question, ranked: list[Group], scores: dict[str, list[np.ndarray]]
) -> list[Pair]:
    pairs = []
    for group, other in itertools.combinations(ranked, 2):
        if len(ranked) > _MAX_GROUPS_PAIRED and group is not ranked[0]:
            break
        by_task = zip(scores[group.label], scores[other.label], strict=True)
        samples = [question.sign * sample for both in by_task for sample in both]
        probability = estimate(statistics.improvement, *samples)
        p_value = statistics.p_value(*samples) if len(samples) == 2 else None
        pairs.append(Pair(group.task, group.label, other.label, probability, p_value))
    return pairs


def _cost_warnings(ranked: list[Group]) -> list[str]:
    return [
        f"On {x.task}, the mean cost of {x.label} is over its limit by {x.over_cost_limit:.3g}, so "
        "it is ranked after the groups that keep to theirs, whatever its score."
        for x in ranked
        if x.over_cost_limit
    ]


def _bias_warnings(question: Question, tasks: Tasks) -> list[str]:
    """Why a score may be higher, or a difference larger, than fresh episodes would show."""
    warnings = []
    for task, members in tasks.items():
        runs = [run for group in members.values() for run in group]
        episodes = {evaluation_episodes(run.params) for run in runs} - {None}
        if question.metric.startswith("eval/") and len(episodes) > 1:
            warnings.append(
                f"On {task}, runs were not scored on the same episodes, so some drew easier ones; "
                "give them all one eval.seed and one eval.episodes, and on a vector env one "
                "eval.num_envs."
            )
        points = max(len(run.values) for run in runs)
        if question.score == "best" and points > 1:
            warnings.append(
                f"On {task}, each score is the best of up to {points} noisy points, so it is "
                "biased; use --score last, or `evaluate` each best checkpoint on fresh episodes."
            )
        if len(members) >= _MANY_GROUPS:
            warnings.append(
                f"On {task}, the first group is the best of {len(members)}, so its score is "
                "biased; train it again on new seeds for a figure to report."
            )
    return warnings


def _smoothing_warnings(question: Question, runs: Sequence[Curve]) -> list[str]:
    least = min(np.diff(run.steps).min(initial=math.inf) for run in runs)
    if not 0 < question.smooth < least < math.inf:
        return []
    return [
        f"Smoothing over {question.smooth:,g} environment steps does little, since the points "
        f"are at least {least:,.0f} steps apart."
    ]


def _sample_warnings(tasks: Tasks) -> list[str]:
    few, mixed, warnings = set(), set(), []
    for task, members in tasks.items():
        for label, runs in members.items():
            if len({run.params.get("seed", run.run_id) for run in runs}) < ENOUGH_SEEDS:
                few.add(label)
            mixed.update(differing_keys(runs))
        ends = [run.steps[-1] for runs in members.values() for run in runs]
        if max(ends) > 1.25 * min(ends):
            warnings.append(
                f"On {task}, curves end between steps {min(ends):,.0f} and {max(ends):,.0f}, "
                "so their scores come from unequal amounts of training."
            )
    if few:
        warnings.append(
            f"Too few seeds to conclude (fewer than {ENOUGH_SEEDS}): {_join_names(few)}."
        )
    if mixed:
        warnings.append(f"Runs in one group differ in more than their seed: {_join_names(mixed)}.")
    return warnings


def _join_names(names: set[str], most: int = 6) -> str:
    rest = f"; and {len(names) - most} more" if len(names) > most else ""
    return "; ".join(sorted(names)[:most]) + rest
