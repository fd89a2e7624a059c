"""From a rollout, through a replay buffer, to minibatches; the update is each algorithm's own."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_rl.core import lint
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.off_policy.demonstrations import as_rollouts, read_demonstrations
from lightning_rl.core.off_policy.hindsight import HindsightReplay, PlainReplay
from lightning_rl.core.off_policy.settings import OffPolicySettings
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.rewards import transform_rewards
from lightning_rl.data.memory import MemoryNeed
from lightning_rl.data.replay import ReplayBatch, ReplayBuffer, observation_bytes
from lightning_rl.data.replay.mirror import fits_on_device
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import SettingError
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.uniform import UniformPolicy


class OffPolicy(Algorithm):
    """Stores each rollout in a replay buffer, and then learns from minibatches of the buffer.

    `training_step` stores the rollout and calls `learn`, which samples minibatches for `update`.
    A subclass writes `train_minibatch`, which takes one gradient step and returns the TD errors.

    Attributes:
        replay: This rank's buffer, for its share of `buffer_size` and of `batch_size`.
    """

    Settings: type = OffPolicySettings
    supports_recurrent = False
    supports_dataset = True
    settings: OffPolicySettings
    train_minibatch: Callable[..., Tensor]
    buffers_on_device = 1  # how many buffers of this size must fit there, as in a federation

    def inspect_env(self) -> EnvInterface:
        interface, settings = super().inspect_env(), self.settings
        self._replay_kind = (
            HindsightReplay(self.env, interface, settings.her_ratio, self._transform_rewards)
            if settings.her
            else PlainReplay(interface)
        )
        interface = self._replay_kind.interface
        if self.dataset_config:
            self.dataset = read_demonstrations(
                self.dataset_config, self.env, interface, settings.buffer_size
            )
        return interface

    def start(self) -> None:
        super().start()
        settings, ranks = self.settings, self.ranks
        is_env_on_device = self.collector.env_device == torch.device(ranks.device)
        replay = self.make_replay(
            math.ceil(settings.buffer_size / ranks.size),
            self.collector.envs.num_envs,
            gamma=self._discounts(),
            seed=derive_seed(self.local.seed, "replay", ranks.index),
            n_step=settings.n_step,
            priority_exponent=settings.priority_exponent if settings.prioritized else None,
            saved=settings.save_buffer,
            device=ranks.device,
            mirrored=self._fits_on_device(shares_frames=True),
            on_device=is_env_on_device and self._fits_on_device(shares_frames=False),
        )
        self.replay = self.local.keep("replay", replay)
        self.local.after_restore(self._store_demonstrations)
        spaces = self.interface.observation_space, self.interface.action_space
        self._random_policy = (UniformPolicy(*spaces, self.network),)  # a tuple: not a submodule

    def make_replay(self, capacity: int, num_envs: int, **options: Any) -> ReplayBuffer:
        """Make this rank's buffer, from the arguments of `ReplayBuffer`.

        Args:
            capacity: This rank's share of `buffer_size`, in transitions.
            num_envs: How many envs this rank steps.
            **options: The buffer's other arguments, as the settings give them.
        """
        return self._replay_kind.make_buffer(self.training_envs, capacity, num_envs, **options)

    @property
    def acts_at_random(self) -> bool:
        """Whether the next rollout comes before `learning_starts`, with no weights to act by."""
        return self.env_steps < self.settings.learning_starts and not self.is_pretrained

    def behavior_policy(self) -> Policy:
        """Return the policy that collects the next rollout."""
        return self._random_policy[0] if self.acts_at_random else self.policy

    def collect(self) -> Rollout:
        self.collector.policy = self.behavior_policy()
        return super().collect()

    def training_step(self, rollout: Rollout) -> None:
        """Store `rollout`, and call `learn` once `learning_starts` steps have been collected."""
        self._store(rollout)
        # The ranks' buffers fill alike, so they agree on this, also after resuming without them.
        learning_starts = self.settings.learning_starts
        enough = min(learning_starts / self.ranks.size, self.replay.capacity)
        if self.interface.has_reset_steps:  # one row may hold no transition
            enough = max(enough, 2 * self.collector.envs.num_envs)
        if self.replay.filled >= enough and self.env_steps >= learning_starts:
            self.learn()

    def learn(self) -> None:
        """Run the `updates_per_rollout` updates that follow one rollout."""
        settings = self.settings
        self.optimization.follow_schedule(settings.lr_schedule)
        if self.steps.is_report_due:
            self.metrics.add("schedule/lr", self.optimization.lr)
        correction = settings.priority_correction
        correction += (1 - correction) * self.progress
        learned_reward = self.captures.get(self._learned_reward, is_update=False)
        for _ in range(settings.updates_per_rollout):
            batch = self.replay.sample(settings.batch_size // self.ranks.size, correction)
            if self.normalization or self._bonus.changes_rewards:
                batch = batch._replace(reward=learned_reward(batch))
            errors = self.update(batch)
            if batch.weight is not None:
                self.replay.update_priorities(batch, errors)

    def update(self, batch: ReplayBatch) -> Tensor:
        """Learn from one minibatch.

        Returns:
            The size of each transition's TD error, `[batch]`, for prioritised replay.
        """
        return self.captured(self.train_minibatch)(batch)

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        """Return further tensors, `[time, env, ...]`, to store and to get in `batch.extras`.

        Args:
            rollout: The steps that have just been collected.
        """
        return {}

    def update_normalizer(self, rollout: Rollout) -> None:
        if self.policy.normalizers():
            for form in (rollout, *self._replay_kind.relabelled(rollout)):
                super().update_normalizer(form)

    def check_resources(self, ranks: Ranks) -> None:
        super().check_resources(ranks)
        if self.interface.has_reset_steps and self.settings.buffer_size <= self.env.num_envs:
            raise SettingError(
                "algorithm.buffer_size",
                "algorithm.buffer_size must be above env.num_envs, or the buffer could hold "
                f"nothing but steps on which {self.env.name} only reset",
            )

    def memory_needs(self, ranks: Ranks) -> Iterator[MemoryNeed]:
        yield from super().memory_needs(ranks)
        yield self._minibatch_need(ranks)
        size = self.buffer_bytes() // ranks.size
        yield MemoryNeed("algorithm.buffer_size", "the replay buffer", size)
        count = self.settings.batch_size // ranks.size
        if self.settings.n_step > 1:  # an index, a reward and flags for each step ahead
            size = 32 * count * self.settings.n_step
            yield MemoryNeed("algorithm.n_step", "one minibatch's returns", size)
        if self._quantile_pairs():
            size = 16 * count * self._quantile_pairs()
            yield MemoryNeed("algorithm.quantiles", "the quantile loss", size)

    def _quantile_pairs(self) -> int:
        """The pairs of quantiles that the loss compares for one transition."""
        return 0

    def buffer_bytes(self, shares_frames: bool = True) -> int:
        """Estimate the memory of the full buffer, over all ranks."""
        critic = self.interface.first_critic_observation
        each = self._observation_bytes(shares_frames) + self._replay_kind.extra_bytes
        each += 8 * self.policy.actions.size + 4 * math.prod(self.interface.reward_shape) + 16
        if critic is not None and self.policy.critic_input:
            each += 2 * critic.nbytes
        return math.ceil(self.settings.buffer_size * each)

    def _many_envs_warnings(self, rollout_steps: int) -> Iterator[str]:
        yield from super()._many_envs_warnings(rollout_steps)
        settings = self.settings
        updates, remedy = settings.updates_per_rollout, "raise algorithm.updates_per_rollout"
        steps = max(self.total_steps - settings.learning_starts, 0)
        yield from lint.about_updates(steps, rollout_steps, updates, remedy)
        samples = updates * settings.batch_size
        yield from lint.about_replay(
            settings.buffer_size, self.env.num_envs, rollout_steps, samples
        )

    def _observation_bytes(self, shares_frames: bool) -> float:
        """About how much memory a transition's two observations take."""
        first = self.interface.first_observation
        return observation_bytes(first) if shares_frames else 2 * first.nbytes

    def _fits_on_device(self, shares_frames: bool) -> bool:
        size = self.buffers_on_device * self.buffer_bytes(shares_frames) // self.ranks.size
        return fits_on_device(self.ranks.device, size)

    def _discounts(self) -> float | Sequence[float]:
        """Gamma, or for a vector reward one for each objective."""
        return self.settings.gamma

    def _transform_rewards(
        self, reward: Tensor, terminated: Tensor, valid: Tensor | None = None
    ) -> Tensor:
        return transform_rewards(self.settings, reward, terminated, valid)

    def _store(self, rollout: Rollout, is_new: bool = True) -> None:
        """Add a rollout to the buffer, and if it is new to the run, to the running statistics."""
        stored = self._as_stored(rollout)
        self.replay.add(stored)
        if is_new:
            self._update_statistics(rollout)
        if is_new and self.normalization is not None:
            columns = stored.reward.flatten(0, 1), stored.terminated.flatten(0, 1)
            if due := self._pending.add("reward", self.steps, stored.valid, *columns):
                self.normalization.update(due[0], due[1], due[2], self.ranks.sum)

    def _learned_reward(self, batch: ReplayBatch) -> Tensor:
        """Rewards are stored in the env's units and with no bonus, since both change."""
        reward = batch.reward
        if self.normalization:
            reward = self.normalization(reward, batch.discount)
        return self._bonus.add(reward, batch.observation, batch.action, batch.next_observation)

    def _as_stored(self, rollout: Rollout) -> Rollout:
        reward = self._transform_rewards(rollout.reward, rollout.terminated, rollout.valid)
        extras = self.extras(rollout)
        if reward is rollout.reward and not extras:
            return rollout
        return dataclasses.replace(rollout, reward=reward, extras=rollout.extras | extras)

    def _store_demonstrations(self) -> None:
        """A buffer that no checkpoint has filled begins with the dataset, if there is one."""
        if self.dataset_config and not self.replay.filled:
            for rollout in as_rollouts(self.dataset, self.env.num_envs, self.ranks):
                self._store(rollout, is_new=not self.env_steps)
            self.replay.cut()  # resumed envs are in mid-episode
