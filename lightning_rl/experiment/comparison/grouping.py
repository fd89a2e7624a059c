"""Sort runs into tasks (which env) and groups (which settings), from their parameters."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lightning_rl.errors import InputError, suggestion
from lightning_rl.experiment.comparison.runs import Curve, LeftOut
from lightning_rl.experiment.comparison.settings import task_of, under

# Settings that cannot change what is learned.
_IGNORED = (
    "tracking",
    "checkpoint",
    "threads",
    "trainer.enable_progress_bar",
    "trainer.logger",
    "env.info_keys",
    "eval.seed",
)
_UNSET = "unset"
_LABEL_KEYS = 3

Tasks = dict[str, dict[str, list[Curve]]]  # task label -> group label -> runs


def drop_repeats(runs: Sequence[Curve]) -> tuple[list[Curve], list[LeftOut]]:
    """Keep the first of runs with equal settings and seed: they are one sample, not several."""
    kept: dict[object, Curve] = {}
    repeats = []
    for run in runs:
        settings = frozenset(item for item in run.params.items() if not under(item[0], _IGNORED))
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
    by_id = {run.run_id: run for run in runs}
    tasks_alone = [replace(run, params=task_of(run.params, metric)) for run in runs]
    for members in _split(tasks_alone, ["env.id"]).values():
        env = members[0].params.get("env.id", "unknown env")
        keys = [key for key in differing(members) if not {key, f"eval.{key}"} & set(group_by)]
        for variant in _split(members, keys).values():
            label = f"{env} ({_label(variant[0], keys)})" if keys else env
            tasks[label] = [by_id[run.run_id] for run in variant]
    keys = list(group_by) or _naming_keys(list(tasks.values()))
    return {
        task: {_label(group[0], keys): group for group in _split(members, keys).values()}
        for task, members in tasks.items()
    }


def differing(runs: Sequence[Curve]) -> list[str]:
    """The parameters, seeds aside, on which the runs do not all agree."""
    keys = {key for run in runs for key in run.params} - {"seed"}
    return sorted(
        key
        for key in keys
        if not under(key, _IGNORED) and len({run.params.get(key) for run in runs}) > 1
    )


def _naming_keys(tasks: list[list[Curve]]) -> list[str]:
    """Keys that tell apart, within every task, all runs whose settings differ.

    Two algorithms differ in dozens of keys, and presets are tuned task by task, so the fewest
    keys give both readable labels and labels that mean the same on every task.
    """
    candidates = sorted({key for runs in tasks for key in differing(runs)})
    if not candidates:
        return ["algorithm.name"] if "algorithm.name" in tasks[0][0].params else []
    if len(tasks) == 1 and len(candidates) <= _LABEL_KEYS:
        return candidates

    def groups(keys: list[str]) -> int:
        return sum(len(_split(runs, keys)) for runs in tasks)

    def merit(key: str) -> tuple[int, ...]:
        values = [run.params.get(key) for runs in tasks for run in runs]
        return groups([*chosen, key]), -values.count(None), -len(set(values)), -len(key)

    chosen = [key for key in candidates if key == "algorithm.name"]
    while groups(chosen) < groups(candidates):
        chosen.append(max(candidates, key=merit))
    return chosen


def _split(runs: Iterable[Curve], keys: Sequence[str]) -> dict[tuple[str, ...], list[Curve]]:
    parts = defaultdict(list)
    for run in runs:
        parts[tuple(run.params.get(key, _UNSET) for key in keys)].append(run)
    return dict(sorted(parts.items()))


def _label(run: Curve, keys: Sequence[str]) -> str:
    pairs = [f"{key}={run.params[key]}" for key in keys if key in run.params]
    return ", ".join(pairs or [f"{key}={_UNSET}" for key in keys]) or "all runs"
