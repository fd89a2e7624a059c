"""A plot of the x-y paths that an agent walks."""

import dataclasses
import io
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import pytorch_lightning as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.evaluation import EvalConfig, Evaluator
from lightning_rl.data.episodes import Episode
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import inspect_env, step_once
from lightning_rl.errors import InputError
from lightning_rl.nn.policy import Policy
from lightning_rl.plugins import Plugin
from lightning_rl.schema import PositiveInt, to_plain
from lightning_rl.schema.convert import convert
from lightning_rl.tracking import RunLogger

_KEYS = ("x_position", "y_position")


@dataclasses.dataclass(frozen=True)
class Walk:
    """The x-y positions of one episode, and whether it ended by termination."""

    points: np.ndarray  # [step, 2]
    terminated: bool


class PathPlot(pl.Callback):
    """A callback that plots an agent's paths when training ends, as the artifact `paths.png`.

    The env must report `x_position` and `y_position` in the `info` of each step.

    Args:
        episodes: How many episodes of the last evaluation to draw.
    """

    def __init__(self, episodes: int = 5) -> None:
        self._episodes = convert(PositiveInt, episodes, "PathPlot's episodes")

    def setup(self, trainer: pl.Trainer, module: Algorithm, stage: str) -> None:
        """Raise `InputError` before training if the env does not report its position."""
        with _PositionRecorder(make_env(module.env), lambda walk: None) as env:
            step_once(env, env.reset(seed=0)[1])

    def on_train_end(self, trainer: pl.Trainer, module: Algorithm) -> None:
        count = min(self._episodes, module.eval_config.episodes)
        run = trainer.logger
        if (
            count
            and trainer.is_global_zero
            and isinstance(run, RunLogger)
            and not module.steps.interrupted
        ):
            seed = module.eval_config.episode_seed(module.seed, "evaluation")
            _, walks = record_walks(module.policy, module.env, module.eval_config, seed, count)
            figure, image = Figure(figsize=(6, 4), layout="constrained"), io.BytesIO()
            draw_walks(figure.subplots(), walks, f"After {module.env_steps:,} steps")
            figure.savefig(image, format="png")
            run.log_artifact_bytes("paths.png", image.getvalue())


def record_walks(
    policy: Policy, env: EnvConfig, config: EvalConfig, seed: int, count: int
) -> tuple[list[Episode], list[Walk]]:
    """Evaluate for `count` episodes. Return them, and their paths in order of ending."""
    walks: list[Walk] = []
    env, config = config.env_config(env), dataclasses.replace(config, env={})
    wrappers = [*env.wrappers, Plugin(to_plain(_PositionRecorder), {"keep": walks.append})]
    recorded = dataclasses.replace(env, wrappers=wrappers, vectorization="in_process")
    return Evaluator(recorded, inspect_env(env), config).play(policy, seed, range(count)), walks


def draw_walks(axes: Axes, walks: Sequence[Walk], title: str) -> None:
    """Draw paths, each ending in a cross if it terminated, or a dot if it was truncated."""
    for walk in walks:
        marker = "x" if walk.terminated else "o"
        axes.plot(*walk.points.T, linewidth=1, marker=marker, markersize=5, markevery=[-1])
    axes.set(title=title, xlabel="x", ylabel="y")
    axes.set_aspect("equal", adjustable="datalim")
    axes.grid(alpha=0.3)


class _PositionRecorder(gym.Wrapper):
    def __init__(self, env: gym.Env, keep: Callable[[Walk], None]) -> None:
        super().__init__(env)
        self._keep = keep

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._points: list[list[float]] = []
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        _, _, terminated, truncated, info = result = self.env.step(action)
        if not all(key in info for key in _KEYS):
            raise InputError(
                f"PathPlot needs {' and '.join(_KEYS)} in info, and the env offers "
                f"{', '.join(map(str, info)) or 'nothing'}; remove it from trainer.callbacks"
            )
        self._points.append([info[key] for key in _KEYS])
        if terminated or truncated:
            self._keep(Walk(np.array(self._points), bool(terminated)))
        return result
