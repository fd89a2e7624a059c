"""Sort runs into tasks (which env) and groups (which settings), from their parameters."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lightning_rl.errors import InputError, suggestion
from lightning_rl.experiment.comparison.runs import ENV_FUNCTION, IS_VECTOR_ENV, Curve, LeftOut
from lightning_rl.schema.flat import flatten

# Settings that cannot change what is learned.
_IGNORED_KEYS = (
    "tracking",
    "checkpoint",
    "threads",
    "trainer.enable_progress_bar",
    "trainer.logger",
    "trainer.profiler",
    "trainer.timeout_seconds",
    "env.info_keys",
    "eval.seed",
)
# Settings that change what a return means.
_TASK_KEYS = (
    "env.id",
    ENV_FUNCTION,
    "env.kwargs",
    "env.wrappers",
    "env.reward",
    "env.schedule",
    "env.max_episode_steps",
    "env.observation_noise",
    "eval.max_episode_steps",
    "eval.observation_noise",
    "eval.opponent",
)
_ALGORITHM_KEYS = ("algorithm.name", "algorithm.class_path")
_SHARED_SECTIONS = ("network", "env", "eval", "dataset", "trainer")  # by all algorithms
_BONUS = "algorithm.bonus"
_BONUS_NAMES = (f"{_BONUS}.name", f"{_BONUS}.class_path")
_UNSET = "unset"
_MAX_LABEL_KEYS = 3

Tasks = dict[str, dict[str, list[Curve]]]  # task label -> group label -> runs


def drop_repeats(runs: Sequence[Curve]) -> tuple[list[Curve], list[LeftOut]]:
    """Keep the first of runs with equal settings and seed: they are one sample, not several."""
    kept: dict[object, Curve] = {}
    repeats = []
    for run in runs:
        settings = frozenset(
            item for item in run.params.items() if not _is_under(item[0], _IGNORED_KEYS)
        )
        first = kept.setdefault(settings if "seed" in run.params else run.run_id, run)
        if first is not run:
            reason = f"same settings and seed as the newer run {first.run_id}"
            repeats.append(LeftOut(run.run_id, run.name, reason))
    return list(kept.values()), repeats


def group_runs(runs: Sequence[Curve], group_by: Sequence[str] = (), metric: str = "") -> Tasks:
    """Split runs by task, then by `group_by` or else by whatever differs within a task."""
    known = {key for run in runs for key in run.params}
    for key in group_by:
        if key not in known:
            raise InputError(f"no run has the parameter '{key}'{suggestion(key, known)}")
    tasks = {}
    by_id = {run.run_id: _with_bonus_name(run) for run in runs}
    tasks_alone = [replace(run, params=task_settings(run.params, metric)) for run in runs]
    for members in _split(tasks_alone, ["env.id"]).values():
        env = members[0].params["env.id"]
        keys = [key for key in differing_keys(members) if not {key, f"eval.{key}"} & set(group_by)]
        for variant in _split(members, keys).values():
            label = f"{env} ({_label(variant[0], keys)})" if keys else env
            tasks[label] = [by_id[run.run_id] for run in variant]
    keys = list(group_by) or _label_keys(list(tasks.values()))
    return {
        task: {_label(group[0], keys): group for group in _split(members, keys).values()}
        for task, members in tasks.items()
    }


def differing_keys(runs: Sequence[Curve]) -> list[str]:
    """Return the parameters, other than the seed, on which the runs do not all agree."""
    keys = {key for run in runs for key in run.params} - {"seed"}
    return sorted(
        key
        for key in keys
        if not _is_under(key, _IGNORED_KEYS) and len({run.params.get(key) for run in runs}) > 1
    )


def _with_bonus_name(run: Curve) -> Curve:
    """Give `algorithm.bonus` the value that its shorthand would have."""
    names = [run.params[key] for key in _BONUS_NAMES if run.params.get(key, "null") != "null"]
    return replace(run, params={**run.params, _BONUS: names[0]}) if names else run


def _distinguishing_keys(runs: Sequence[Curve]) -> set[str]:
    """As `differing_keys`, but a bonus's settings count only among the runs that have one."""
    keys = {key for key in differing_keys(runs) if not key.startswith(f"{_BONUS}.")}
    with_bonus = [run for run in runs if run.params.get(_BONUS, "null") != "null"]
    return keys.union(differing_keys(with_bonus)).difference(_BONUS_NAMES)


def _label_keys(tasks: list[list[Curve]]) -> list[str]:
    """Choose the keys that set groups apart, but not those that follow from the others.

    The algorithm stands for its own defaults. Presets are tuned task by task, so a key that varies
    over a group's tasks is left out unless it is needed to tell two groups apart.
    """
    candidates = sorted({key for runs in tasks for key in _distinguishing_keys(runs)})
    if not candidates:
        return ["algorithm.name"] if "algorithm.name" in tasks[0][0].params else []
    if len(tasks) == 1 and len(candidates) <= _MAX_LABEL_KEYS:
        return candidates

    def groups(keys: list[str]) -> int:
        return sum(len(_split(runs, keys)) for runs in tasks)

    def usefulness(key: str) -> tuple[int, ...]:
        values = [run.params.get(key) for runs in tasks for run in runs]
        return groups([*chosen, key]), -values.count(None), -len(set(values)), -len(key)

    chosen = [key for key in candidates if key in _ALGORITHM_KEYS]
    while groups(chosen) < groups(candidates):
        chosen.append(max(candidates, key=usefulness))
    everyone = [run for runs in tasks for run in runs]
    return chosen + [
        key
        for key in candidates
        if key not in chosen
        and len(_split(everyone, [*chosen, key])) == len(_split(everyone, chosen))
        and not all(_follows_from_algorithm(key, runs) for runs in tasks)
    ]


def _follows_from_algorithm(key: str, runs: Sequence[Curve]) -> bool:
    """Whether the runs differ in `key` only because their algorithms do."""
    if len(_split(runs, [*_ALGORITHM_KEYS, key])) > len(_split(runs, _ALGORITHM_KEYS)):
        return False
    values = {run.params.get(key) for run in runs}
    if len(values) == 1:
        return True
    # The defaults of a user's class are unknown, as `compare` imports no code that a run names.
    is_private = not _is_under(key, _SHARED_SECTIONS) and len(values - {None}) == 1
    for run in runs:
        defaults = _default_params(run.params.get("algorithm.name", ""))
        if not (run.params.get(key) == defaults.get(key) if defaults else is_private):
            return False
    return True


@functools.cache
def _default_params(algorithm: str) -> dict[str, str]:
    """The parameters of a default run of a built-in algorithm, or none for any other."""
    from lightning_rl.config import read_config

    try:
        config = {"algorithm": {"name": algorithm}, "env": "none"}
        return flatten(read_config([config], ()).resolve().stored)
    except InputError:
        return {}


def _split(runs: Iterable[Curve], keys: Sequence[str]) -> dict[tuple[str, ...], list[Curve]]:
    parts = defaultdict(list)
    for run in runs:
        parts[tuple(run.params.get(key, _UNSET) for key in keys)].append(run)
    return dict(sorted(parts.items()))


def _label(run: Curve, keys: Sequence[str]) -> str:
    pairs = [f"{key}={run.params[key]}" for key in keys if key in run.params]
    return ", ".join(pairs or [f"{key}={_UNSET}" for key in keys]) or "all runs"


def task_settings(params: Mapping[str, str], metric: str) -> dict[str, str]:
    """Return the settings of the env in which `metric` was measured."""
    task = {key: value for key, value in params.items() if _is_under(key, _TASK_KEYS)}
    if not metric.startswith("eval/"):
        return task
    eval_env = {k.removeprefix("eval."): x for k, x in params.items() if k.startswith("eval.env.")}
    if eval_env.get("env.id", task.get("env.id")) != task.get("env.id"):
        task = {
            key: x for key, x in task.items() if not _is_under(key, ("env.kwargs", "env.schedule"))
        }
    for settings in (task, eval_env):  # evaluation uses a schedule's final values
        for key in [key for key in settings if key.startswith("env.schedule.")]:
            points = parse_list(settings.pop(key))
            if points:
                settings[key.replace("schedule", "kwargs", 1)] = json.dumps(points[-1][1])
    task |= {key: value for key, value in eval_env.items() if _is_under(key, _TASK_KEYS)}
    # A schedule that ends at 20.0 ends at the task whose argument is 20.
    return {key: re.sub(r"^(-?\d+)\.0$", r"\1", value) for key, value in task.items()}


def evaluation_episodes(params: Mapping[str, str]) -> tuple[str, ...] | None:
    """Return a value that is equal for runs that were evaluated on the same episodes."""
    if "eval.episodes" not in params:
        return None
    seed = params.get("eval.seed", "null")
    # A vector env takes one seed for all its members, so its episodes depend on their number.
    width = params.get("eval.num_envs", "") if IS_VECTOR_ENV in params else ""
    return params.get("seed", "") if seed == "null" else seed, params["eval.episodes"], width


def parse_list(text: str) -> list[Any]:
    """Parse a parameter that holds a JSON list. One that MLflow truncated is empty."""
    try:
        return json.loads(text)
    except ValueError:
        return []


def _is_under(key: str, sections: Iterable[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)
