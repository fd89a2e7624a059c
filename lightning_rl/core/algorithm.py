"""The base class of every algorithm. docs/architecture.md shows when each hook is called."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import pytorch_lightning as pl
import torch
from gymnasium import spaces
from torch import Tensor
from torch.optim import Optimizer

from lightning_rl import trust
from lightning_rl.core import lint
from lightning_rl.core.bonus import Bonus, make_bonus
from lightning_rl.core.capture import Captures, check_can_compile, check_is_method, live
from lightning_rl.core.evaluation import (
    EvalConfig,
    Evaluator,
    evaluation_interface,
    make_evaluator,
    play_in_best_mode,
)
from lightning_rl.core.hooks import AlgorithmCallback
from lightning_rl.core.lifecycle import Lifecycle
from lightning_rl.core.lightning_internals import trainer_of
from lightning_rl.core.loading import load_algorithm, restored_network, restored_settings
from lightning_rl.core.local_state import LocalState
from lightning_rl.core.loggers import ConfigLogging, set_tag
from lightning_rl.core.loop import Rollouts, StepLoop
from lightning_rl.core.metrics import MetricWindow
from lightning_rl.core.optimization import AddedParameters, Optimization
from lightning_rl.core.pending import PendingRows
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.rewards import RewardLayout, RewardNormalizer
from lightning_rl.core.run_state import RunState, return_progress_from_spawned_ranks
from lightning_rl.core.signature import SettingsSignature, check_setting_names, check_settings_class
from lightning_rl.core.steps import StepCounter
from lightning_rl.core.stock_callbacks import StockCallbacks
from lightning_rl.core.streams import seeded_globals
from lightning_rl.core.training_envs import EnvGuard, TrainingEnvs
from lightning_rl.data.checkpoint import SECTION, Checkpoint
from lightning_rl.data.datasets.config import DatasetConfig
from lightning_rl.data.episodes import Episode, Episodes, evaluation_statistics, training_statistics
from lightning_rl.data.memory import MemoryNeed, check_all_fit_in_memory
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.attributes import value_at
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface, inspect_env
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.rewards import scalarization_example
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.vectorize import check_trainable
from lightning_rl.errors import InputError, SettingError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.normalization import check_normalized_keys
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.spiking.config import spiking_defaults
from lightning_rl.schema import NonNegativeInt, PositiveInt, parse, to_plain

EnvArgument: TypeAlias = str | Callable[..., Any] | EnvConfig | Mapping[str, Any]
Method = TypeVar("Method", bound=Callable[..., Any])
Section = TypeVar("Section")

_LONGEST_DEFAULT_LOG_INTERVAL = 10_000


@dataclass(frozen=True, kw_only=True)
class _RunArguments:
    total_steps: PositiveInt
    seed: NonNegativeInt
    log_every_steps: PositiveInt | None
    fast_path: bool
    dataset: DatasetConfig | None


class Algorithm(pl.LightningModule):
    """A LightningModule whose dataloader steps envs. One batch is one whole rollout.

    A subclass declares a `Settings` dataclass, makes `self.policy` in `build`, and writes
    `configure_optimizers` and `training_step`. Step counting, logging, evaluation, DDP and exact
    resume come from the parts below and from callbacks, so none of Lightning's hooks needs
    `super()`. Our own hooks, such as `start`, do.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        **settings: The fields of `Settings`, which are the keys of the `algorithm` section.

    Attributes:
        settings: The checked `Settings`.
        network: The checked `network` section.
        interface: The env's spaces, and what else was found by trying it.
        policy: What acts, and what is evaluated, loaded and exported.
        normalization: The `baseline` and `spread` of its values, if they follow the rewards.
        steps: The run's position.
        ranks: This process's place among those of the run, and sums over all of them.
        local: What this rank saves in checkpoints: random streams, envs, replay. From `start` on.
        training_envs: This rank's envs.
        optimization: The optimisers and their learning rates. From `start` on.
        metrics: Takes numbers to average until the next report.
        latest: The last reported value of each metric.
        evaluations: The returns of every evaluation so far.
    """

    Settings: type
    """A frozen dataclass. It needs `rollout_steps`, unless `collect` is overridden."""
    defaults: ClassVar[dict[str, Any]] = {}
    """This algorithm's defaults for the other sections of a config."""
    has_partial_losses: ClassVar[bool] = False
    """Whether some loss leaves out trainable parameters, which DDP must be told."""
    supports_recurrent: ClassVar[bool] = True
    supports_vector_rewards: ClassVar[bool] = False
    supports_teams: ClassVar[bool] = False
    supports_games: ClassVar[bool] = False
    """Whether the env may be turn-based. The algorithm must then give its envs an opponent."""
    supports_composite_actions: ClassVar[bool] = False
    """Whether actions may be a `Dict` or a `Tuple`."""
    supports_dataset: ClassVar[bool] = False
    custom_evaluator: ClassVar[type | None] = None
    """Replaces `Evaluator` for a saved agent, if the env is not one of Gymnasium's kind."""

    __signature__ = SettingsSignature()
    policy: Policy
    normalization: RewardNormalizer | None
    _bonus: Bonus
    evaluator: Evaluator
    optimization: Optimization
    local: LocalState

    def __init__(
        self,
        env: EnvArgument,
        total_steps: int = 100_000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        given = {"total_steps": total_steps, "seed": seed, "log_every_steps": log_every_steps}
        run = parse(_RunArguments, given | {"fast_path": fast_path, "dataset": dataset})
        self.seed, self.fast_path, self.dataset_config = run.seed, run.fast_path, run.dataset
        check_settings_class(type(self), self.Settings)
        check_setting_names(self.Settings, settings)
        self.settings: Any = parse(self.Settings, settings, "algorithm")
        self._given_settings = set(settings)
        self.network = self._parse_section(NetworkConfig, "network", network)
        self.eval_config = self._parse_section(EvalConfig, "eval", eval)
        env = env if isinstance(env, EnvConfig | Mapping) else {"id": env}
        self.env = self._given_env = self._parse_section(EnvConfig, "env", env)
        if run.dataset and not self.supports_dataset:
            raise SettingError(
                "dataset",
                "a dataset is for bc and iql, or for the replay buffer of a learner that is "
                "not federated; to start ppo from one, give a checkpoint of bc as init_from",
            )
        if self._compiles:
            check_can_compile(self.network, self.fast_path)
        with seeded_globals(derive_seed(self.seed, "inspection")):
            self.env = self.adapt_env(self.env, self.settings)
            self.interface = self.inspect_env()
        self._check_action_space()

        self.steps = self._make_step_counter(run)
        self._set_ranks(Ranks())
        self.metrics = MetricWindow()
        self.latest: dict[str, float] = {}
        self.evaluations: list[dict[str, float]] = []
        self.episode_listeners: list[Callable[[int, str, Episodes], None]] = []
        self.training_envs = TrainingEnvs()
        self.captures = Captures(self.fast_path)
        self.added_parameters = AddedParameters()
        self.run_state = RunState(self)
        return_progress_from_spawned_ranks(self)
        self._pending = PendingRows()
        self.is_pretrained = False  # the run began with the weights of another run
        self._fast_path_tag: str | None = None

        parts = ObservationCodec(self.interface.observation_space).parts
        self._stacks_frames = self.network.encoder == "auto" and any(
            x.is_frame_stack for x in parts
        )
        if self._stacks_frames:  # which a policy's own `auto` would flatten
            self.network = replace(self.network, encoder="cnn")
        if not self.interface.team:
            check_normalized_keys(self.interface.observation_space, self.network)
        self._build_networks()

    # Hooks that an algorithm overrides, in the order in which they are first called.

    @classmethod
    def adapt_env(cls, env: EnvConfig, settings: Any) -> EnvConfig:
        """Return the `env` section with whatever these `settings` need, to train and to score.

        Args:
            env: The section as the user gave it.
            settings: The checked `Settings`.
        """
        return env

    def inspect_env(self) -> EnvInterface:
        """Try one copy of the env, and make `self.evaluator`.

        Returns:
            What the env takes and gives, which becomes `self.interface`.

        Raises:
            InputError: This algorithm cannot train on the env.
        """
        interface = inspect_env(self.env)
        check_trainable(self.env, interface)
        name = type(self).__name__
        if interface.is_turn_based and not self.supports_games:
            raise InputError(
                f"{interface.name} is a turn-based PettingZoo env (AECEnv), which {name} cannot "
                "train on; use ppo, or name the parallel_env of one whose agents all move at once"
            )
        if interface.team and not self.supports_teams:
            raise InputError(
                f"{interface.name} is a multi-agent env, which {name} cannot train on; use mappo, "
                "ppo or a2c"
            )
        if interface.reward_shape and not self.supports_vector_rewards:
            count = interface.reward_shape[0]
            example = scalarization_example(self.env.reward, count)
            raise InputError(
                f"{interface.name} returns a vector of {count} rewards, and {name} needs one "
                f"number; scalarise it with weights, such as env.reward: {example}, or rank them "
                "with lexicographic_dqn or lexicographic_ppo"
            )
        evaluated = evaluation_interface(self.env, interface, self.eval_config)
        self.evaluator = make_evaluator(self.env, evaluated, self.eval_config)
        return interface

    def build(self) -> None:
        """Make `self.policy` and any other networks, from `self.interface` and `self.network`.

        Initial weights are seeded. Loading a checkpoint may call this again.
        """
        raise NotImplementedError

    def check_resources(self, ranks: Ranks) -> None:
        """Refuse, before any work, sizes that `ranks` cannot split or memory cannot hold."""
        check_all_fit_in_memory(self.memory_needs(ranks))

    def memory_needs(self, ranks: Ranks) -> Iterator[MemoryNeed]:
        """Estimate the large allocations of one rank."""
        num_envs = ranks.share("env.num_envs", self.env.num_envs)
        # Two observations a step, in the rollout and again in its minibatches.
        step_bytes = 4 * self.policy.observation_bytes + 16 * self.policy.state_size + 64
        steps = self.settings.rollout_steps * num_envs
        yield MemoryNeed("algorithm.rollout_steps", "one rollout", steps * step_bytes)

    def min_rollout_steps(self) -> int:
        """A lower bound on the steps in one batch, over all ranks. It sizes the dataloader."""
        return self.settings.rollout_steps * self.env.num_envs

    def start(self) -> None:
        """Make what training needs on this rank, once the networks are on their device.

        This opens the training envs. Register further state with `self.local.keep` or
        `self.local.generator`: on a resume, it is restored when this method has returned.
        """
        interface = self.interface
        if self.policy.critic_input is None:  # then it need not be collected
            interface = replace(interface, critic_space=None)
        collector = self.training_envs.open(self.env, interface, self.policy, self.local)
        collector.act = self.captures.new(Policy.act, is_update=False)
        self.collector = collector
        self._bonus.start(self.local, self.steps)

    def config_warnings(self) -> Iterator[str]:
        """Yield a warning for each setting that is unlikely to do what the user meant."""
        yield from lint.unused_settings(self)
        yield from lint.about_run(self)
        if hasattr(self, "collector") and self.env.num_envs >= lint.MANY_ENVS:
            for warning in self._many_envs_warnings(self.min_rollout_steps()):
                yield f"with env.num_envs={self.env.num_envs}, {warning}"

    def collect(self) -> Any:
        """Return the next batch for `training_step`: by default a `Rollout` under the policy."""
        return self.collector.collect(self.settings.rollout_steps)

    def count_steps(self, batch: Any) -> int:
        """Return what this rank's `batch` adds to `env_steps`.

        Args:
            batch: What `collect` returned.
        """
        return batch.num_steps

    def training_statistics(self) -> dict[str, float]:
        """Summarise the episodes that ended since the last report, to log under `train/`."""
        episodes = self._gather_episodes(self.training_envs.take_episodes())
        return self.name_statistics(training_statistics(episodes), self.settings)

    @classmethod
    def name_statistics(cls, statistics: dict[str, float], settings: Any) -> dict[str, float]:
        """Return the statistics of some episodes, with names for what `adapt_env` added."""
        return statistics

    def evaluate(self) -> dict[str, float]:
        """Play `eval.episodes` episodes. Return their statistics, the same on every rank."""
        numbers = range(self.ranks.index, self.eval_config.episodes, self.ranks.size)
        seed = self.eval_config.episode_seed(self.seed, "evaluation")

        def play(greedy: bool) -> Episodes:
            with self.env_guard.evaluating():
                episodes = self.evaluator.play(self.policy, seed, numbers, greedy=greedy)
                if self.interface.is_single_instance and self.trainer.state.fn == "fit":
                    self.collector.restart()  # those episodes were played on the training env
            return Episodes.join(self.ranks.gather(episodes))

        episodes = play_in_best_mode(self.policy, self.eval_config, play, self._violation)
        mode = self.eval_config.mode_metrics(self.policy)
        statistics = evaluation_statistics(self._announce(Episodes.of(episodes)))
        return self.name_statistics(statistics, self.settings) | mode

    def is_better(self, new: Mapping[str, float], best: Mapping[str, float]) -> bool:
        """Whether the `new` evaluation replaces the `best` so far. A tie goes to the newer.

        Args:
            new: The metrics of the latest evaluation, by names such as `eval/return_mean`.
            best: Those of the evaluation that chose the present `best.ckpt`.
        """
        return new["eval/return_mean"] >= best["eval/return_mean"]

    def save_state(self, checkpoint: Checkpoint) -> None:
        """Add tensors or plain data, which all ranks share, to `checkpoint["lightning_rl"]`.

        Args:
            checkpoint: Lightning's checkpoint, to change in place. Every rank is called.
        """

    def load_state(self, checkpoint: Checkpoint) -> None:
        """Read what `save_state` wrote. The weights in `checkpoint` are loaded afterwards.

        Args:
            checkpoint: Lightning's checkpoint, on a resume or in `load_from_checkpoint`.
        """
        section = checkpoint[SECTION]
        self.policy.acts_greedily = section["policy"]["acts_greedily"]
        ignored_masks = self.interface.mask_source and not section["policy"]["expects_mask"]
        if ignored_masks and section["config"]["env"]["use_action_mask"]:  # so it goes on without
            self.interface = replace(self.interface, has_action_mask=False, mask_source=None)
            self.policy.expects_mask = False

    def reset_targets(self) -> None:
        """Copy the policy's weights to any target networks, after `init_from` has set them."""

    # What an algorithm calls.

    @property
    def env_steps(self) -> int:
        """The environment steps so far, over all ranks, including the current rollout."""
        return self.steps.env_steps

    @property
    def total_steps(self) -> int:
        """The count of `env_steps` at which training ends."""
        return self.steps.total_steps

    @property
    def train_seconds(self) -> float:
        """The time spent training so far, without evaluation."""
        return self.steps.train_seconds

    @property
    def progress(self) -> float:
        """The fraction of `total_steps` taken before the current rollout. Schedules follow it."""
        return self.steps.progress

    @property
    def env_configs(self) -> list[EnvConfig]:
        """The `env` section of every env that the run builds, evaluation's included."""
        return [self.env, self.eval_config.env_config(self.env)]

    def crossed(self, interval: int) -> int:
        """Count the multiples of `interval` environment steps that the current rollout reached.

        Args:
            interval: The environment steps, over all ranks, between two events.

        Returns:
            How many such events are due after this rollout. It is the same on every rank.
        """
        return self.steps.crossed(interval)

    def gradient_step(
        self,
        loss: Tensor,
        *optimizers: Optimizer,
        max_norm: float | None = None,
        max_values: Sequence[float | None] = (),
    ) -> None:
        """Take one gradient step: backward, average over ranks, clip, and step the optimisers.

        Args:
            loss: A scalar. The policy's auxiliary losses are added to it.
            *optimizers: Those to step. By default, all.
            max_norm: The limit on the norm of each optimiser's gradient.
            max_values: For each optimiser, the limit on every element of its gradient.
        """
        for name, value, weight in self.policy.auxiliary_losses():
            self.metrics.add(name, value)
            loss = loss + weight * value if weight else loss
        self.optimization.step(loss, optimizers, max_norm, max_values)

    def update_normalizer(self, rollout: Rollout) -> None:
        """Update the policy's observation statistics, if it has any, with every rank's rollout."""
        for field, normalizer in self.policy.normalizers().items():
            observations = getattr(rollout, field)
            if observations is None:
                continue
            rows = observations.flatten(0, 1).flatten(1)
            if not normalizer.is_auto:
                normalizer.update(rows, self.ranks.sum, rollout.valid)
            elif due := self._pending.add(field, self.steps, rollout.valid, rows):
                normalizer.update(due[0], self.ranks.sum, due[1])

    def captured(self, update: Method, eager_reason: str | None = None) -> Method:
        """Return a method of this algorithm on the fast path, which records and replays it.

        Args:
            update: A method that takes tensors, calls `gradient_step`, and returns detached tensors
                or nothing. It must not branch on a tensor's value.
            eager_reason: If given, the method runs as it is, and this is reported as the reason.
        """
        check_is_method(update, "captured")
        if self.optimization.hook_in_use:
            eager_reason = f"{self.optimization.hook_in_use} takes part in each gradient step"
        return self.captures.get(update, True, eager_reason, not self.optimization.hook_in_use)

    def compiled(self, loss: Method) -> Method:
        """Return a method through `torch.compile` if the setting `compile` is true, else as is."""
        return self.captures.compile(loss, self.metrics.keep_compiled) if self._compiles else loss

    def report(self, metrics: dict[str, float]) -> None:
        """Send `metrics` to the loggers now, against `env_steps`. `self.log` averages first.

        Args:
            metrics: A number for each name, such as `my/error`. Only those of rank 0 are recorded.
        """
        self.latest.update(metrics)
        self.run_state.curves.add(self.env_steps, metrics)
        if "eval/return_mean" in metrics:
            self.evaluations.append(
                {k: x for k, x in metrics.items() if k.startswith("eval/return")}
            )
        for recorder in self.loggers:
            recorder.log_metrics(metrics, step=self.env_steps)
            recorder.save()  # `CSVLogger` would wait for a step that is a round number
        if self.trainer.training and self.captures.describe() != self._fast_path_tag:
            self._fast_path_tag = self.captures.describe()
            set_tag(self.loggers, "fast_path", self._fast_path_tag)

    # Making an algorithm from a config or a checkpoint.

    @classmethod
    def from_arguments(cls, *args: Any, **kwargs: Any) -> "Algorithm":
        """Make the algorithm that a config describes, from the constructor's arguments."""
        return cls(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """Return the config of this experiment as plain data."""
        return {
            "seed": self.seed,
            "total_steps": self.total_steps,
            "fast_path": self.fast_path,
            "algorithm": {"class_path": to_plain(type(self)), **to_plain(self.settings)},
            "network": to_plain(self.network),
            "env": to_plain(self._given_env),
            "eval": to_plain(self.eval_config),
            "dataset": to_plain(self.dataset_config),
        }

    def restore_settings(self, checkpoint: Checkpoint, is_new_run: bool = False) -> None:
        """Where a setting is `auto`, or its default has changed, follow the checkpoint."""
        before = self.network, self.settings
        self.network = restored_network(self.network, checkpoint, self._stacks_frames)
        self.settings = restored_settings(
            self.settings, self._given_settings, checkpoint, is_new_run
        )
        if (self.network, self.settings) != before:
            self._build_networks()

    @classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str | None = None,
        strict: bool | None = None,
        allow_imports: trust.AllowImports = False,
        **changes: Any,
    ) -> Self:
        """Rebuild a saved algorithm with its weights.

        Fitting it starts a new run from those weights. Pass `ckpt_path` to `fit` to resume instead.

        Args:
            checkpoint_path: The file.
            map_location: The device to put the algorithm on. By default, the CPU.
            strict: False allows weights that are missing or left over.
            allow_imports: The modules, files or folders that a checkpoint from elsewhere may import
                code from, or True for any.
            **changes: Constructor arguments that replace the saved ones.
        """
        changes.pop("weights_only", None)  # the file is always read that way
        algorithm = load_algorithm(
            cls, checkpoint_path, strict is not False, allow_imports, changes
        )
        return algorithm.to(map_location or "cpu")

    # Lightning's side.

    @pl.LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: pl.Trainer | None) -> None:
        """Attach our callbacks. Unlike `configure_callbacks`, a subclass cannot forget this."""
        pl.LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if isinstance(trainer, pl.Trainer) and trainer.lightning_module is self:
            for callback in self._callbacks():
                callback.attach(trainer)

    def train_dataloader(self) -> Rollouts:
        sizes = self.min_rollout_steps(), self.interface.rows_per_step
        return Rollouts(self._next_batch, self.trainer, self.steps, *sizes)

    def val_dataloader(self) -> range:
        return range(1)  # one batch, which stands for a whole evaluation

    def validation_step(self, batch: int, batch_idx: int = 0) -> None:
        """Do nothing: `StepLoop` has just called `evaluate`."""

    def test_dataloader(self) -> range:
        return range(1)

    def test_step(self, batch: int, batch_idx: int = 0) -> None:
        """Do nothing, as in `validation_step`."""

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        return batch  # rollouts are made there

    @partial(live, can_wait=True)
    def log(self, name: str, value: Any, *args: Any, **options: Any) -> None:
        """Log as in Lightning. A number logged in training is averaged until the next report.

        Args:
            name: The metric's name.
            value: A number, or a tensor with one element.
            *args: Further arguments of `LightningModule.log`.
            **options: The same, by name. With another `reduce_fx`, nothing is averaged.
        """
        is_mean = not args and options.get("reduce_fx", "mean") == "mean"
        is_number = isinstance(value, int | float) or (
            isinstance(value, Tensor) and value.numel() == 1
        )
        is_training = getattr(trainer_of(self), "training", False)
        if is_mean and is_number and is_training and options.get("logger") is not False:
            self.metrics.add(name, value.reshape(()) if isinstance(value, Tensor) else value)
            options["logger"] = False
        options["batch_size"] = options.get("batch_size") or 1  # Lightning cannot find one
        super().log(name, value, *args, **options)

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.run_state.save(checkpoint)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        trainer = trainer_of(self)
        self.run_state.load(checkpoint, is_resumed=bool(trainer and trainer.state.fn == "fit"))

    # Private steps of the above.

    def _parse_section(self, schema: type[Section], key: str, given: object) -> Section:
        if given is None or isinstance(given, Mapping):
            values = {**self.defaults.get(key, {}), **(given or {})}
            spiking = spiking_defaults(values, self.supports_recurrent)
            given = values | {"spiking": spiking | values.get("spiking", {})} if spiking else values
        return parse(schema, given, key)

    def _check_action_space(self) -> None:
        space = self.interface.action_space
        is_supported = self.supports_composite_actions or self.interface.team
        if isinstance(space, spaces.Dict | spaces.Tuple) and not is_supported:
            raise InputError(
                f"{self.interface.name} has the actions {space}, which {type(self).__name__} "
                "cannot take; use ppo or a2c, or bc with a dataset"
            )

    @property
    def _compiles(self) -> bool:
        return getattr(self.settings, "compile", False)

    def _minibatch_need(self, ranks: Ranks) -> MemoryNeed:
        """Two observations a transition, stored and prepared, and each layer's outputs for them."""
        count = ranks.share("algorithm.batch_size", self.settings.batch_size)
        floats = 4 * self.policy.observations.size + 4 * sum(self.network.hidden) + 16
        return MemoryNeed("algorithm.batch_size", "one minibatch", 4 * count * floats)

    def _make_step_counter(self, run: _RunArguments) -> StepCounter:
        log_every = min(math.ceil(run.total_steps / 100), _LONGEST_DEFAULT_LOG_INTERVAL)
        eval_every = self.eval_config.every_steps if self.eval_config.episodes else None
        if eval_every and self.interface.is_single_instance:
            eval_every = run.total_steps  # each evaluation would cut the training episodes short
        return StepCounter(run.total_steps, run.log_every_steps or log_every, eval_every)

    def _set_ranks(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.env_guard = EnvGuard(ranks, self.steps, f"{self.env.name}, with seed {self.seed}")

    def _build_networks(self) -> None:
        with seeded_globals(derive_seed(self.seed, "initial weights")):
            self.build()
        self.policy.expects_mask = self.interface.has_action_mask
        adapts = getattr(self.settings, "adapts_reward_units", False)
        layout = RewardLayout(self.interface)
        self.normalization = RewardNormalizer(self.settings, layout) if adapts else None
        with seeded_globals(derive_seed(self.seed, "bonus")):
            self._bonus = make_bonus(self.settings, self.policy)

    def _update_statistics(self, rollout: Rollout) -> None:
        """Let the observation normaliser and any bonus learn from a new rollout."""
        self.update_normalizer(rollout)
        self._bonus.learn(rollout)

    def _seed_normalizer(self, rollout: Rollout) -> None:
        """Give `auto` its first statistics before the first update, whose inputs may be huge."""
        is_auto = self.network.normalize_observations not in (True, "vectors")
        if is_auto and not self.steps.previous_steps:
            self.update_normalizer(rollout)

    def _callbacks(self) -> list[AlgorithmCallback]:
        return [self.run_state, Lifecycle(self), ConfigLogging(), StepLoop(self), StockCallbacks()]

    def _make_optimization(self) -> None:
        optimizers = self.trainer.optimizers
        self.added_parameters.leave_to_later_optimizers(optimizers, self.run_state.resumed)
        self.optimization = Optimization(self, self.ranks, self.metrics, self.steps, self.fast_path)

    def _next_batch(self) -> Any:
        self.training_envs.follow_schedule(self.env_steps)
        for name, points in self.env.schedule.items():
            self.metrics.add(f"schedule/env/{name}", value_at(points, self.env_steps))
        with self.env_guard.stepping("collection"):
            batch = self.collect()
        self.run_state.curves.add_rewards(batch, self.interface.team)
        return batch

    def _many_envs_warnings(self, rollout_steps: int) -> Iterator[str]:
        """What is amiss in the settings, with many envs and this many steps in a rollout."""
        yield from lint.about_vector_version(self.env, self.interface)
        yield from lint.about_evaluation(self.steps, rollout_steps)

    def _violation(self, episodes: Sequence[Episode]) -> float:
        """How far these episodes are beyond a constraint, such as a cost limit."""
        return 0.0

    def _gather_episodes(self, episodes: Sequence[Episode]) -> Episodes:
        """Every rank's episodes."""
        return self._announce(Episodes.join(self.ranks.gather(episodes)))

    def _announce(self, episodes: Episodes) -> Episodes:
        for listener in self.episode_listeners:
            listener(self.env_steps, "train" if self.trainer.training else "eval", episodes)
        return episodes
