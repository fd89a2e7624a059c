"""`evaluate`: scoring a saved agent on fresh episodes."""

import copy
import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch

from lightning_rl import trust
from lightning_rl.config import Config, read_config
from lightning_rl.config.merging import child, transform
from lightning_rl.core.evaluation import (
    Evaluator,
    check_arguments_outlast_schedule,
    make_evaluator,
    play_in_best_mode,
)
from lightning_rl.data.checkpoint import restore_policy
from lightning_rl.data.collector import Transition
from lightning_rl.data.episodes import evaluation_statistics
from lightning_rl.envs.adapters.building import close_idle_instance
from lightning_rl.envs.adapters.pettingzoo import is_pettingzoo
from lightning_rl.envs.borrowed import with_env
from lightning_rl.envs.interface import inspect_env, match_agent_spaces
from lightning_rl.envs.placement import Placement, placed
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError
from lightning_rl.experiment import plots, window
from lightning_rl.experiment.agent import Agent
from lightning_rl.experiment.saved import SavedRun, open_saved
from lightning_rl.experiment.video import record_video
from lightning_rl.files import check_output, user_path
from lightning_rl.nn.cost import CostMeter
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.spiking.actor import SpikingActor
from lightning_rl.schema.masking import MASK, is_masked
from lightning_rl.training.devices import playing_placement
from lightning_rl.training.threads import check_no_other_fit
from lightning_rl.training.trainer import quiet_lightning

if TYPE_CHECKING:
    from lightning_rl.experiment.fitting import FitResult

logger = logging.getLogger(__name__)

_DEFAULT_EPISODES = 20
_READ_WHEN_PLAYING = {"env", "eval", "seed", "tracking", "trainer"}
_CHOOSE_THE_DEVICE = {"accelerator", "devices"}
_NO_CONFIG = {"algorithm": "ppo", "env": "unknown"}  # only its defaults for `eval` are used


@dataclass(frozen=True)
class EvalResult:
    """The fields of `evaluate --json`.

    Attributes:
        episodes: How many were played.
        return_mean: Their mean return, in the env's own units.
        return_std: Its standard deviation over the episodes.
        length_mean: Their mean number of steps.
        metrics: Whatever else was measured: the extreme returns, the numbers that the env reported,
            and the cost of acting.
        noise_sweep: For each level of `noise`, that level and the statistics of its episodes.
    """

    episodes: int
    return_mean: float
    return_std: float
    length_mean: float
    metrics: dict[str, float]
    noise_sweep: list[dict[str, float]] = field(default_factory=list)


def evaluate(
    checkpoint: "str | Path | Agent | FitResult",
    overrides: Sequence[str] = (),
    *,
    env: Any = None,
    episodes: int | None = None,
    video: str | Path | None = None,
    render: bool = False,
    noise: Sequence[float] = (),
    plot: str | Path | None = None,
    raster: str | Path | None = None,
    allow_imports: trust.AllowImports = False,
) -> EvalResult:
    """Score an agent on fresh episodes, other than those by which training chose the best.

    Args:
        checkpoint: A loaded agent, a checkpoint, or an MLflow run id or `FitResult` for its best.
        overrides: `key=value` texts that change the stored `env`, `eval` or `seed`, or choose the
            device by `trainer.accelerator` and `trainer.devices`.
        env: An env, an id or a function to play instead, inside the config's wrappers and limit.
        episodes: How many to play. By default, `eval.episodes`.
        video: A GIF or MP4 file for the first episode.
        render: Whether to show the episodes in a window first. Closing it goes on to the score.
        noise: Levels of observation noise, at each of which the same episodes are played again.
        plot: An image file for the return against `noise`.
        raster: An image file for a spiking network's spikes in the first episode.
        allow_imports: The modules, files or folders that a checkpoint from elsewhere may import
            code from, or True for any.

    Returns:
        The statistics of the episodes.
    """
    check_episodes(episodes)
    video, plot, raster = (None if x is None else user_path(x) for x in (video, plot, raster))
    _check_figures(noise, plot, raster)
    if render:
        window.check_can_show(env)
    if not isinstance(overrides, Sequence):
        raise InputError("the second argument is a list of overrides; give an env as env=...")
    if isinstance(checkpoint, Agent) and checkpoint.config is None and env is None:
        raise InputError("this agent was not loaded from a checkpoint, so it needs an env")
    source = (
        checkpoint
        if isinstance(checkpoint, Agent)
        else open_saved(checkpoint_reference(checkpoint), overrides)
    )
    with playing(source, overrides, allow_imports, env) as (policy, config):
        return score(policy, config, episodes, video, noise, plot, raster, render)


def score(
    policy: Policy,
    config: Config,
    episodes: int | None,
    video: Path | None = None,
    noise: Sequence[float] = (),
    plot: Path | None = None,
    raster: Path | None = None,
    render: bool = False,
) -> EvalResult:
    """Do the work of `evaluate`, within `playing`."""
    count, seed = episodes or config.eval.episodes or _DEFAULT_EPISODES, fresh_seed(config)
    own_class = config.algorithm_class.custom_evaluator
    if own_class:
        if noise or raster is not None:
            raise InputError("a noise sweep or a raster needs an agent trained on a Gymnasium env")
        evaluator = own_class(config.env, config.eval)
        if video is not None:
            evaluator.record_video(policy, seed, video)
        if render:
            seeds = range(seed, seed + count)
            window.show_recordings(partial(evaluator.record_video, policy), seeds, config.env.name)
        return _result(count, evaluation_statistics(evaluator.play(policy, seed, range(count))), [])
    config = replace(config, env=config.algorithm_class.adapt_env(config.env, config.algorithm))
    evaluator = evaluator_for(policy, config, "rgb_array" if video or render else None)
    if config.eval.greedy == "auto" and policy.is_stochastic and policy.acts_greedily is None:
        policy, trial_seed = copy.copy(policy), derive_seed(seed, "greedy or sampled")
        play = partial(evaluator.play, policy, trial_seed, range(count))
        play_in_best_mode(policy, config.eval, lambda greedy: play(greedy=greedy))
    noisy = [evaluator_for(policy, _with_noise(config, level)) for level in noise]
    if raster is not None:
        _draw_raster(SpikingActor.of(policy, "a spike raster"), evaluator, seed, raster)
    if video or render:
        shown, greedy = copy.copy(policy), config.eval.is_greedy(policy)
        shown.expects_mask &= evaluator.env.use_action_mask
        scene = Agent(shown), evaluator.env, evaluator.interface
        starts = [derive_seed(seed, number, 0) for number in range(count)]  # as they are scored
        if video:
            record_video(*scene, video, starts[0], greedy)
        if render:
            window.show_episodes(*scene, starts, greedy)
    named = partial(config.algorithm_class.name_statistics, settings=config.algorithm)
    statistics = named(_score(evaluator, policy, seed, count)) | config.eval.mode_metrics(policy)
    sweep = [
        {"noise": level} | named(evaluation_statistics(own.play(policy, seed, range(count))))
        for level, own in zip(noise, noisy, strict=True)
    ]
    if plot is not None:
        _draw_sweep(sweep, plot)
    return _result(count, statistics, sweep)


def checkpoint_reference(checkpoint: Any) -> str | Path:
    if hasattr(checkpoint, "best_checkpoint"):
        checkpoint = checkpoint.best_checkpoint or checkpoint.last_checkpoint
    if not isinstance(checkpoint, str | os.PathLike):
        raise InputError(f"expected an agent, a checkpoint or a run id, not {checkpoint!r}")
    return os.fspath(checkpoint)


def _result(count: int, statistics: dict[str, float], sweep: list[dict[str, float]]) -> EvalResult:
    mean, std, length = (statistics.pop(x) for x in ("return_mean", "return_std", "length_mean"))
    return EvalResult(count, mean, std, length, statistics, sweep)


def check_episodes(episodes: int | None) -> None:
    if episodes is not None and episodes < 1:
        raise InputError(f"the number of episodes must be at least 1, not {episodes}")


def fresh_seed(config: Config) -> int:
    """The seed of episodes that no other part of an experiment plays."""
    return config.eval.episode_seed(config.seed, "fresh episodes")


@contextmanager
def playing(
    source: SavedRun | Agent,
    overrides: Sequence[str],
    allow_imports: trust.AllowImports = False,
    env: Any = None,
) -> Iterator[tuple[Policy, Config]]:
    """A saved policy, and its stored config with `overrides` and `env`, to play in the block.

    The policy is on the device that was chosen, where vector envs are built too.
    """
    check_no_other_fit()
    stored = source.config or _NO_CONFIG
    layers = read_config([], overrides, base=stored).layers
    names = [*layers.given_texts, *([env] if isinstance(env, str) else [])]
    if isinstance(source, SavedRun):
        trusted = source.trusted()
    else:
        trusted = trust.reading(source.config) if source.config else trust.reading()
    with trust.allowing(allow_imports, names), trusted:
        config = _config(stored, overrides, layers.given, replaces_env=env is not None)
        policy = source.policy if isinstance(source, Agent) else restore_policy(source.checkpoint)
        placement = _placement(config, layers.given.get("trainer", {}), env, policy)
        if placement.device != policy.device:
            policy = copy.deepcopy(policy).to(placement.device)  # an agent's own stays where it is
        with placed(placement), ExitStack() as stack:
            stack.callback(close_idle_instance)
            if overrides:
                _check_schedule(stored, config, replaces_env=env is not None)
            yield policy, config if env is None else _on_env(config, env, layers.given)


def _placement(config: Config, given: dict[str, Any], env: Any, policy: Policy) -> Placement:
    for key in sorted(given.keys() - _CHOOSE_THE_DEVICE):
        logger.warning("trainer.%s has no effect on a trained agent's episodes", key)
    played = config.eval.env_config(config.env)
    if callable(env) or (isinstance(env, str) and env):
        played = replace(played, id=env, kwargs={})
    with quiet_lightning():
        chosen = given.keys() & _CHOOSE_THE_DEVICE
        return playing_placement(config.trainer, chosen, played, policy.device)


def _config(
    saved: dict[str, Any], overrides: Sequence[str], given: dict[str, Any], replaces_env: bool
) -> Config:
    for section in {"algorithm", "network"} & given.keys():
        if not _is_masked_at(saved.get(section), given[section]):
            raise InputError(
                f"a saved agent's {section} is fixed; override env, eval or seed instead"
            )
    stored = _without_unread_secrets(saved, replaces_env)
    for key in sorted(given.keys() - _READ_WHEN_PLAYING - {"algorithm", "network"}):
        logger.warning("%s has no effect on a trained agent's episodes", key)
    # An override of `env.x` or `seed` must win over a stored `eval.env.x` or `eval.seed`.
    hidden = {key: value for key, value in given.items() if key in ("env", "seed")}
    stored["eval"] = _without(stored.get("eval", {}), hidden)
    config = read_config([], overrides, base=stored).resolve()
    env = given.get("env", {})
    fixed = set(env.get("kwargs") or ()) - set(env.get("schedule") or ())
    return replace(config, env=config.env.unscheduled(fixed))


def _check_schedule(saved: dict[str, Any], config: Config, replaces_env: bool) -> None:
    new = config.eval.env_config(config.env)
    if new.schedule and not is_masked([saved["env"], saved.get("eval")]):
        before = _config(saved, (), {}, replaces_env)
        old = before.eval.env_config(before.env)
        if old.id == new.id:
            check_arguments_outlast_schedule(old, new)


def _is_masked_at(stored: object, given: object) -> bool:
    """Whether all that is `given` takes the place of masked values."""
    if isinstance(given, dict) and given:
        return all(_is_masked_at(child(stored, key), item) for key, item in given.items())
    return isinstance(stored, str) and MASK in stored


def _without_unread_secrets(saved: dict[str, Any], replaces_env: bool) -> dict[str, Any]:
    """A stored config that asks again only for the secrets of the env that will be played."""

    def blank(value: object, path: tuple[str, ...]) -> object:
        keys = path[1:] if path[0] == "eval" else path
        is_read = keys[:1] == ("env",) and not (replaces_env and keys[1:2] == ("kwargs",))
        if is_read or not (isinstance(value, str) and MASK in value):
            return value
        return "0"  # which fits a text and a number

    return transform({key: x for key, x in saved.items() if key != "tracking"}, blank)


def _without(values: dict[str, Any], hidden: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without(value, hidden[key]) if key in hidden else value
        for key, value in values.items()
        if key not in hidden or (isinstance(value, dict) and isinstance(hidden[key], dict))
    }


def _on_env(config: Config, env: Any, given: dict[str, Any]) -> Config:
    """`config`, evaluating on `env` in place of its own. `given` holds the overrides."""
    evaluated, own = config.eval.env_config(config.env), given.get("eval", {})
    keys = {*given.get("env", ()), *own, *own.get("env", ())}
    for key in sorted(keys & {"id", "kwargs", "schedule"}):
        raise InputError(f"env=... takes the place of env.{key}; give one or the other")
    limit = evaluated.max_episode_steps if "max_episode_steps" in keys else None
    evaluation = replace(config.eval, env={}, max_episode_steps=limit, observation_noise=None)
    if isinstance(env, gym.Env) or is_pettingzoo(env):
        evaluation = replace(evaluation, num_envs=1)
    return replace(config, env=with_env(evaluated, env), eval=evaluation)


def evaluator_for(policy: Policy, config: Config, render_mode: str | None = None) -> Evaluator:
    interface = inspect_env(config.eval.env_config(config.env), render_mode)
    interface = match_agent_spaces(interface, policy.observations.space, policy.actions.space)
    return make_evaluator(config.env, interface, config.eval)


def _check_figures(noise: Sequence[float], plot: Path | None, raster: Path | None) -> None:
    for level in noise:
        if not 0 <= level < math.inf:
            raise InputError(f"a level of observation noise must be zero or more, not {level}")
    if plot is not None and not noise:
        raise InputError("a plot of return against noise needs the levels, as in --noise 0,0.1,0.2")
    for path in (plot, raster):
        if path is not None:
            check_output(path, *plots.SUFFIXES)


def _score(evaluator: Evaluator, policy: Policy, seed: int, count: int) -> dict[str, float]:
    """The statistics of `count` episodes, and what it cost to act in them."""
    meter = CostMeter(policy)

    def watch(transition: Transition) -> None:
        active = transition.active
        meter.measure(transition.observation[active], transition.state[active])

    played = evaluator.play(policy, seed, range(count), watch)
    return meter.results() | evaluation_statistics(played)


def _with_noise(config: Config, level: float) -> Config:
    env = {key: value for key, value in config.eval.env.items() if key != "observation_noise"}
    return replace(config, eval=replace(config.eval, env=env, observation_noise=level))


def _draw_raster(actor: SpikingActor, evaluator: Evaluator, seed: int, path: Path) -> None:
    with actor.recording() as spikes:
        evaluator.play(actor.policy, seed, [0])
    layers = [torch.cat(updates).cpu().numpy() for updates in spikes]
    plots.plot_raster(layers, actor.policy.network.spiking.passes, path)


def _draw_sweep(sweep: list[dict[str, float]], path: Path) -> None:
    noise, mean, spread = (
        np.array([row[name] for row in sweep]) for name in ("noise", "return_mean", "return_std")
    )
    curve = np.stack([mean, mean - spread, mean + spread])
    plots.plot_noise(noise.tolist(), {"agent": curve}, "one standard deviation", path)
