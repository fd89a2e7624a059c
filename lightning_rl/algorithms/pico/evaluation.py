"""Scoring and recording the policy alone, with neither expert nor shield."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lightning_rl.algorithms.pico.settings import read_task
from lightning_rl.core.evaluation import EvalConfig
from lightning_rl.data.episodes import Episode
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import SettingError
from lightning_rl.files import VIDEO_SUFFIXES, check_output
from lightning_rl.mapf.instance import Instance
from lightning_rl.mapf.play import Outcome, play
from lightning_rl.mapf.policy import PicoPolicy
from lightning_rl.mapf.policy_controller import PolicyController
from lightning_rl.mapf.render import write_video
from lightning_rl.mapf.task import MAX_STEPS
from lightning_rl.mapf.world import COSTS, World

logger = logging.getLogger(__name__)


class FleetEvaluator:
    """Plays numbered instances of the task; each depends only on its number and a seed."""

    def __init__(self, env: EnvConfig, config: EvalConfig) -> None:
        env = config.env_config(env)
        self._task = read_task(env)
        self._max_steps = env.max_episode_steps or MAX_STEPS
        self._config = config
        for warning in self._task.warnings(self._max_steps):
            logger.warning("%s", warning)

    def check(self, policy: PicoPolicy) -> None:
        for name, value in {"diagonal": policy.diagonal, **vars(policy.sight)}.items():
            if getattr(self._task, name) != value:
                key = f"env.kwargs.{name}"
                raise SettingError(key, f"the policy was trained with {key}={value}")

    def play(self, policy: PicoPolicy, seed: int, numbers: Sequence[int]) -> list[Episode]:
        episodes = []
        for first in range(0, len(numbers), self._config.num_envs):
            wave = numbers[first : first + self._config.num_envs]
            for number, (_, outcome) in zip(wave, self.run(policy, seed, wave), strict=True):
                metrics = dict(outcome.metrics)
                if metrics.get("success"):
                    metrics |= {f"{name}_when_solved": metrics[name] for name in COSTS}
                length = len(outcome.paths) - 1
                episodes.append(Episode(number, (outcome.total_reward,), length, metrics))
        return episodes

    def record_video(self, policy: PicoPolicy, seed: int, path: Path) -> None:
        check_output(path, *VIDEO_SUFFIXES)
        ((instance, outcome),) = self.run(policy, seed, [0])
        write_video(instance, outcome.paths, path)

    def run(
        self, policy: PicoPolicy, seed: int, numbers: Sequence[int]
    ) -> list[tuple[Instance, Outcome]]:
        task = self._task
        self.check(policy)
        streams = [np.random.default_rng(derive_seed(seed, number)) for number in numbers]
        instances = [task.draw(stream, self._max_steps) for stream in streams]
        greedy = self._config.greedy is True  # sampling breaks ties between agents
        controller = PolicyController(policy, streams, shield=False, greedy=greedy)
        world = World.of(instances, task.diagonal)
        outcomes = play(world, controller, self._max_steps, task.finish_bonus)
        return list(zip(instances, outcomes, strict=True))
