"""Exploration bonuses: rewards that the agent gives itself, beside the env's."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from gymnasium import spaces
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor, nn

from lightning_rl.core.local_state import LocalState
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.schedules import Schedule, scheduled
from lightning_rl.core.steps import StepCounter
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.spaces import AgentSpaces
from lightning_rl.errors import InputError, SettingError
from lightning_rl.functional.chunks import in_chunks
from lightning_rl.nn.bodies import dense_body, linear
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.encoders import build_encoder
from lightning_rl.nn.normalization import RunningNormalizer, observation_normalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.plugins import Plugin
from lightning_rl.schema import NonNegative, Positive, PositiveInt
from lightning_rl.schema.convert import ARGUMENTS, convert

logger = logging.getLogger(__name__)

_KEY = "algorithm.bonus"
_BATCH_SIZE = 256  # of a bonus's own gradient steps
_RECENT_STEPS = 256


@dataclass(frozen=True, kw_only=True)
class BonusConfig:
    """The `algorithm.bonus` section, which has a `name` or a `class_path`."""

    name: Literal["rnd"] | None = None
    """A built-in bonus: `rnd` is random network distillation. `bonus: rnd` is short for it."""
    class_path: str | None = None
    """Your own `RewardBonus`."""
    init_args: dict[str, Any] = field(default_factory=dict, metadata=ARGUMENTS)
    """The arguments of its constructor, after the two spaces."""
    weight: NonNegative = 0.005
    """Multiplies the bonus, which is added to the reward after that is scaled."""
    weight_schedule: Schedule = "linear"
    """`linear` takes the weight to zero at `total_steps`, which leaves only the env's reward."""
    lr: Positive = 1e-3
    """The learning rate of the bonus's own parameters."""

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        return {"name" if isinstance(value, str) and value.isalnum() else "class_path": value}

    def __post_init__(self) -> None:
        if (self.name is None) == (self.class_path is None):
            raise SettingError(_KEY, f"{_KEY} needs either name: rnd or a class_path")


@dataclass(frozen=True, kw_only=True)
class BonusSettings:
    bonus: BonusConfig | None = None
    """Adds an [exploration bonus](bonuses.md), such as `{name: rnd}`."""


class Steps(NamedTuple):
    """Transitions, `[batch, ...]`. Observations are flat and scaled, as the policy reads them."""

    observation: Tensor
    action: Tensor
    next_observation: Tensor


class RewardBonus(nn.Module):
    """The base class of a bonus. Write `forward`, and `update` or `loss` if it learns.

    Its parameters and buffers are saved with the run.

    Args:
        observation_space: That of one env.
        action_space: That of one env.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        super().__init__()

    def forward(self, steps: Steps) -> Tensor:
        """Return each step's bonus, `[batch]`. With replay, this runs whenever a step is drawn.

        Args:
            steps: The observations, actions and next observations, each `[batch, ...]`.
        """
        raise NotImplementedError

    def update(self, steps: Steps, ranks: Ranks) -> None:
        """Add this rank's new steps to any counts or statistics. `ranks.sum` adds all ranks'.

        Args:
            steps: The observations, actions and next observations, each `[batch, ...]`.
            ranks: Sums over all ranks, so that their statistics stay equal.
        """

    def loss(self, steps: Steps) -> Tensor:
        """Return a loss for each new step, `[batch]`, that trains the module's parameters.

        Args:
            steps: The observations, actions and next observations, each `[batch, ...]`.
        """
        raise NotImplementedError


class RND(RewardBonus):
    """Random network distillation (Burda et al., 2019).

    A predictor learns the output of a fixed random network. Its error is large on unfamiliar
    observations. The bonus is that error, standardised by its recent mean and deviation: one that
    was always positive would reward avoiding the goal, or anything else that ends an episode.

    Args:
        observation_space: That of one env.
        action_space: That of one env.
        width: Of each hidden layer, and of the output.
    """

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, width: int = 64
    ) -> None:
        super().__init__(observation_space, action_space)
        width = convert(PositiveInt, width, f"{_KEY}.init_args.width")
        codec = ObservationCodec(observation_space)
        config = NetworkConfig(activation="relu", normalize_observations=True)

        def network() -> nn.Module:
            encoder, size = build_encoder(codec, config)
            body = dense_body(linear, size, [width, width], config)
            return nn.Sequential(*encoder, *body.layers, linear(width, width))

        self.predictor, self.target = network(), network().requires_grad_(False)
        observations = observation_normalizer(codec, config)
        assert observations is not None
        self.observations, self.errors = observations, RunningNormalizer(1)

    def forward(self, steps: Steps) -> Tensor:
        return self.errors(self.loss(steps).sqrt())

    def update(self, steps: Steps, ranks: Ranks) -> None:
        self.observations.update(steps.next_observation, ranks.sum)
        losses = in_chunks(lambda *fields: self.loss(Steps(*fields)), *steps)
        self.errors.count.clamp_(max=_RECENT_STEPS)  # so that older errors fade out
        self.errors.update(losses.sqrt().unsqueeze(1), ranks.sum)

    def loss(self, steps: Steps) -> Tensor:
        x = self.observations(steps.next_observation)
        return (self.predictor(x) - self.target(x)).square().mean(-1)


class Bonus:
    """What an algorithm calls to add a bonus to its rewards. This base class adds none."""

    changes_rewards = False

    def start(self, local: LocalState, steps: StepCounter) -> None:
        """Join the policy on its device, and the state that is saved with the run."""

    def learn(self, rollout: Rollout) -> None:
        """Learn from a new rollout."""

    def add(self, reward: Tensor, *steps: Tensor) -> Tensor:
        """Add the bonus to a reward, or to the first objective of a vector reward.

        Args:
            reward: `[batch]` or `[batch, objective]`.
            *steps: The observation, action and next observation, as a rollout stores them.
        """
        return reward

    def add_to_rollout(self, reward: Tensor, rollout: Rollout) -> Tensor:
        """Add the bonus to the rewards `[time, env, ...]` that are learned from `rollout`."""
        steps = reward, rollout.observation, rollout.action, rollout.next_observation
        return self.add(*(x.flatten(0, 1) for x in steps)).view_as(reward)


def make_bonus(settings: object, policy: Policy) -> Bonus:
    """Make the bonus that an algorithm's settings ask for."""
    config = getattr(settings, "bonus", None)  # a subclass may have a setting of its own so named
    return TrainedBonus(config, policy) if isinstance(config, BonusConfig) else Bonus()


class TrainedBonus(Bonus):
    """Trains a `RewardBonus` on each rollout, alike on every rank, and adds it to rewards.

    It has an optimiser of its own, so that it takes no part in the algorithm's gradient steps.
    """

    changes_rewards = True

    def __init__(self, config: BonusConfig, policy: Policy) -> None:
        if isinstance(policy.actions.space, AgentSpaces):
            raise SettingError(_KEY, f"{_KEY} is for an env of one agent, not for a team")
        path = config.class_path or f"{__name__}:RND"
        plugin = Plugin(class_path=path, init_args=config.init_args)
        self.module = plugin.build(policy.observations.space, policy.actions.space)
        if not isinstance(self.module, RewardBonus):
            raise SettingError(_KEY, f"{_KEY}: {path} is not a lightning_rl.algorithms.RewardBonus")
        self._parameters = [x for x in self.module.parameters() if x.requires_grad]
        if self._parameters and type(self.module).loss is RewardBonus.loss:
            problem = "has trainable parameters and no `loss`; write that, or freeze them"
            raise SettingError(_KEY, f"{_KEY}: {path} {problem}")
        self._config, self._policy = config, policy

    def start(self, local: LocalState, steps: StepCounter) -> None:
        self.module.to(self._policy.device)
        self._steps, self._weight = steps, torch.zeros((), device=self._policy.device)
        self._follow_schedule()
        self._optimizer = torch.optim.Adam(
            [{"params": self._parameters}], self._config.lr, fused=True
        )
        self._ranks = local.ranks
        local.keep("bonus", self)

    @torch.no_grad()
    def add(self, reward: Tensor, *steps: Tensor) -> Tensor:
        bonus = in_chunks(lambda *x: self._per_step(self.module, self._prepare(*x)), *steps)
        total = reward.clone()
        total.view(len(reward), -1)[:, 0].add_(bonus * self._weight)
        return total

    def learn(self, rollout: Rollout) -> None:
        """Update the bonus's statistics, and take one pass of gradient steps over `rollout`."""
        self._follow_schedule()
        fields = rollout.observation, rollout.action, rollout.next_observation
        steps = self._prepare(*map(rollout.flatten, fields))
        with torch.no_grad():
            self.module.update(steps, self._ranks)
        if not self._parameters:
            return
        (largest,) = self._ranks.largest(len(steps.action))
        count = math.ceil(largest / _BATCH_SIZE)
        for first in range(count):
            losses = self._per_step(self.module.loss, Steps(*(x[first::count] for x in steps)))
            loss = losses.sum() / max(len(losses), 1) / self._ranks.size
            gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
            for weight, gradient in zip(self._parameters, gradients, strict=True):
                weight.grad = self._ranks.sum(gradient.contiguous())
            self._optimizer.step()

    def _follow_schedule(self) -> None:
        """The weight is a tensor, so that the fast path need not record again when it changes."""
        config, progress = self._config, min(self._steps.env_steps / self._steps.total_steps, 1)
        self._weight.fill_(scheduled(config.weight, config.weight_schedule, progress))

    def _per_step(self, method: Callable[[Steps], object], steps: Steps) -> Tensor:
        """Call the module or its `loss`, and check that it gives one number for each step."""
        values, count = method(steps), len(steps.action)
        if not isinstance(values, Tensor) or values.shape not in ((count,), (count, 1)):
            name = f"{type(self.module).__name__}.{getattr(method, '__name__', 'forward')}"
            found = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(f"{name} must return a tensor [batch], here [{count}], not {found}")
        return values.reshape(count)

    def _prepare(self, observation: Tensor, action: Tensor, next_observation: Tensor) -> Steps:
        prepare = self._policy.prepare
        return Steps(prepare(observation).float(), action, prepare(next_observation).float())

    def state_dict(self) -> dict[str, Any]:
        state = {"module": self.module.state_dict(), "adam": self._optimizer.state_dict()["state"]}
        return move_data_to_device(state, "cpu")

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        before, now = (
            {name: getattr(x, "shape", None) for name, x in state.items()}
            for state in (saved["module"], self.module.state_dict())
        )
        if before != now:
            logger.warning("%s has other weights than in the checkpoint, and starts afresh", _KEY)
            return
        self.module.load_state_dict(saved["module"])
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": saved["adam"]})

    def load_from_ranks(self, states: list[dict[str, Any]], ranks: Ranks) -> None:
        self.load_state_dict(states[0])
