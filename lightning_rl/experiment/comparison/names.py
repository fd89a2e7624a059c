"""The user's own names for groups, tasks and the metric."""

import re
from collections.abc import Mapping, Sequence

from lightning_rl.errors import InputError
from lightning_rl.experiment.comparison.grouping import Tasks
from lightning_rl.experiment.comparison.runs import Curve

_BEFORE_A_KEY = re.compile(r",\s*(?=[\w.]+=)")  # and not a comma within a list


def renamed(tasks: Tasks, names: Mapping[str, str], metric: str) -> Tasks:
    """Give tasks and groups their `names`.

    Args:
        tasks: The runs, by the labels of their task and group.
        names: New names. A key is a label, or `key=value` settings that a group's runs all have.
        metric: The metric, which `names` may also have.

    Raises:
        InputError: If a key matches nothing, or if two tasks, or two groups of one, would share a
            name. A name never pools runs.
    """
    unused = set(names) - {metric} - set(tasks)
    result: Tasks = {}
    for task, members in tasks.items():
        groups: dict[str, list[Curve]] = {}
        for label, runs in members.items():
            matches = [label] if label in names else [x for x in names if _has_settings(runs, x)]
            if len({names[x] for x in matches}) > 1:
                raise InputError(f"the group '{label}' is named twice: by {_quoted(matches)}")
            unused.difference_update(matches)
            name = names[matches[0]] if matches else label
            if name in groups:
                raise InputError(
                    f"two groups would be named '{name}'; name each by its whole label, one of "
                    f"{_quoted(list(members))}, or pool them with --group-by"
                )
            groups[name] = runs
        if names.get(task, task) in result:
            raise InputError(f"two tasks would be named '{names.get(task, task)}'")
        result[names.get(task, task)] = groups
    if unused:
        labels = list(dict.fromkeys(label for members in tasks.values() for label in members))
        raise InputError(
            f"there is nothing to name for {_quoted(sorted(unused))}; the groups are "
            f"{_quoted(labels)}, and the tasks {_quoted(list(tasks))}"
        )
    return result


def _has_settings(runs: Sequence[Curve], settings: str) -> bool:
    pairs = [text.partition("=") for text in _BEFORE_A_KEY.split(settings)]
    return all(
        key in run.params and _canonical(run.params[key]) == _canonical(value)
        for key, _, value in pairs
        for run in runs
    )


def _canonical(value: str) -> float | str:
    """So that `1e-3` matches `0.001`, and `[64,64]` matches `[64, 64]`."""
    try:
        return float(value)
    except ValueError:
        return value.replace(", ", ",")


def _quoted(texts: Sequence[str]) -> str:
    return ", ".join(f"'{text}'" for text in texts)
