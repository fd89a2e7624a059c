"""Which goal a stored transition is replayed with: its own, or with `her` one that was achieved."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_rl.core.training_envs import TrainingEnvs
from lightning_rl.data.replay import ReplayBuffer
from lightning_rl.data.replay.hindsight import HindsightBuffer
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.goals.probing import probe_goals
from lightning_rl.envs.goals.rules import GoalFunctions
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import InputError, SettingError

KEY = "algorithm.her"


class PlainReplay:
    """Replays transitions as they happened.

    Attributes:
        interface: The env's, with whatever else a rollout must keep for replay.
        extra_bytes: The memory that this adds to each stored transition.
    """

    extra_bytes = 0

    def __init__(self, interface: EnvInterface) -> None:
        self.interface = interface

    def make_buffer(self, envs: TrainingEnvs, *sizes: int, **options: Any) -> ReplayBuffer:
        """Make a buffer from the arguments of `ReplayBuffer`."""
        return ReplayBuffer(*sizes, **options)

    def relabelled(self, rollout: Rollout) -> list[Rollout]:
        """Other forms in which the observations of `rollout` will be replayed."""
        return []


class HindsightReplay(PlainReplay):
    """Replays transitions with goals that were achieved later (Andrychowicz et al., 2017).

    Args:
        env: A goal env, which is refused unless its rewards can be computed for other goals.
        interface: That env's.
        ratio: The share of sampled transitions that get a new goal.
        transform: From the env's rewards and terminations to the rewards that are learned from.
    """

    def __init__(
        self,
        env: EnvConfig,
        interface: EnvInterface,
        ratio: float,
        transform: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        obstacles = {
            "env.reward replaces the reward of its compute_reward": env.reward,
            "it returns a vector reward": interface.reward_shape,
            "the critic's observation would keep the old goal": interface.critic_space is not None,
            "it allows one instance, and relabelling needs another": interface.is_single_instance,
        }
        try:
            for obstacle in filter(obstacles.get, obstacles):
                raise InputError(obstacle)
            goals = probe_goals(env, interface)
        except InputError as error:
            raise SettingError(KEY, f"{KEY} cannot be used on {env.name}: {error}") from None
        info = goals.info if goals.info.size else None
        super().__init__(replace(interface, info_codec=info, goal_mismatch=goals.mismatch))
        self.extra_bytes = 8 * (2 + goals.info.size)
        self._env, self._goals, self._ratio, self._transform = env, goals, ratio, transform

    def make_buffer(self, envs: TrainingEnvs, *sizes: int, **options: Any) -> ReplayBuffer:
        rules = GoalFunctions(envs.open_spare(self._env, self.interface), self._goals)
        return HindsightBuffer(
            *sizes, rules=rules, ratio=self._ratio, rescale=self._transform, **options
        )

    def relabelled(self, rollout: Rollout) -> list[Rollout]:
        """With each achieved goal as the desired one, which may vary far more than those do."""
        layout, observation = self._goals.layout, rollout.observation.clone()
        observation[..., layout.desired] = rollout.observation[..., layout.achieved]
        return [replace(rollout, observation=observation)]
