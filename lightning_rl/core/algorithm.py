"""The base of every algorithm."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from lightning_rl.core.compiling import check_can_compile, compile_loss
from lightning_rl.core.evaluation import EvalConfig, Evaluator
from lightning_rl.core.loop import EnvStepModule
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.resumable import LocalState
from lightning_rl.core.streams import seeded_globals
from lightning_rl.data.checkpoint import FORMAT_VERSION, SECTION
from lightning_rl.data.collector import Collector
from lightning_rl.data.episodes import Episode, evaluation_statistics, training_statistics
from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface, inspect_env
from lightning_rl.envs.rewards import summed
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.vectorize import make_vector_env
from lightning_rl.errors import InputError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.optimizers import clip_gradient_norm
from lightning_rl.nn.policy import Policy
from lightning_rl.schema import NonNegativeInt, PositiveInt, parse, to_plain

_Loss = TypeVar("_Loss", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class _Budget:
    total_steps: PositiveInt
    seed: NonNegativeInt
    log_every_steps: PositiveInt | None


class Algorithm(EnvStepModule):
    """Gives each rank its envs and random streams, evaluates the policy, and resumes exactly.

    A subclass has a `Settings` dataclass, with `rollout_steps` unless it overrides collection.
    It makes `self.policy` in `build`, and writes `configure_optimizers` and `training_step`.

    The arguments are the sections of a config, as mappings or dataclasses. `env` may also be an
    id or a function that returns an env, and `settings` are the keys of the `algorithm` section.
    """

    Settings: ClassVar[type]
    defaults: ClassVar[dict[str, Any]] = {}  # for the other sections of the config
    takes_vector_rewards: ClassVar[bool] = False
    has_partial_losses: ClassVar[bool] = False  # some backward pass skips trainable parameters
    OwnEvaluator: ClassVar[type | None] = None  # plays and records, if the env is not Gymnasium's
    policy: Policy

    def __init__(
        self,
        env: Any,
        total_steps: int = 100_000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        **settings: Any,
    ) -> None:
        given = {"total_steps": total_steps, "seed": seed, "log_every_steps": log_every_steps}
        budget = parse(_Budget, given)
        evaluation: EvalConfig = self._section(EvalConfig, "eval", eval)
        eval_every_steps = evaluation.every_steps if evaluation.episodes else None
        super().__init__(budget.total_steps, eval_every_steps, budget.log_every_steps)
        self.seed = budget.seed
        self.settings: Any = parse(self.Settings, settings, "algorithm")
        self.network: NetworkConfig = self._section(NetworkConfig, "network", network)
        env = env if isinstance(env, EnvConfig | Mapping) else {"id": env}
        self.env: EnvConfig = self._section(EnvConfig, "env", env)
        self.eval_config = evaluation
        self.collectors: list[Collector] = []
        # Stepped without Lightning when it has nothing to add, as it costs a tenth of a small step.
        self.direct_optimizers: tuple[torch.optim.Optimizer, ...] = ()
        self.compiles: bool = getattr(self.settings, "compile", False)
        if self.compiles:
            check_can_compile(self.network)
        self._compiled: dict[Callable[..., Any], Any] = {}
        self._resumed: dict[str, Any] = {}
        self._open_envs = ExitStack()
        with seeded_globals(derive_seed(self.seed, "inspection")):
            self.interface = self.inspect()
        with seeded_globals(derive_seed(self.seed, "initial weights")):
            self.build()
        self.policy.expects_mask = self.interface.has_action_mask

    def _section(self, schema: type, key: str, given: Any) -> Any:
        if given is None or isinstance(given, Mapping):
            given = {**self.defaults.get(key, {}), **(given or {})}
        return parse(schema, given, key)

    def inspect(self) -> EnvInterface:
        """What the env takes and gives, or an `InputError` if this algorithm cannot train on it."""
        interface = inspect_env(self.env)
        if interface.reward_shape and not self.takes_vector_rewards:
            count = interface.reward_shape[0]
            raise InputError(
                f"{interface.name} pays a vector of {count} rewards, and {type(self).__name__} "
                "needs one number; scalarise it with weights, such as env.reward: "
                f"{summed(self.env.reward, count)}, or rank them with lexicographic_dqn"
            )
        self.evaluator = Evaluator(self.env, interface, self.eval_config)
        return interface

    def build(self) -> None:
        """Make `self.policy` and any other networks, for `self.interface` and `self.network`."""
        raise NotImplementedError

    def check(self, ranks: Ranks) -> None:
        """Refuse, before any work, counts that these ranks cannot split or memory cannot hold."""
        num_envs = ranks.share("env.num_envs", self.env.num_envs)
        codec = self.policy.observations
        # Two observations a step, in the collector's list and again in the rollout.
        step_bytes = 4 * codec.size * codec.dtype().itemsize + 16 * self.policy.state_size + 64
        steps = self.settings.rollout_steps * num_envs
        check_fits_in_memory("algorithm.rollout_steps", "one rollout", steps * step_bytes)

    def start(self) -> None:
        """Make this rank's own parts, each through `self.local` so that it is checkpointed."""
        count = self.ranks.share("env.num_envs", self.env.num_envs)
        first = self.ranks.index * count
        self.add_collector("collector", self.env, self.policy, range(first, first + count))

    def add_collector(self, name: str, env: EnvConfig, policy: Policy, indices: range) -> Collector:
        """A collector over new envs with these global indices; saved, reported and closed."""
        envs = make_vector_env(env, self.interface, len(indices))
        self._open_envs.enter_context(closing(envs))
        seed, generator = (
            derive_seed(self.local.seed, "envs"),
            self.local.generator(f"{name}/actions"),
        )
        collector = Collector(
            envs, policy, seed=seed, indices=indices, name=env.name, generator=generator
        )
        self.collectors.append(collector)
        return self.local.keep(name, collector)

    def collect(self) -> Any:
        return self.collectors[0].collect(self.settings.rollout_steps)

    def fewest_steps_per_rollout(self) -> int:
        return self.settings.rollout_steps * self.env.num_envs

    def compiled(self, loss: _Loss) -> _Loss:
        """One of this algorithm's methods, compiled if the setting `compile` says so.

        It should draw no random numbers, and of what changes between calls read only tensors.
        """
        if not self.compiles:
            return loss
        if loss not in self._compiled:
            self._compiled[loss] = compile_loss(loss, self.metrics)
        return self._compiled[loss]

    def descend(
        self,
        loss: Tensor,
        *optimizers: Any,
        max_norm: float | None = None,
        max_values: Sequence[float | None] = (),
    ) -> None:
        """One gradient step on `loss`, averaged over ranks, by the given optimisers or by all.

        Each optimiser's gradient is clipped to `max_norm`, and to its entry of `max_values`.
        """
        optimizers = optimizers or self.direct_optimizers or _as_tuple(self.optimizers())
        parameters = [
            [p for group in optimizer.param_groups for p in group["params"]]
            for optimizer in optimizers
        ]
        for parameter in itertools.chain(*parameters):
            parameter.grad = None
        if self.direct_optimizers:
            loss.backward()
        else:
            self.manual_backward(loss)  # without which the ranks would drift apart
        for own, limit in zip(parameters, max_values, strict=False):
            if limit is not None:
                nn.utils.clip_grad_value_(own, limit)
        for optimizer, own in zip(optimizers, parameters, strict=True):
            if max_norm is not None or self.is_reporting:
                self.metrics.add("norm/gradient", clip_gradient_norm(own, max_norm))
            optimizer.step()
            if optimizer in self.direct_optimizers:
                self.count_step()

    def _may_skip_autograd(self, stock: type, methods: Sequence[str]) -> bool:
        """Whether `methods` are still `stock`'s, uncompiled, and Lightning has nothing to add."""
        is_stock = all(getattr(type(self), x) is getattr(stock, x) for x in methods)
        return is_stock and not self.compiles and bool(self.direct_optimizers)

    def update_normalizer(self, rollout: Rollout) -> None:
        """Show the policy's normaliser, if it has one, every rank's observations."""
        if self.policy.normalizer is not None:
            observations = self.policy.flatten(rollout.flatten(rollout.observation))
            self.policy.normalizer.update(observations, self.ranks.sum)

    def take_training_statistics(self) -> dict[str, float]:
        own = [episode for collector in self.collectors for episode in collector.take_episodes()]
        return training_statistics(self.from_all_ranks(own))

    def evaluate(self) -> dict[str, float]:
        numbers = range(self.ranks.index, self.eval_config.episodes, self.ranks.size)
        own = self.evaluator.play(self.policy, derive_seed(self.seed, "evaluation"), numbers)
        return evaluation_statistics(self.from_all_ranks(own))

    def from_all_ranks(self, episodes: list[Episode]) -> list[Episode]:
        return list(itertools.chain(*self.ranks.gather(episodes)))

    def is_better(self, new: dict[str, float], best: dict[str, float]) -> bool:
        """Whether the `new` evaluation replaces the `best` so far; a tie goes to the newer."""
        return new["eval/return_mean"] >= best["eval/return_mean"]

    def config(self) -> dict[str, Any]:
        """The config of this experiment, as plain data."""
        return {
            "seed": self.seed,
            "total_steps": self.total_steps,
            "algorithm": {"class_path": to_plain(type(self)), **to_plain(self.settings)},
            "network": to_plain(self.network),
            "env": to_plain(self.env),
            "eval": to_plain(self.eval_config),
        }

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.check(self.ranks)

    def on_train_start(self) -> None:
        self.collectors = []
        is_direct = not self.needs_lightning_to_step()
        self.direct_optimizers = tuple(self.trainer.optimizers) if is_direct else ()
        self.local = LocalState(self.seed, self.ranks, self.env_steps, self._resumed.get("local"))
        self.start()
        self.local.restore()
        if self._resumed:
            self._apply_optimizer_settings()
        self._resumed = {}
        super().on_train_start()

    def _apply_optimizer_settings(self) -> None:
        """A restored optimiser brings its old learning rate, even if the config has a new one."""
        for restored, fresh in zip(self.trainer.optimizers, self.new_optimizers(), strict=True):
            for old, new in zip(restored.param_groups, fresh.param_groups, strict=True):
                old.update({key: value for key, value in new.items() if key != "params"})

    def new_optimizers(self) -> tuple[torch.optim.Optimizer, ...]:
        """`configure_optimizers` gives one optimiser or a list; schedules follow `progress`."""
        return _as_tuple(self.configure_optimizers())

    def teardown(self, stage: str) -> None:
        self._open_envs.close()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.check_finite(weights=True)
        checkpoint.pop("loops", None)  # a resumed run counts its remaining batches from zero
        checkpoint[SECTION] = {
            "format_version": FORMAT_VERSION,
            "config": self.config(),
            "policy": self.policy.blueprint(),
            "env_steps": self.env_steps,
            "train_seconds": self.train_seconds,
            "evaluated_at": self.evaluated_at,
            "metrics": dict(self.latest),
            "local": self.local.gather() if hasattr(self, "local") else None,
        } | checkpoint.get(SECTION, {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = self._resumed = checkpoint[SECTION]
        self.env_steps, self.train_seconds = saved["env_steps"], saved["train_seconds"]
        self.evaluated_at, self.latest = saved["evaluated_at"], dict(saved["metrics"])


def _as_tuple(one_or_more: Any) -> tuple[Any, ...]:
    return tuple(one_or_more) if isinstance(one_or_more, list | tuple) else (one_or_more,)
