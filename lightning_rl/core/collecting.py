"""An algorithm's training envs: making them, stepping them, and reporting their episodes."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import torch

from lightning_rl.core import scale
from lightning_rl.core.learner import Learner
from lightning_rl.core.normalization import warn_of_missed_rewards
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.resumable import LocalState
from lightning_rl.core.training_envs import TrainingEnvs
from lightning_rl.data.collector import Collector
from lightning_rl.data.episodes import Episode, Episodes, training_statistics
from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.attributes import value_at
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.vectorize import make_training_envs
from lightning_rl.nn.policy import Policy


class Collecting(Learner):
    """Each rank collects from its own share of the envs."""

    collectors: list[Collector]
    episode_listeners: list[Callable[[int, str, Episodes], None]]
    local: LocalState
    _open_envs: ExitStack
    _doubts_rewards: bool  # `auto` left rewards unscaled, and no warning has been given yet

    def check(self, ranks: Ranks) -> None:
        """Refuse, before any work, counts that these ranks cannot split or memory cannot hold."""
        num_envs = ranks.share("env.num_envs", self.env.num_envs)
        own = self.policy.critic_input
        codecs = [self.policy.observations, *([own.codec] if own else [])]
        # Two observations a step, in the rollout and again in its minibatches.
        step_bytes = sum(4 * codec.size * codec.dtype().itemsize for codec in codecs)
        step_bytes += 16 * self.policy.state_size + 64
        steps = self.settings.rollout_steps * num_envs
        check_fits_in_memory("algorithm.rollout_steps", "one rollout", steps * step_bytes)

    def scale_warnings(self, rollout: int) -> Iterator[str]:
        """What is amiss in the settings, given many envs and this many steps in a `rollout`."""
        yield from scale.about_envs(self.env, self.interface)
        yield from scale.about_evaluation(self._eval_every_steps, rollout, self.total_steps)

    def start(self) -> None:
        """Make this rank's own parts, each through `self.local` so that it is checkpointed."""
        self.start_collecting()

    def start_collecting(self) -> None:
        """Make the source of this rank's batches."""
        count = self.ranks.share("env.num_envs", self.env.num_envs)
        first = self.ranks.index * count
        self.add_collector("collector", self.env, self.policy, range(first, first + count))

    def add_collector(self, name: str, env: EnvConfig, policy: Policy, indices: range) -> Collector:
        """A collector over new envs with these global indices; saved, reported and closed."""
        interface, seed = self.interface, derive_seed(self.local.seed, "envs")
        if self.policy.critic_input is None:
            interface = dataclasses.replace(interface, critic_space=None)
        envs = make_training_envs(
            env,
            interface,
            len(indices),
            torch.device(self.ranks.device),
            derive_seed(seed, "building", indices[0]),
            self.local.saved(name),
        )
        self._open_envs.enter_context(closing(envs))
        if env.schedule:
            envs.set_step(self.run_steps)
        generator = self.local.generator(f"{name}/actions")
        collector = Collector(
            envs, policy, seed=seed, indices=indices, name=env.name, generator=generator
        )
        collector.act = self.captures.new(Policy.act, is_update=False)
        self.collectors.append(collector)
        return self.local.keep(name, collector)

    @property
    def run_steps(self) -> int:
        """The steps that `env.schedule` follows."""
        return self.env_steps

    @property
    def training_envs(self) -> TrainingEnvs:
        """For a callback: `call`, `get_attr` and `set_attr` on this rank's training envs."""
        return TrainingEnvs(self.collectors)

    def follow_env_schedule(self) -> None:
        for collector in self.collectors:
            collector.envs.set_step(self.run_steps)

    def _next_rollout(self) -> Any:
        if self.env.schedule:
            self.follow_env_schedule()
            for name, points in self.env.schedule.items():
                self.metrics.add(f"schedule/env/{name}", value_at(points, self.env_steps))
        return super()._next_rollout()

    def collect(self) -> Any:
        return self.collectors[0].collect(self.settings.rollout_steps)

    def fewest_steps_per_rollout(self) -> int:
        return self.settings.rollout_steps * self.env.num_envs

    def update_normalizer(self, rollout: Rollout) -> None:
        """Show the policy's normaliser, if it has one, every rank's observations."""
        for field, normalizer in self.policy.normalizers().items():
            if (shown := getattr(rollout, field)) is not None:
                normalizer.update(shown.flatten(0, 1).flatten(1), self.ranks.sum, rollout.valid)

    def take_training_statistics(self) -> dict[str, float]:
        own = Episodes.join(collector.take_episodes() for collector in self.collectors)
        statistics = training_statistics(self.from_all_ranks(own))
        if self._doubts_rewards and statistics and self.ranks.index == 0:
            self._doubts_rewards = not warn_of_missed_rewards(statistics, self.normalization)
        return statistics

    def from_all_ranks(self, episodes: Sequence[Episode]) -> Episodes:
        return self.announce(Episodes.join(self.ranks.gather(episodes)))

    def announce(self, episodes: Episodes) -> Episodes:
        """Show the listeners every rank's episodes, with the step and `train` or `eval`."""
        for listener in self.episode_listeners:
            listener(self.env_steps, "train" if self.trainer.training else "eval", episodes)
        return episodes
