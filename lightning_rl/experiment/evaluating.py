"""`evaluate`: scoring a saved agent on fresh episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_rl.algorithms.evaluation import Evaluator
from lightning_rl.data.checkpoint import restore_policy
from lightning_rl.data.episodes import evaluation_statistics
from lightning_rl.envs.interface import EnvInterface, inspect_env
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError
from lightning_rl.experiment.agent import Agent
from lightning_rl.experiment.config import Config, read_config
from lightning_rl.experiment.saved import open_saved
from lightning_rl.experiment.video import record_video
from lightning_rl.nn.policy import Policy

_DEFAULT_EPISODES = 20


@dataclass(frozen=True)
class EvalResult:
    """The fields of `evaluate --json`; `metrics` holds whatever else was measured."""

    episodes: int
    return_mean: float
    return_std: float
    length_mean: float
    metrics: dict[str, float]


def evaluate(
    checkpoint: str | Path,
    overrides: Sequence[str] = (),
    *,
    episodes: int | None = None,
    video: str | Path | None = None,
) -> EvalResult:
    """Score a checkpoint, or an MLflow run's best, in the env of its stored config.

    The episodes are not those by which training chose the best checkpoint. Like a config file, the
    stored config may name code to import, so evaluate only checkpoints that you trust.
    """
    if episodes is not None and episodes < 1:
        raise InputError(f"the number of episodes must be at least 1, not {episodes}")
    policy, config = open_policy(checkpoint, overrides)
    count = episodes or config.eval.episodes or _DEFAULT_EPISODES
    evaluator = make_evaluator(policy, config)
    seed = derive_seed(config.seed, "fresh episodes")
    if video is not None:
        env = config.eval.env_config(config.env)
        record_video(Agent(policy), env, Path(video), derive_seed(seed, 0, 0), config.eval.greedy)
    played = evaluator.play(policy, seed, range(count))
    statistics = evaluation_statistics(played)
    headline = [statistics.pop(name) for name in ("return_mean", "return_std", "length_mean")]
    return EvalResult(count, *headline, metrics=statistics)


def open_policy(checkpoint: str | Path, overrides: Sequence[str]) -> tuple[Policy, Config]:
    """A saved policy, and its stored config with `overrides` applied."""
    saved = open_saved(checkpoint, overrides)
    stored = {key: value for key, value in saved.config.items() if key != "tracking"}
    return restore_policy(saved.checkpoint), read_config([], overrides, base=stored).resolve()


def make_evaluator(policy: Policy, config: Config) -> Evaluator:
    interface = inspect_env(config.eval.env_config(config.env))
    _check_fits(policy, interface)
    return Evaluator(config.env, interface, config.eval)


def _check_fits(policy: Policy, env: EnvInterface) -> None:
    same_input = ObservationCodec(env.observation_space).shape == policy.observations.shape
    if not same_input or env.action_space != policy.actions.space:
        raise InputError(
            f"the agent maps {policy.observations.space} to {policy.actions.space}, but "
            f"{env.name} has {env.observation_space} and {env.action_space}"
        )
