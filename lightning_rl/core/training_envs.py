"""One rank's training envs: their collectors, their schedule, and what happens when one fails."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Literal

import torch

from lightning_rl.core.local_state import LocalState
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.steps import StepCounter
from lightning_rl.data.collector import Collector
from lightning_rl.data.episodes import Episodes
from lightning_rl.envs.batched import BatchedEnv
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.goals.rules import SpareEnv
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.vectorize import make_training_envs
from lightning_rl.errors import InputError, RunError
from lightning_rl.nn.policy import Policy

Phase = Literal["collection", "evaluation"]

_FAILED = -(2**48)  # a count that no sum of the other ranks' steps makes up for


class TrainingEnvs:
    """This rank's training envs, in its own process or in workers.

    `call`, `get_attr` and `set_attr` are for callbacks, and work as on a Gymnasium vector env.

    Attributes:
        collectors: What steps the envs. Most algorithms have one.
    """

    def __init__(self) -> None:
        self.collectors: list[Collector] = []
        self._spares: list[SpareEnv] = []
        self._scheduled: list[BatchedEnv | SpareEnv] = []
        self._step = 0
        self._opened = ExitStack()

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call the method `name` of every env, and return the results in order.

        Args:
            name: A method of the env or of one of its wrappers.
            *args: Its arguments.
            **kwargs: Its keyword arguments.
        """
        return [result for envs in self._envs() for result in envs.call(name, args, kwargs)]

    def get_attr(self, name: str) -> list[Any]:
        """Return the attribute `name` of every env."""
        return self.call(name)

    def set_attr(self, name: str, value: object) -> None:
        """Set the attribute `name` of every env now, even in the middle of an episode."""
        copies: list[BatchedEnv | SpareEnv] = [*self._envs(), *self._spares]
        for envs in copies:
            envs.set_attr(name, value)

    def _envs(self) -> list[BatchedEnv]:
        if not self.collectors:
            raise InputError(
                "there are no training envs yet; the first hook that has them is "
                "on_train_epoch_start, which is called once"
            )
        return [collector.envs for collector in self.collectors]

    def open(
        self, env: EnvConfig, interface: EnvInterface, policy: Policy, local: LocalState
    ) -> Collector:
        """Build this rank's share of `env.num_envs`, and a collector that is saved in `local`."""
        ranks, seed = local.ranks, derive_seed(local.seed, "envs")
        count = ranks.share("env.num_envs", env.num_envs)
        indices = range(ranks.index * count, (ranks.index + 1) * count)
        envs = make_training_envs(
            env,
            interface,
            count,
            torch.device(ranks.device),
            derive_seed(seed, "building", indices[0]),
            local.saved("collector"),
        )
        self._manage(envs, env)
        generator = local.generator("collector/actions")
        collector = Collector(
            envs, policy, seed=seed, indices=indices, name=env.name, generator=generator
        )
        self.collectors.append(collector)
        return local.keep("collector", collector)

    def open_spare(self, env: EnvConfig, interface: EnvInterface) -> SpareEnv:
        """Build a copy that takes no steps, but whose attributes follow the training envs'."""
        spare = SpareEnv(env, interface.is_batched)
        self._manage(spare, env)
        self._spares.append(spare)
        return spare

    def _manage(self, envs: BatchedEnv | SpareEnv, config: EnvConfig) -> None:
        self._opened.enter_context(closing(envs))
        if config.schedule:
            self._scheduled.append(envs)
            envs.set_step(self._step)

    def include(self, other: "TrainingEnvs") -> None:
        """Also reach the envs that `other` has opened, such as a client's in a federation."""
        self.collectors += other.collectors
        self._spares += other._spares
        self._scheduled += other._scheduled
        self._opened.callback(other.close)

    def follow_schedule(self, env_steps: int) -> None:
        """Set the attributes in `env.schedule` to their values at this step."""
        self._step = env_steps
        for envs in self._scheduled:
            envs.set_step(env_steps)

    def take_episodes(self) -> Episodes:
        """The episodes that have ended since the last call."""
        return Episodes.join(collector.take_episodes() for collector in self.collectors)

    def close(self) -> None:
        """Close the envs. The collectors stay, so that the run can still be saved."""
        self._opened.close()

    def clear(self) -> None:
        """Close and forget the envs of an earlier run."""
        self.close()
        self.collectors, self._spares, self._scheduled = [], [], []


class OtherRankFailed(RunError):
    """An env failed on another rank, which raises the cause itself."""


class EnvGuard:
    """Stops every rank at the same point when an env fails on one, so that the run can be saved.

    Stepping envs changes no weight, so the last update is still whole after such a failure.

    Attributes:
        is_in_env: Whether env code may be running. Envs are also built and replayed at the start.
        failed_in: The phase in which an env failed, the same on all ranks.
    """

    def __init__(self, ranks: Ranks, steps: StepCounter, run_name: str) -> None:
        self.is_in_env = True
        self.failed_in: Phase | None = None
        self._ranks, self._steps, self._run_name = ranks, steps, run_name

    @contextmanager
    def stepping(self, phase: Phase) -> Iterator[None]:
        """Wrap code that steps envs. The next exchange between the ranks must be `total`."""
        try:
            try:
                self.is_in_env = True
                yield
            finally:
                self.is_in_env = False
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            steps = self._steps.env_steps
            error.add_note(f"This was in {phase} on {self._run_name}, after {steps:,} steps.")
            self._ranks.total(_FAILED)
            self.failed_in = phase
            raise

    def total(self, phase: Phase, count: int) -> int:
        """Sum `count` over the ranks, or raise if one of them has failed in `stepping`."""
        total = self._ranks.total(count)
        if total < 0:
            self.failed_in = phase
            raise OtherRankFailed(f"another rank's {phase} failed, and that rank reports why")
        return total

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Wrap an evaluation, after which the ranks learn whether all of them succeeded."""
        with self.stepping("evaluation"):
            yield
        self.total("evaluation", 0)
