"""Saying why a run did not learn, from one table of rules that serves every algorithm.

A rule reads metrics, so it applies to any algorithm that logs them. It stays silent when in doubt:
a finding on a healthy run would teach users to ignore them all.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.envs.goals.layout import has_goals
from lightning_rl.schema.settings import Rules, Setting, walk
from lightning_rl.training.evidence import Evidence

_FEWEST_STEPS = 2_000  # below which a run is taken for a smoke test
_FEWEST_POINTS, _FEWEST_NOISY_STEPS = 8, 5_000  # to tell a trend from noise


@dataclass(frozen=True)
class Finding:
    """One thing that went wrong in a run.

    Attributes:
        rule: The name of the rule that found it, such as `flat_return`.
        evidence: What was measured, as a sentence.
        setting: The first config key to change.
        advice: What to try, as a sentence.
    """

    rule: str
    evidence: str
    setting: str
    advice: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.evidence} {self.advice}"


def diagnose(algorithm: Algorithm) -> list[Finding]:
    """Look for the usual reasons why a run did not learn. `fit` does this when it ends.

    Args:
        algorithm: One that a `Trainer` has fitted, or that `load_from_checkpoint` gave.

    Returns:
        The findings, causes before symptoms. It is empty for a healthy run, and for one that is too
        short to judge.
    """
    run = Evidence(algorithm)
    learning_starts = getattr(algorithm.settings, "learning_starts", 0)
    if run.steps < _FEWEST_STEPS or algorithm.env_steps < 2 * learning_starts or run.is_solved:
        return []
    findings: list[Finding] = []
    for rule in RULES:
        is_explained = any(x.rule in rule.explained_by for x in findings)
        evidence = None if is_explained else rule.evidence(run)
        if evidence and rule.is_symptom and findings:
            findings.append(replace(findings[0], rule=rule.name, evidence=evidence))
        elif evidence:
            changes = list(_changes(run, rule.remedies).items())[:2]
            advice = f"Try {', or '.join(text for _, text in changes)}."
            findings.append(Finding(rule.name, evidence, changes[0][0], advice))
    return findings


# The tests. Each returns its evidence, or None.


def _no_reward(run: Evidence) -> str | None:
    if not (run.reward_range and run.is_whole):
        return None
    if not any(run.reward_range):
        return f"Every reward in {run.steps:,} steps was zero, so there was nothing to learn from."
    if run.reward_range[1] <= 0 < (run.target or 0):
        return (
            f"No reward in {run.steps:,} steps was positive, though the env counts as solved at a "
            f"return of {run.target:g}."
        )
    return None


def _diverging_values(run: Evidence) -> str | None:
    objectives = math.prod(run.algorithm.interface.reward_shape)
    for metric in (
        "value/q_mean",
        "value/probe",
        *(f"value/q_mean_{i}" for i in range(objectives)),
    ):
        values = run.series(metric)
        bound = run.largest_value if len(values) else None
        if bound and min(abs(values.values[-1]), np.abs(values.ending).mean()) > 5 * bound:
            return (
                f"{metric} has grown to {values.values[-1]:.3g}, though rewards of the size seen "
                f"allow at most about {bound:.3g}."
            )
    return None


def _unstable_updates(run: Evidence) -> str | None:
    kl = run.series("policy/approx_kl")
    if not len(kl) or kl.opening.mean() < 1 or not run.is_whole or (run.progress or 0) > 0.5:
        return None
    return (
        f"policy/approx_kl averaged {kl.opening.mean():.3g} at the start of the run, where 0.02 is "
        "usual, so the first updates threw the policy far off."
    )


def _entropy_collapse(run: Evidence) -> str | None:
    entropy = run.series("policy/entropy")
    if not len(entropy) or entropy.ending.mean() > run.collapsed_entropy or not _is_stuck(run):
        return None
    return (
        f"policy/entropy ended at {entropy.ending.mean():.3f} nats with the return stuck at "
        f"{run.final_return:.4g}, so the policy has stopped exploring."
    )


def _weak_critic(run: Evidence) -> str | None:
    explained = run.series("value/explained_variance").between(0.5, 1)
    # If all episodes are alike there is nothing to explain, and the critic is not the cause.
    if len(explained) < 4 or np.median(explained) > 0.1 or run.returns.is_constant:
        return None
    if not _is_stuck(run):
        return None
    return (
        f"value/explained_variance was about {np.median(explained):.2f} over the second half of "
        f"the run, with the return stuck at {run.final_return:.4g}."
    )


def _constant_return(run: Evidence) -> str | None:
    returns = run.returns
    if not (run.return_should_rise and returns.is_constant):
        return None
    value = returns.values[0]
    if (value > 0 and not run.began_at_random) or not np.allclose(run.scores.values, value):
        return None
    return (
        f"The return was {value:.4g} from the first episode to the last of {run.steps:,} steps, so "
        "nothing told good actions from bad."
    )


def _flat_return(run: Evidence) -> str | None:
    is_flat = _has_trend(run) and _shows_no_gain(run)
    if not (is_flat or (_has_extreme_lr(run) and _has_gained_little(run, spreads=0.5))):
        return None
    return (
        f"train/return was {run.returns.opening.mean():.4g} at the start and "
        f"{run.returns.ending.mean():.4g} over the last quarter of {run.steps:,} steps, so it has "
        "not clearly risen."
    )


def _collapsed_return(run: Evidence) -> str | None:
    if not _has_trend(run):
        return None
    returns = run.returns
    start, width = returns.opening.mean(), max(len(returns) // 10, 2)
    peak = np.convolve(returns.values, np.full(width, 1 / width), "valid").max()
    if peak - start < 5 * returns.noise or run.final_return > start + 0.15 * (peak - start):
        return None
    return (
        f"train/return rose from {start:.4g} to {peak:.4g}, and fell back to "
        f"{returns.ending.mean():.4g}."
    )


def _still_rising(run: Evidence) -> str | None:
    """A steady climb gains 29% of its total between the last two quarters."""
    returns, scores = run.returns, run.scores
    if not (len(returns) or len(scores)) or _scores_have_levelled(run):
        return None
    if len(returns) >= _FEWEST_POINTS:
        before, after = returns.between(0.5, 0.75), returns.between(0.75, 1)
        if not (len(before) and len(after) and returns.is_above(after, before, errors=2)):
            return None
        if not returns.is_above(after, returns.opening, errors=4):
            return None
        metric, start, new = "train/return", returns.opening.mean(), after.mean()
        # Recovering from a dip is not a climb.
        old = max(x.mean() for x in (returns.between(0.25, 0.5), before) if len(x))
    else:  # few episodes have ended, or the run is offline
        earlier = scores.between(0.5, 0.8)
        if not len(earlier):
            return None
        metric, start, old, new = "eval/return_mean", _start(run), earlier.max(), scores.values[-1]
        error = run.episode_spread * math.sqrt(2 / max(run.algorithm.eval_config.episodes, 1))
        has_stalled = len(returns) > 1 and np.diff(returns.values)[-1] < 0.05 * (new - start)
        if new - old <= 3 * error or has_stalled:
            return None
    if new - old < 0.2 * (new - start):
        return None
    return (
        f"{metric} began at {start:.4g}, and was still climbing, from {old:.4g} "
        f"to {new:.4g}, at the end of {run.steps:,} steps."
    )


def _has_trend(run: Evidence) -> bool:
    """Whether the training return varies, and has enough points to show whether it rose."""
    is_long = len(run.returns) >= _FEWEST_POINTS and run.steps >= _FEWEST_NOISY_STEPS
    return is_long and run.return_should_rise and not run.returns.is_constant


def _shows_no_gain(run: Evidence) -> bool:
    """Whether every way of seeing a rise in the return fails."""
    returns, opening, ending = run.returns, run.returns.opening, run.returns.ending
    earlier = returns.values[: 3 * len(returns) // 4]
    return not (
        (returns.values[0] > 0 and not run.began_at_random)  # it may have been right from the start
        or returns.is_above(ending, opening, errors=2)
        or returns.is_above(ending, returns.values[:1], errors=3)
        or (len(ending) >= 5 and ending.min() > np.median(opening))
        # A late breakthrough inflates the noise that the tests above allow for.
        or returns.values[-1] > earlier.max() + 5 * earlier.std()
        # The greedy actions of untrained weights can score well by luck.
        or (_scores_show_learning(run) and not _has_extreme_lr(run))
    )


def _has_extreme_lr(run: Evidence) -> bool:
    """Whether it is a hundred times off the default. Then less evidence is enough."""
    lr, usual = getattr(run.algorithm.settings, "lr", None), run.default_lr
    return bool(lr and usual and not usual / 100 < lr < usual * 100)


def _has_gained_little(run: Evidence, spreads: float) -> bool:
    """Whether the gain is under this many standard deviations of one episode's return."""
    if not (run.return_should_rise and len(run.scores)) or run.returns.is_constant:
        return False
    return run.final_return <= run.returns.opening.mean() + spreads * run.episode_spread


def _is_stuck(run: Evidence) -> bool:
    """A policy may rightly be deterministic, and a solved task leaves a critic nothing to explain.

    So those two are findings only in a run that is known to be doing badly.
    """
    if _constant_return(run) or _flat_return(run) or _collapsed_return(run):
        return True
    if not _has_trend(run):
        return False
    entropy = run.series("policy/entropy")
    is_undecided = len(entropy) and entropy.ending.mean() > entropy.opening.mean() - 0.2
    if is_undecided and _has_gained_little(run, spreads=1.5):
        return not _still_rising(run)
    is_far = run.progress is not None and run.progress < 0.5
    _, middle, last = np.array_split(run.returns.values, 3)
    return is_far and not run.returns.is_above(last, middle, errors=2)


def _start(run: Evidence) -> float:
    return float(min([*run.returns.values[:1], *run.scores.values[:1]]))


def _scores_show_learning(run: Evidence) -> bool:
    """Exploration can hide in the training return what evaluation shows."""
    if not len(run.scores):
        return False
    gain = run.scores.values[-1] - run.returns.opening.mean()
    is_large = run.progress is None or run.progress > 0.15
    return is_large and gain > 1.5 * max(run.episode_spread, run.returns.noise)


def _scores_have_levelled(run: Evidence) -> bool:
    """Evaluation overrules the training return, which lags, and rises as exploration fades."""
    values = run.scores.values
    if len(values) < 2:
        return False
    margin = 0.1 * (values[-1] - _start(run))
    was_as_good = (run.scores.between(0, 0.8) >= values[-1] - margin).any()
    is_level = len(values) > 2 and np.ptp(values[-3:]) <= margin / 2
    return bool(was_as_good or is_level or (values[-1] == values[-2] and not run.episode_spread))


# The remedies.


class Remedy(NamedTuple):
    """A config key, and a function of its setting that gives a value to try, or None.

    `along_with` is a further override that the value needs.
    """

    key: str
    value: Callable[[Setting, Evidence], object]
    along_with: str = ""


def _fixed(key: str, value: object) -> Remedy:
    return Remedy(key, lambda x, run: value)


def _times(value: object, factor: float) -> float | None:
    return float(f"{value * factor:.2g}") if isinstance(value, float) else None


def _default_if_far(key: str) -> Remedy:
    """For a value that is ten times too large or too small. A default of None follows `lr`."""

    def value(setting: Setting, run: Evidence) -> object:
        usual: Any = setting.default or run.default_lr
        is_known = all(isinstance(x, int | float) for x in (usual, setting.value))
        return usual if is_known and not usual / 10 < setting.value < usual * 10 else None

    return Remedy(key, value)


def _bonus(setting: Setting, run: Evidence) -> str | None:
    return None if setting.value or run.algorithm.interface.team else "rnd"


def _has_costs(run: Evidence) -> bool:
    return min(run.reward_range, default=0) < 0


_USUAL_LR = _default_if_far("algorithm.lr")
_LOWER_LR = Remedy("algorithm.lr", lambda x, run: _times(x.value or run.default_lr, 1 / 3))
_MORE_STEPS = Remedy("total_steps", lambda x, run: max(x.value, 2 * run.algorithm.env_steps))
_EXPLORE = (
    Remedy("algorithm.her", lambda x, run: has_goals(run.algorithm.interface.observation_space)),
    # Costs drown a bonus of the default weight.
    Remedy(
        "algorithm.bonus",
        lambda x, run: _has_costs(run) and _bonus(x, run),
        "algorithm.bonus.weight=0.1",
    ),
    Remedy("algorithm.bonus", _bonus),
    Remedy("algorithm.bonus.weight", lambda x, run: _times(x.value, 10)),
    _MORE_STEPS,
)
_STEADY_THE_TARGETS = (
    _USUAL_LR,
    Remedy("algorithm.gamma", lambda x, run: x.value == 1 and 0.99),
    _default_if_far("algorithm.target_every_steps"),
    _default_if_far("algorithm.tau"),
    Remedy("algorithm.variant", lambda x, run: x.value == "plain" and "double"),
    _LOWER_LR,
)
_SMALLER_UPDATES = (_USUAL_LR, _LOWER_LR, _fixed("algorithm.max_kl", 0.03))
_KEEP_ENTROPY = (
    _USUAL_LR,
    _default_if_far("algorithm.initial_sigma"),
    Remedy("algorithm.sigma", lambda x, run: isinstance(x.value, float) and "learned"),
    _fixed("algorithm.learn_temperature", True),
    Remedy("algorithm.entropy_weight", lambda x, run: max(3 * x.value, 0.01)),
    _LOWER_LR,
)
_HELP_THE_CRITIC = (
    _default_if_far("algorithm.value_weight"),
    _default_if_far("algorithm.critic_lr"),
    _USUAL_LR,
    Remedy("algorithm.normalize_rewards", lambda x, run: x.value in (False, "auto")),
    _fixed("algorithm.normalize_values", True),
)
_SETTLE = (_USUAL_LR, _fixed("algorithm.lr_schedule", "linear"), _LOWER_LR)
_GO_ON = (_USUAL_LR, _MORE_STEPS, _LOWER_LR)


def _changes(run: Evidence, remedies: Sequence[Remedy]) -> dict[str, str]:
    """An override for each remedy whose key this run reads, and that would change it."""
    settings = {x.key: x for x in _settings(run.algorithm)}
    changes: dict[str, str] = {}
    for key, choose, along_with in remedies:
        is_read = key in settings and not settings[key].why_unused(run.algorithm)
        value = choose(settings[key], run) if is_read else None
        if value and value != settings[key].value:
            text = f"{value:g}" if isinstance(value, float) else str(value).lower()
            changes.setdefault(key, f"{key}={text} {along_with}".rstrip())
    if changes:
        return changes
    if run.algorithm.steps.finished:
        return {"total_steps": f"total_steps={2 * run.algorithm.total_steps}"}
    return {"total_steps": "resuming the run, which stopped before total_steps"}


def _settings(algorithm: Algorithm) -> Iterator[Setting]:
    yield Setting("total_steps", algorithm.total_steps, None, Rules())
    yield from walk(algorithm.settings, "algorithm", algorithm)


class Rule(NamedTuple):
    """One row of the table.

    Attributes:
        name: The name of its finding.
        evidence: Its test.
        remedies: What to try. The first two that apply to the run are given.
        explained_by: The earlier findings beside which this one would add nothing.
        is_symptom: Whether it repeats the advice of an earlier finding, if there is one.
    """

    name: str
    evidence: Callable[[Evidence], str | None]
    remedies: Sequence[Remedy]
    explained_by: Sequence[str] = ()
    is_symptom: bool = False


RULES = (
    Rule("no_reward", _no_reward, _EXPLORE),
    Rule("diverging_values", _diverging_values, _STEADY_THE_TARGETS),
    Rule("unstable_updates", _unstable_updates, _SMALLER_UPDATES),
    Rule("entropy_collapse", _entropy_collapse, _KEEP_ENTROPY, ["no_reward"]),
    Rule(
        "weak_critic",
        _weak_critic,
        _HELP_THE_CRITIC,
        ["no_reward", "unstable_updates", "entropy_collapse"],
    ),
    Rule("collapsed_return", _collapsed_return, _SETTLE, ["no_reward"], is_symptom=True),
    Rule("flat_return", _constant_return, _EXPLORE, ["no_reward"], is_symptom=True),
    Rule("flat_return", _flat_return, _GO_ON, ["no_reward", "collapsed_return"], is_symptom=True),
    Rule("still_rising", _still_rising, [_MORE_STEPS], ["no_reward", "flat_return"]),
)
