"""From a run's parameters to what it really did, and to the task that a metric was earned on."""

import json
import re
from collections.abc import Iterable, Mapping

from lightning_rl.migrations import LATER_KEYS, OBSERVATIONS, REWARDS
from lightning_rl.tracking import record

_DEFAULTS = record.flatten(LATER_KEYS)
_IS_VECTOR = "tracking.is_vector_env"  # in a section that tells no groups apart
# Settings that change what a return means.
_TASK = (
    "env.id",
    "env.kwargs",
    "env.wrappers",
    "env.reward",
    "env.schedule",
    "env.max_episode_steps",
    "env.observation_noise",
    "eval.max_episode_steps",
    "eval.observation_noise",
)


def effective_params(params: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    """With what `auto` came to, and in the same words whichever release recorded the run."""
    now = record.current_params(params, tags)
    for key in (OBSERVATIONS, REWARDS):
        if now.get(key) == "auto":
            decided = tags.get(f"decided.{key}", "auto")
            # `auto` gives an on-policy run's rewards a baseline, which `true` does not.
            has_baseline = key == REWARDS and decided == "true" and "algorithm.gae_lambda" in now
            now[key] = "auto" if has_baseline else decided
    if "algorithm.buffer_size" in now:
        now.setdefault(REWARDS, "false")
    if "decided.env.is_vector" in tags:
        now[_IS_VECTOR] = "true"
    return (_DEFAULTS if "total_steps" in now else {}) | now


def task_of(params: Mapping[str, str], metric: str) -> dict[str, str]:
    """The settings of the env in which `metric` was measured."""
    task = {key: value for key, value in params.items() if under(key, _TASK)}
    if not metric.startswith("eval/"):
        return task
    own = {k.removeprefix("eval."): x for k, x in params.items() if k.startswith("eval.env.")}
    if own.get("env.id", task.get("env.id")) != task.get("env.id"):
        task = {key: x for key, x in task.items() if not under(key, ("env.kwargs", "env.schedule"))}
    for settings in (task, own):  # evaluation stands at a schedule's end
        for key in [key for key in settings if key.startswith("env.schedule.")]:
            if points := _parsed(settings.pop(key)):
                settings[key.replace("schedule", "kwargs", 1)] = json.dumps(points[-1][1])
    task |= {key: value for key, value in own.items() if under(key, _TASK)}
    # A schedule that ends at 20.0 ends at the task whose argument is 20.
    return {key: re.sub(r"^(-?\d+)\.0$", r"\1", value) for key, value in task.items()}


def episodes_of(params: Mapping[str, str]) -> tuple[str, ...] | None:
    """What is equal for two runs of one task only if they were evaluated on the same episodes."""
    if "eval.episodes" not in params:
        return None
    seed = params.get("eval.seed", "null")
    # A vector env takes one seed for all its members, so its episodes depend on their number.
    width = params.get("eval.num_envs", "") if _IS_VECTOR in params else ""
    return params.get("seed", "") if seed == "null" else seed, params["eval.episodes"], width


def _parsed(text: str) -> list[list[float]] | None:
    try:
        return json.loads(text)
    except ValueError:  # a value that the store cut short
        return None


def under(key: str, sections: Iterable[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)
