"""Learning from a dataset, which takes the place of the training envs as the source of batches."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lightning_rl import trust
from lightning_rl.core.algorithm import Algorithm, EnvArgument
from lightning_rl.core.evaluation import Evaluator
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.schedules import Schedule
from lightning_rl.data.datasets.config import KEY, DatasetConfig
from lightning_rl.data.datasets.dataset import Dataset, Transitions
from lightning_rl.data.datasets.minari_reader import StoredDataset
from lightning_rl.data.memory import MemoryNeed
from lightning_rl.data.replay.mirror import fits_on_device
from lightning_rl.envs.config import NO_ENV, EnvConfig, overlay
from lightning_rl.envs.interface import EnvInterface, inspect_env
from lightning_rl.errors import SettingError
from lightning_rl.functional.chunks import rows_per_pass
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.bodies import check_is_stateless
from lightning_rl.nn.encoders import ConvEncoder
from lightning_rl.schema import Positive, PositiveInt, parse
from lightning_rl.schema.masking import unmask

logger = logging.getLogger(__name__)

# The likelihood of an action that never varies has no maximum, and would drown the others'.
_LOWEST_LOG_SIGMA = -5.0


@dataclass(frozen=True, kw_only=True)
class OfflineSettings:
    batch_size: PositiveInt = 256
    """Transitions in an update, over all devices."""
    lr: Positive | None = None
    """The learning rate. `null` is 3e-3, or 3e-4 with the Nature CNN, which needs less."""
    lr_schedule: Schedule = "linear"
    """`linear` takes the learning rates to zero at `total_steps`."""
    compile: bool = False
    """[Compile the update](fast-path.md#compiling) with torch."""


class Offline(Algorithm):
    """One batch is one minibatch of the dataset, and one step is one update on a subclass's `loss`.

    The env is only evaluated in, and there may be none. The policy is PPO's, which can go on
    from it. Every rank holds the whole dataset, and draws its own share of each minibatch.
    """

    Settings: type = OfflineSettings
    supports_recurrent = False
    supports_dataset = True
    settings: OfflineSettings
    policy: ActorCriticPolicy
    dataset: Dataset

    def __init__(
        self, env: EnvArgument | None = None, total_steps: int = 100_000, **arguments: Any
    ) -> None:
        super().__init__(self.complete_env(env, arguments.get("dataset")), total_steps, **arguments)

    @classmethod
    def complete_env(cls, env: Any, dataset: Any) -> Any:
        """Fill in what the dataset tells: its env, and whether `env.pixels` may skip frames."""
        env = cls._with_recorded_env(env, dataset)
        pixels = env.get("pixels") if isinstance(env, Mapping) else None
        if isinstance(pixels, Mapping) and "skip" not in pixels:
            stored = StoredDataset(cls._required(dataset))
            if stored.has_every_frame(parse(EnvConfig, env, "env")):
                return overlay(env, {"pixels": {"skip": 1}})
        return env

    @classmethod
    def _with_recorded_env(cls, env: Any, dataset: Any) -> Any:
        """`env` if it has an id. Otherwise it is laid over the dataset's, if that can be built."""
        if not isinstance(env, Mapping | None) or (env and env.get("id") is not None):
            return env
        given = {key: value for key, value in (env or {}).items() if key != "id"}
        stored = StoredDataset(cls._required(dataset))
        try:
            with stored.trusted():
                recorded = unmask(stored.env(with_wrappers="wrappers" not in given), given)
                if recorded:
                    inspect_env(parse(EnvConfig, recorded, "env"))
        except Exception as error:  # it was recorded elsewhere, with other packages
            if isinstance(error, trust.ImportRefused) and error.code_exists:
                advice = f"or give env.id, which is {NO_ENV} to train with no env"
                problem = f"records an env that cannot be used: {error}; {advice}"
                raise stored.config.error(problem) from None
            message = "the env that the dataset %s records cannot be built here: %s"
            logger.warning(message, stored.config.path, error)
            recorded = None
        return overlay(recorded or {"id": NO_ENV}, given)

    @classmethod
    def _required(cls, dataset: Any) -> DatasetConfig:
        if dataset is None:
            raise SettingError(KEY, f"{cls.__name__} learns from a dataset, so {KEY} is required")
        return parse(DatasetConfig, dataset, "dataset")

    def inspect_env(self) -> EnvInterface:
        stored = StoredDataset(self._required(self.dataset_config)).observing(self.env)
        space, evaluated = stored.observation_space, self.eval_config.env_config(self.env)
        if evaluated.id == NO_ENV:
            self.eval_config = replace(self.eval_config, episodes=0)
            env_has_mask = False
        else:
            env = inspect_env(evaluated)
            stored.check_spaces(env, f"; env.id={NO_ENV} trains with no env")
            space, env_has_mask = env.observation_space, env.has_action_mask
            self.evaluator = Evaluator(self.env, env, self.eval_config)
        self.dataset = stored.read(space, self.env.use_action_mask)
        self._checksum = _Checksum(stored.config, self.dataset.checksum())
        return EnvInterface(
            stored.config.path,
            space,
            stored.action_space,
            self.dataset.observation[0].numpy(),
            has_action_mask=env_has_mask or self.dataset.action_mask is not None,
        )

    def build(self) -> None:
        spaces = self.interface.observation_space, self.interface.action_space
        self.policy = ActorCriticPolicy(*spaces, self.network)
        check_is_stateless(self.policy.acting_layers(), self.network)

    @property
    def default_lr(self) -> float:
        """The learning rate that `lr: null` stands for."""
        is_large = any(isinstance(x, ConvEncoder) and x.is_nature for x in self.policy.modules())
        return 3e-4 if is_large else 3e-3

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights = [p for p in self.policy.parameters() if p.requires_grad]
        weights += self.added_parameters.besides(self, weights)
        return torch.optim.Adam(weights, self.settings.lr or self.default_lr, fused=True)

    def memory_needs(self, ranks: Ranks) -> Iterator[MemoryNeed]:
        yield self._minibatch_need(ranks)

    def start(self) -> None:
        """Prepare the dataset, in place of training envs."""
        self._order = self.local.generator("minibatches")
        self.local.keep("dataset", self._checksum)
        if fits_on_device(self.device, self.dataset.nbytes):
            self.dataset = self.dataset.to(self.device)
        normalizer = self.policy.normalizer
        if normalizer is not None and not self.env_steps:
            rows = self.dataset.observation.flatten(1)
            for part in rows.split(rows_per_pass(rows)):
                normalizer.update(part.to(self.device))

    def config_warnings(self) -> Iterator[str]:
        yield from super().config_warnings()
        if not hasattr(self, "evaluator"):
            yield "there is no env, so nothing is evaluated; env.id would name one"

    def min_rollout_steps(self) -> int:
        return 1

    def count_steps(self, batch: Transitions) -> int:
        return int(self.ranks.index == 0)  # the ranks make one update together

    def collect(self) -> Transitions:
        shape, order = [self.settings.batch_size // self.ranks.size], self._order
        steps = torch.randint(len(self.dataset), shape, generator=order, device=order.device)
        return self.dataset.transitions(steps, self.device)

    def training_step(self, batch: Transitions) -> None:
        """Follow the learning-rate schedule, and `update` on one minibatch."""
        self.optimization.follow_schedule(self.settings.lr_schedule)
        self.update(batch)
        if self.steps.is_report_due:
            self.metrics.add("schedule/lr", self.optimization.lr)

    def update(self, batch: Transitions) -> None:
        """Learn from one minibatch."""
        self.captured(self.train_minibatch)(batch)

    def train_minibatch(self, batch: Transitions) -> None:
        """Take one gradient step on `loss`."""
        self.gradient_step(self.loss(batch))
        with torch.no_grad():
            for log_sigma in self.policy.head.parameters():
                log_sigma.clamp_(min=_LOWEST_LOG_SIGMA)

    def loss(self, batch: Transitions) -> Tensor:
        """Return the scalar to minimise on a minibatch of the dataset.

        Args:
            batch: This rank's share of the minibatch. Its rewards are in the dataset's units.
        """
        raise NotImplementedError

    def log_prob(self, batch: Transitions) -> Tensor:
        """`log pi(a | s)` of the dataset's actions, `[batch]`."""
        policy = self.policy
        state = policy.initial_state(len(batch.action))
        outputs, _ = policy.actor_outputs(batch.observation, state)
        log_prob, entropy = policy.head.score(outputs, batch.action_mask, batch.action)
        self.metrics.add("policy/entropy", entropy.detach().mean())
        return log_prob


@dataclass(frozen=True)
class _Checksum:
    """Keeps a run from going on, under one name, with other data."""

    config: DatasetConfig
    value: int

    def state_dict(self) -> dict[str, Any]:
        return {"checksum": self.value}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved["checksum"] != self.value:
            raise self.config.error(
                "does not hold the steps that this run was learning from; to go on with other "
                "data, start a new run with init_from"
            )

    def load_from_ranks(self, states: list[dict[str, Any]], ranks: Ranks) -> None:
        self.load_state_dict(states[0])
