"""`collect`: a saved agent's episodes, as a Minari dataset."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_rl import trust
from lightning_rl.config import Config
from lightning_rl.core.evaluation import Evaluator
from lightning_rl.data.datasets import provenance
from lightning_rl.data.datasets.writing import check_is_new, writing
from lightning_rl.data.episodes import evaluation_statistics
from lightning_rl.envs.config import EnvConfig, overlay
from lightning_rl.errors import InputError, require_extra
from lightning_rl.experiment.evaluating import (
    check_episodes,
    checkpoint_reference,
    evaluator_for,
    playing,
)
from lightning_rl.experiment.saved import open_saved
from lightning_rl.files import user_path
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.uniform import UniformPolicy
from lightning_rl.schema.masking import is_masked, mask_resolved

if TYPE_CHECKING:
    from lightning_rl.experiment.fitting import FitResult


@dataclass(frozen=True)
class CollectResult:
    """The fields of `collect --json`.

    Attributes:
        path: The dataset's folder, to give as `dataset.path`.
        episodes: How many episodes it holds.
        steps: How many steps.
        return_mean: The episodes' mean return.
        return_std: Its standard deviation.
    """

    path: str
    episodes: int
    steps: int
    return_mean: float
    return_std: float


def collect(
    checkpoint: "str | Path | FitResult",
    overrides: Sequence[str] = (),
    *,
    episodes: int,
    out: str | Path,
    random_fraction: float = 0.0,
    allow_imports: trust.AllowImports = False,
) -> CollectResult:
    """Record an agent's episodes as a Minari dataset.

    Args:
        checkpoint: A checkpoint, or an MLflow run id or `FitResult` for its best.
        overrides: `key=value` texts that change the stored `env`, `eval` or `seed`, or choose the
            device by `trainer.accelerator` and `trainer.devices`.
        episodes: How many to play. They are played as by `evaluate`, from other starts.
        out: A new folder for the dataset.
        random_fraction: The share of the episodes, at the end, that take uniformly random actions.
        allow_imports: The modules, files or folders that a checkpoint from elsewhere may import
            code from, or True for any.

    Returns:
        The dataset's path and size, and the statistics of its returns.
    """
    require_extra("minari", "minari", "collect")
    check_episodes(episodes)
    if not 0 <= random_fraction <= 1:
        raise InputError(f"the random fraction must be from 0 to 1, not {random_fraction}")
    path = user_path(out)
    check_is_new(path)
    saved = open_saved(checkpoint_reference(checkpoint), overrides)
    with playing(saved, overrides, allow_imports) as (policy, config):
        return _collect(policy, config, path, episodes, random_fraction)


def _collect(
    policy: Policy, config: Config, path: Path, episodes: int, random_fraction: float
) -> CollectResult:
    evaluator = None if config.algorithm_class.custom_evaluator else evaluator_for(policy, config)
    if evaluator is None or evaluator.interface.team:
        raise InputError(f"a Minari dataset holds one agent, and {config.env.name} has several")
    for part in policy.observations.parts:
        if part.tables:
            raise InputError(f"a Minari dataset cannot hold {part.name}, which is {part.space}")

    spaces = policy.observations.space, policy.actions.space
    uniform = UniformPolicy(*spaces, NetworkConfig())
    sampler = Evaluator(config.env, evaluator.interface, replace(config.eval, greedy=False))
    own = episodes - round(random_fraction * episodes)
    seed = config.eval.episode_seed(config.seed, "dataset")
    with writing(path, policy, *_origin(config, config.eval.env_config(config.env))) as writer:
        played = evaluator.play(policy, seed, range(own), writer.add)
        played += sampler.play(uniform, seed, range(own, episodes), writer.add)
    statistics, steps = evaluation_statistics(played), sum(x.length for x in played)
    scores = statistics["return_mean"], statistics["return_std"]
    return CollectResult(str(path), len(played), steps, *scores)


def _origin(config: Config, env: EnvConfig) -> tuple[Any, dict[str, Any]]:
    """The env's spec and the metadata. A dataset is for sharing, so it must hold no secret."""
    metadata: dict[str, Any] = {"algorithm_name": config.algorithm_class.__name__}
    stored = overlay(config.stored["env"], config.stored["eval"]["env"] or {})
    section = json.loads(json.dumps(mask_resolved(provenance.env_section(env), stored)))
    trust.remember(section)
    spec = None if is_masked(section) else provenance.env_spec(env)
    return spec, metadata | {provenance.OWN_KEY: section}
