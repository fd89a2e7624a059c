"""From a rollout, through a replay buffer, to minibatches; the update is each algorithm's own."""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_rl.core import scale
from lightning_rl.core.idle_keys import warn_if_set
from lightning_rl.core.off_policy import hindsight
from lightning_rl.core.off_policy.demonstrations import as_rollouts, read_demonstrations
from lightning_rl.core.off_policy.settings import OffPolicySettings
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.single_steps import SingleSteps
from lightning_rl.core.training_envs import TrainingEnvs
from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.data.replay import ReplayBatch, ReplayBuffer, observation_bytes
from lightning_rl.data.replay.hindsight import HindsightBuffer
from lightning_rl.data.replay.mirror import has_room
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.goals.rules import GoalRules, SpareEnv
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import SettingError
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.uniform import UniformPolicy
from lightning_rl.schema import to_plain

logger = logging.getLogger(__name__)


class OffPolicy(SingleSteps):
    """Stores each rollout, then gives a subclass's `update` minibatches from all that is stored.

    Each rank has a buffer of its own, for its share of `buffer_size` and of `batch_size`.
    """

    takes_dataset: ClassVar[bool] = True
    settings: OffPolicySettings
    train_minibatch: Callable[..., Tensor]  # the part of `update` that is all tensors
    buffers_on_device = 1  # how many buffers of this size must fit there, as in a federation
    spare_envs: tuple[SpareEnv, ...] = ()  # whose functions hindsight replay calls

    def inspect(self) -> EnvInterface:
        interface = super().inspect()
        if self.settings.her:
            interface, self._goals = hindsight.inspect_goals(self.env, interface)
        if config := self.dataset_config:
            self.dataset = read_demonstrations(config, interface, self.settings.buffer_size)
        return interface

    def check(self, ranks: Ranks) -> None:
        super().check(ranks)
        ranks.share("algorithm.batch_size", self.settings.batch_size)
        if self.interface.may_skip_steps and self.settings.buffer_size <= self.env.num_envs:
            raise SettingError(
                "algorithm.buffer_size",
                "algorithm.buffer_size must be above env.num_envs, or the buffer could hold "
                f"nothing but steps on which {self.env.name} only reset",
            )
        size = self.buffer_bytes() // ranks.size
        check_fits_in_memory("algorithm.buffer_size", "the replay buffer", size)

    def _warn(self) -> None:
        super()._warn()
        if self.total_steps < self.settings.learning_starts:
            logger.warning(
                "total_steps=%d ends before algorithm.learning_starts=%d, which leaves no time to "
                "learn",
                *(self.total_steps, self.settings.learning_starts),
            )
        if not self.settings.her:
            warn_if_set(self.settings, ["her_ratio"], "without algorithm.her=true")
        if not self.settings.prioritized:
            names = ["priority_exponent", "priority_correction"]
            warn_if_set(self.settings, names, "without algorithm.prioritized=true")

    def scale_warnings(self, rollout: int) -> Iterator[str]:
        yield from super().scale_warnings(rollout)
        settings = self.settings
        updates, key = settings.updates_per_rollout, "raise algorithm.updates_per_rollout"
        steps = max(self.total_steps - settings.learning_starts, 0)
        yield from scale.about_updates(steps, rollout, updates, key)
        draws = updates * settings.batch_size
        yield from scale.about_replay(settings.buffer_size, self.env.num_envs, rollout, draws)

    def observation_bytes(self, shares_frames: bool) -> float:
        """About how much memory a transition's two observations take."""
        first = self.interface.first_observation
        return observation_bytes(first) if shares_frames else 2 * first.nbytes

    def buffer_bytes(self, shares_frames: bool = True) -> int:
        """About how much memory the full buffer takes, over all ranks."""
        critic = self.interface.first_critic_observation
        each = self.observation_bytes(shares_frames)
        each += 8 * self.policy.actions.size + 4 * math.prod(self.interface.reward_shape) + 16
        if critic is not None and self.policy.critic_input:
            each += 2 * critic.nbytes
        if self.settings.her:
            each += 8 * (2 + self._goals.info.size)
        return math.ceil(self.settings.buffer_size * each)

    def _has_room(self, shares_frames: bool) -> bool:
        size = self.buffers_on_device * self.buffer_bytes(shares_frames) // self.ranks.size
        return has_room(self.ranks.device, size)

    def start(self) -> None:
        super().start()
        settings, ranks = self.settings, self.ranks
        is_env_there = self.collectors[0].env_device == torch.device(ranks.device)
        replay = self.make_replay(
            math.ceil(settings.buffer_size / ranks.size),
            self.collectors[0].envs.num_envs,
            gamma=self.discounts(),
            seed=derive_seed(self.local.seed, "replay", ranks.index),
            n_step=settings.n_step,
            priority_exponent=settings.priority_exponent if settings.prioritized else None,
            saved=settings.save_buffer,
            device=ranks.device,
            mirrored=self._has_room(shares_frames=True),
            on_device=is_env_there and self._has_room(shares_frames=False),
        )
        self.replay = self.local.keep("replay", replay)
        self.local.keep("replay/meaning", _ReplaySettings(settings, self.env))  # a stored key
        spaces = self.interface.observation_space, self.interface.action_space
        self._warm_up = (UniformPolicy(*spaces, self.network),)  # a tuple, so not a submodule

    def make_replay(self, capacity: int, num_envs: int, **options: Any) -> ReplayBuffer:
        """This rank's buffer, from the arguments of a `ReplayBuffer`."""
        if not self.settings.her:
            return ReplayBuffer(capacity, num_envs, **options)
        env = self._open_envs.enter_context(closing(SpareEnv(self.env, self.interface.is_batched)))
        env.set_step(self.run_steps)
        self.spare_envs = (env,)
        rules, ratio = GoalRules(env, self._goals), self.settings.her_ratio
        return HindsightBuffer(
            capacity, num_envs, rules=rules, ratio=ratio, rescale=self.rescale_rewards, **options
        )

    @property
    def training_envs(self) -> TrainingEnvs:
        return TrainingEnvs(self.collectors, self.spare_envs)

    def follow_env_schedule(self) -> None:
        super().follow_env_schedule()
        for env in self.spare_envs:
            env.set_step(self.run_steps)

    def update_normalizer(self, rollout: Rollout) -> None:
        """With hindsight it sees achieved goals as desired too, which may vary far more."""
        super().update_normalizer(rollout)
        if self.settings.her and self.policy.normalizer is not None:
            relabelled = hindsight.as_if_achieved(rollout.observation, self._goals.layout)
            super().update_normalizer(dataclasses.replace(rollout, observation=relabelled))

    def start_parts(self, seed: int, saved: dict[str, Any] | None, is_resumed: bool) -> None:
        """A replay buffer that no checkpoint has filled begins with the dataset, if any."""
        super().start_parts(seed, saved, is_resumed)
        if self.dataset_config and not self.replay.filled:
            for rollout in as_rollouts(self.dataset, self.env.num_envs, self.ranks):
                self.replay.add(self._as_stored(rollout))
                if not is_resumed:
                    self.update_normalizer(rollout)
            self.replay.cut()  # resumed envs are in mid-episode

    def discounts(self) -> float | Sequence[float]:
        """Gamma, or for a vector reward one for each objective."""
        return self.settings.gamma

    @property
    def is_warming_up(self) -> bool:
        return self.env_steps < self.settings.learning_starts

    @property
    def acts_at_random(self) -> bool:
        return self.is_warming_up and not self.is_pretrained

    def behaviour(self) -> Policy:
        """The policy that collects the next rollout."""
        return self._warm_up[0] if self.acts_at_random else self.policy

    def collect(self) -> Rollout:
        self.collectors[0].policy = self.behaviour()
        return super().collect()

    def training_step(self, rollout: Rollout) -> None:
        self.replay.add(self._as_stored(rollout))
        self.update_normalizer(rollout)
        # The ranks' buffers fill alike, so they agree on this, also after resuming without them.
        enough = min(self.settings.learning_starts / self.ranks.size, self.replay.capacity)
        if self.may_skip_steps:  # one row may hold no transition
            enough = max(enough, 2 * self.collectors[0].envs.num_envs)
        if self.replay.filled >= enough and not self.is_warming_up:
            self.learn()

    def learn(self) -> None:
        """All the updates that one rollout pays for."""
        for _ in range(self.settings.updates_per_rollout):
            batch = self.sample()
            errors = self.update(batch)
            if batch.weight is not None:
                self.replay.update_priorities(batch, errors)

    def sample(self) -> ReplayBatch:
        settings = self.settings
        correction = settings.priority_correction
        correction += (1 - correction) * self.progress
        return self.replay.sample(settings.batch_size // self.ranks.size, correction)

    def update(self, batch: ReplayBatch) -> Tensor:
        """Learn from one minibatch, and give its TD errors, `[batch]`, to set priorities by."""
        return self.captured(self.train_minibatch)(batch)

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        """Further fields, `[time, env, ...]`, to store with each transition."""
        return {}

    def _as_stored(self, rollout: Rollout) -> Rollout:
        reward, extras = self.training_rewards(rollout), self.extras(rollout)
        if reward is rollout.reward and not extras:
            return rollout
        return dataclasses.replace(rollout, reward=reward, extras=rollout.extras | extras)


class _ReplaySettings:
    """The settings under which transitions were stored, which a resumed run must keep."""

    def __init__(self, settings: OffPolicySettings, env: EnvConfig) -> None:
        self._values = {
            "algorithm.normalize_rewards": settings.normalize_rewards,
            "algorithm.reward_scale": settings.reward_scale,
            "algorithm.reward_clip": settings.reward_clip,
            "algorithm.her": settings.her,
            "env.reward": to_plain(env.reward),
            "env.use_action_mask": env.use_action_mask,
        }

    def state_dict(self) -> dict[str, Any]:
        return self._values

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        saved = {"algorithm.normalize_rewards": False, "algorithm.her": False} | saved  # if older
        for key, value in self._values.items():
            if saved[key] != value:
                raise SettingError(
                    key,
                    f"{key} cannot change on resume, as the values so far were learned under "
                    f"{saved[key]}; start a new run instead",
                )

    def load_from_ranks(self, states: list[dict[str, Any]], ranks: Ranks) -> None:
        self.load_state_dict(states[0])
