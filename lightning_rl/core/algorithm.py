"""The base of every algorithm."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from lightning_rl.core import idle_keys, scale
from lightning_rl.core.collecting import Collecting
from lightning_rl.core.evaluation import EvalConfig, Evaluator, evaluation_interface
from lightning_rl.core.loading import constructor_arguments
from lightning_rl.core.resumable import LocalState
from lightning_rl.core.streams import seeded_globals
from lightning_rl.data.checkpoint import FORMAT_VERSION, SECTION, read_checkpoint
from lightning_rl.data.datasets.config import DatasetConfig
from lightning_rl.data.episodes import evaluation_statistics
from lightning_rl.data.memory import shared_by
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface, inspect_env
from lightning_rl.envs.rewards import summed
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.spaces import space_to_plain
from lightning_rl.envs.vectorize import check_trainable
from lightning_rl.errors import InputError, SettingError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.spiking.config import spiking_defaults
from lightning_rl.nn.spiking.neurons import check_kernels
from lightning_rl.schema import NonNegativeInt, PositiveInt, parse, to_plain

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Budget:
    total_steps: PositiveInt
    seed: NonNegativeInt
    log_every_steps: PositiveInt | None
    fast_path: bool


class Algorithm(Collecting):
    """Gives each rank its envs and random streams, evaluates the policy, and resumes exactly.

    A subclass has a `Settings` dataclass, with `rollout_steps` unless it overrides collection.
    It makes `self.policy` in `build`, and writes `configure_optimizers` and `training_step`.

    The arguments are the sections of a config, as mappings or dataclasses. `env` may also be an
    id or a function that returns an env, and `dataset` a path. `settings` are the keys of the
    `algorithm` section.
    """

    Settings: ClassVar[type]
    defaults: ClassVar[dict[str, Any]] = {}  # for the other sections of the config
    can_remember: ClassVar[bool] = True  # it can train a network that has a memory
    takes_vector_rewards: ClassVar[bool] = False
    takes_teams: ClassVar[bool] = False  # it can train on a multi-agent env
    takes_dataset: ClassVar[bool] = False
    has_partial_losses: ClassVar[bool] = False  # some backward pass skips trainable parameters
    OwnEvaluator: ClassVar[type | None] = None  # plays and records, if the env is not Gymnasium's
    # A section of the settings that, when given, makes another class out of the one asked for.
    class_wrappers: ClassVar[dict[str, Callable[[type], type]]] = {}
    is_pretrained = False  # the run began with the weights of another run
    _keywords: dict[str, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_keywords"] = keywords  # a subclass's too; federation builds clients from them
        return self

    def __init__(
        self,
        env: Any,
        total_steps: int = 100_000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: Any = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        **settings: Any,
    ) -> None:
        given = {"total_steps": total_steps, "seed": seed, "log_every_steps": log_every_steps}
        budget = parse(_Budget, given | {"fast_path": fast_path})
        evaluation: EvalConfig = self._section(EvalConfig, "eval", eval)
        eval_every_steps = evaluation.every_steps if evaluation.episodes else None
        super().__init__(budget.total_steps, eval_every_steps, budget.log_every_steps)
        self.seed = budget.seed
        self.settings: Any = parse(self.Settings, settings, "algorithm")
        for key, wrap in self.class_wrappers.items():
            if getattr(self.settings, key, None):
                self.__class__ = wrap(type(self))
        self.dataset_config: DatasetConfig | None = None
        if dataset is not None:
            if not self.takes_dataset:
                raise SettingError(
                    "dataset",
                    "a dataset is for bc and iql, or for the replay buffer of a learner that is "
                    "not federated; to start ppo from one, give a checkpoint of bc as init_from",
                )
            self.dataset_config = parse(DatasetConfig, dataset, "dataset")
        self.network: NetworkConfig = self._section(NetworkConfig, "network", network)
        env = env if isinstance(env, EnvConfig | Mapping) else {"id": env}
        self.env: EnvConfig = self._section(EnvConfig, "env", env)
        self.eval_config = evaluation
        self.collectors, self.episode_listeners = [], []
        self._prepare_learning(budget.fast_path)
        self._doubts_rewards = False
        self._is_new_run = False  # after `load_from_checkpoint`: fitting starts at step 0
        self._resumed: dict[str, Any] = {}
        self._open_envs = ExitStack()
        with seeded_globals(derive_seed(self.seed, "inspection")):
            self.interface = self.inspect()
        self._decide_and_build(is_gymnasium=not self.OwnEvaluator)
        self.may_skip_steps |= self.interface.may_skip_steps
        if self.interface.is_single_instance and self._eval_every_steps:
            self._eval_every_steps = self.total_steps  # or it would cut every training episode

    def _section(self, schema: type, key: str, given: Any) -> Any:
        if given is None or isinstance(given, Mapping):
            given = {**self.defaults.get(key, {}), **(given or {})}
            if spiking := spiking_defaults(given, self.can_remember):
                given["spiking"] = {**spiking, **given.get("spiking", {})}
        return parse(schema, given, key)

    def inspect(self) -> EnvInterface:
        """What the env takes and gives, or an `InputError` if this algorithm cannot train on it."""
        interface = inspect_env(self.env)
        check_trainable(self.env, interface)
        if interface.team and not self.takes_teams:
            raise InputError(
                f"{interface.name} is a multi-agent env, which {type(self).__name__} cannot train "
                "on; use mappo, ppo or a2c"
            )
        if interface.reward_shape and not self.takes_vector_rewards:
            count = interface.reward_shape[0]
            raise InputError(
                f"{interface.name} pays a vector of {count} rewards, and {type(self).__name__} "
                "needs one number; scalarise it with weights, such as env.reward: "
                f"{summed(self.env.reward, count)}, or rank them with lexicographic_dqn or "
                "lexicographic_ppo"
            )
        evaluated = evaluation_interface(self.env, interface, self.eval_config)
        self.evaluator = Evaluator(self.env, evaluated, self.eval_config)
        return interface

    def reset_targets(self) -> None:
        """Make any target networks copies of the policy's, which has just been given weights."""

    @property
    def critic_options(self) -> dict[str, Any]:
        """For a policy's constructor: the space of the critic's own observation, if any."""
        space = self.interface.critic_space
        return {} if space is None else {"critic_space": space_to_plain(space)}

    def _derived_envs(self) -> list[EnvConfig]:
        return [self.eval_config.env_config(self.env)]

    def _warn(self) -> None:
        name, interface = self.env.name, self.interface
        idle_keys.warn_about_network(self.network, self.policy, self.defaults.get("network", {}))
        idle_keys.warn_about_workers(self.env, self._derived_envs())
        if interface.critic_space is not None and self.policy.critic_input is None:
            logger.warning(
                "%s has no use for the critic's observation of %s", type(self).__name__, name
            )
        if interface.is_single_instance and self._eval_every_steps:
            logger.warning(
                "%s allows one instance, so it is evaluated only when training ends", name
            )
        for key, points in self.env.schedule.items():
            if not np.array_equal(self.env.kwargs.get(key, points[0][1]), points[0][1]):
                logger.warning(
                    "env.schedule overwrites env.kwargs.%s; env.schedule.%s=[] would not", key, key
                )
        if self.collectors and self.env.num_envs >= scale.MANY_ENVS:
            for warning in self.scale_warnings(self.fewest_steps_per_rollout()):
                logger.warning("with env.num_envs=%d, %s", self.env.num_envs, warning)

    def evaluate(self) -> dict[str, float]:
        numbers = range(self.ranks.index, self.eval_config.episodes, self.ranks.size)
        seed = self.eval_config.episode_seed(self.seed, "evaluation")
        with self.env_guard.evaluating(self):
            own = self.evaluator.play(self.policy, seed, numbers)
            if self.interface.is_single_instance and self.trainer.state.fn == "fit":
                self.collectors[0].restart()  # those episodes were played on its env
        return evaluation_statistics(self.from_all_ranks(own))

    def is_better(self, new: dict[str, float], best: dict[str, float]) -> bool:
        """Whether the `new` evaluation replaces the `best` so far; a tie goes to the newer."""
        return new["eval/return_mean"] >= best["eval/return_mean"]

    def config(self) -> dict[str, Any]:
        """The config of this experiment, as plain data."""
        network, settings = map(to_plain, self._as_asked())
        return {
            "seed": self.seed,
            "total_steps": self.total_steps,
            "fast_path": self.fast_path,
            "algorithm": {"class_path": to_plain(type(self)), **settings},
            "network": network,
            "env": to_plain(self.env),
            "eval": to_plain(self.eval_config),
            "dataset": to_plain(self.dataset_config),
        }

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            if not self.eval_config.episodes:
                raise InputError("eval.episodes is 0, which leaves validation nothing to play")
            return
        with shared_by(self.trainer.num_devices):
            self.check(self.ranks)
        if self._is_new_run:
            self._is_new_run, self._resumed, self.latest = False, {}, {}
            self.env_steps, self.train_seconds, self.evaluated_at = 0, 0.0, 0

    def on_train_start(self) -> None:
        self.start_parts(self.seed, self._resumed.get("local"), is_resumed=bool(self._resumed))
        if self._resumed:
            self.count_step(self._resumed_gradient_steps - self.global_step)
        self._resumed = {}
        if self.ranks.index == 0:
            self._warn()
            for key, value in self._decision_tags().items():
                self._set_tag(key, value)
            self._doubts_rewards = self._leaves_rewards_unmeasured()
        super().on_train_start()

    def start_parts(self, seed: int, saved: dict[str, Any] | None, is_resumed: bool) -> None:
        """Start this rank's parts, from `saved` ones if there are any."""
        self.collectors = []
        self.captures = self.make_captures()
        check_kernels(self)
        self.optimization.learning_rates.start(is_resumed)
        self.local = LocalState(seed, self.ranks, self.env_steps, saved)
        self.start()
        self.local.restore()

    def teardown(self, stage: str) -> None:
        self._open_envs.close()
        self.captures.release()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.check_finite(weights=True)
        checkpoint.pop("loops", None)  # a resumed run counts its remaining batches from zero
        checkpoint[SECTION] = {
            "format_version": FORMAT_VERSION,
            "config": self.config(),
            "policy": self.policy.blueprint(),
            "normalization": dataclasses.asdict(self.normalization),
            "env_steps": self.env_steps,
            "train_seconds": self.train_seconds,
            "evaluated_at": self.evaluated_at,
            "metrics": dict(self.latest),
            "local": self.local.gather() if hasattr(self, "local") else None,
        } | checkpoint.get(SECTION, {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.adopt_decisions(checkpoint)
        saved = self._resumed = checkpoint[SECTION]
        self._keep_ignoring_masks(saved)
        self.env_steps, self.train_seconds = saved["env_steps"], saved["train_seconds"]
        self.evaluated_at, self.latest = saved["evaluated_at"], dict(saved["metrics"])
        self._is_new_run = False
        self._resumed_gradient_steps = checkpoint.get("global_step", 0)
        self.upgrade_checkpoint(checkpoint)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        strict: bool | None = None,
        **changes: Any,
    ) -> Self:
        """The saved algorithm, with any of its arguments changed, on the CPU by default.

        Fitting it starts a new run from these weights; `ckpt_path` resumes the old one.
        """
        changes.pop("weights_only", None)  # nothing in the file is ever run
        checkpoint = read_checkpoint(checkpoint_path)
        own = checkpoint.get(cls.CHECKPOINT_HYPER_PARAMS_KEY)  # from `save_hyperparameters`
        try:
            algorithm = cls(**(own or constructor_arguments(checkpoint)) | changes)
        except InputError as error:
            raise InputError(f"{checkpoint_path} does not make a {cls.__name__}: {error}") from None
        checkpoint.pop("optimizer_states", None)
        algorithm.on_load_checkpoint(checkpoint)
        algorithm.load_state_dict(checkpoint["state_dict"], strict=strict is not False)
        algorithm._is_new_run = True
        return algorithm.to(map_location or "cpu")
