"""Parallelised Q-networks (Gallici et al., 2024): Q-learning with no replay and no target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_rl.core import lint
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.bonus import BonusSettings
from lightning_rl.core.joint_actions import JointActionSettings
from lightning_rl.core.on_policy.batch import Batch
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.rewards import RewardSettings, transform_rewards
from lightning_rl.core.schedules import Schedule
from lightning_rl.core.signature import document_settings
from lightning_rl.data.rollout import Rollout
from lightning_rl.functional.chunks import in_chunks
from lightning_rl.functional.losses import value_loss
from lightning_rl.functional.q_learning import action_value, best_value
from lightning_rl.functional.returns import lambda_returns
from lightning_rl.nn.modes import evaluating
from lightning_rl.nn.normalized_q import NormalizedQPolicy
from lightning_rl.schema import Fraction, Positive, PositiveInt, setting


@dataclass(frozen=True, kw_only=True)
class PQNSettings(BonusSettings, JointActionSettings, RewardSettings):
    q_lambda: Fraction = 0.95
    """The lambda of the Q(lambda) returns. 0 is one-step Q-learning."""
    learn_scale: bool = setting(True, resume="weights")
    """Multiply all values by one learned factor."""

    rollout_steps: PositiveInt = 64
    """Steps of each environment in a rollout."""
    epochs: PositiveInt = 4
    """Passes over each rollout."""
    batch_size: PositiveInt | None = 256
    """Steps in a minibatch, over all devices. `null` is the whole rollout."""

    lr: Positive = 2e-3
    """The learning rate."""
    lr_schedule: Schedule = "linear"
    """`linear` takes the learning rates to zero at `total_steps`."""
    max_grad_norm: Positive | None = 10.0
    """The limit on the norm of each optimiser's gradient."""

    epsilon_start: Fraction = 1.0
    """The chance of a random action at first."""
    epsilon_end: Fraction = 0.2
    """The chance of a random action at the end of its linear fall."""
    epsilon_fraction: Fraction = 0.2
    """The share of `total_steps` that the fall takes."""

    compile: bool = False
    """[Compile the update](fast-path.md#compiling) with torch."""


@document_settings
class PQN(Algorithm):
    """Fits a layer-normalised Q to the lambda-returns of each rollout, and then drops it."""

    Settings: type = PQNSettings
    defaults: ClassVar[dict[str, Any]] = {
        "network": {"activation": "relu", "layer_norm": True},
        "env": {"num_envs": 16},
    }
    supports_recurrent = False
    settings: PQNSettings
    policy: NormalizedQPolicy

    def build(self) -> None:
        spaces = self.interface.observation_space, self.interface.action_space
        epsilon, learn_scale = self.settings.epsilon_end, self.settings.learn_scale
        joint = self.settings.joint_options(self.interface.action_space)
        self.policy = NormalizedQPolicy(
            *spaces, self.network, epsilon=epsilon, learn_scale=learn_scale, **joint
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights = [p for p in self.policy.parameters() if p.requires_grad]
        weights += self.added_parameters.besides(self, weights)
        return torch.optim.Adam(weights, self.settings.lr, fused=True)

    def start(self) -> None:
        super().start()
        self._order = self.local.generator("minibatches")

    def epsilon(self) -> float:
        """The chance of a random action in the next rollout."""
        settings = self.settings
        steps = settings.epsilon_fraction * self.total_steps
        done = min(self.env_steps / steps, 1) if steps else 1
        return settings.epsilon_start + done * (settings.epsilon_end - settings.epsilon_start)

    def collect(self) -> Rollout:
        self.policy.epsilon = self.epsilon()
        return super().collect()

    def training_step(self, rollout: Rollout) -> None:
        """Compute the `targets` of `rollout`, and learn from them with `update`."""
        self.optimization.follow_schedule(self.settings.lr_schedule)
        self._seed_normalizer(rollout)
        if self.steps.rollout_size:  # on resets alone, momentum would still move the weights
            self.update(self._batch(rollout, self.targets(rollout)))
        self.metrics.add("schedule/epsilon", self.policy.epsilon)
        self.metrics.add("schedule/lr", self.optimization.lr)
        self._update_statistics(rollout)

    @torch.no_grad()
    def targets(self, rollout: Rollout) -> Tensor:
        """Q(lambda) returns, `[time, env]`, by the network as it was when it acted."""
        inputs = rollout.next_observation, rollout.next_action_mask
        with evaluating(self.policy):
            best = in_chunks(self._best_value, *(x.flatten(0, 1) for x in inputs if x is not None))
        ends = rollout.terminated, rollout.valid
        reward = transform_rewards(self.settings, rollout.reward, *ends)
        if self.normalization is not None:
            self.normalization.update(reward, *ends, self.ranks.sum)
            reward = self.normalization.convert_steps(reward, *ends)
        return lambda_returns(
            self._bonus.add_to_rollout(reward, rollout),
            best.view_as(rollout.reward),
            rollout.terminated,
            rollout.truncated,
            self.settings.gamma,
            self.settings.q_lambda,
        )

    def _best_value(self, observation: Tensor, mask: Tensor | None = None) -> Tensor:
        return best_value(self.policy.values(observation)[0], self.policy.allowed(mask))

    def update(self, batch: Batch) -> None:
        """Several epochs of minibatch steps towards those fixed targets."""
        count = self._minibatches(self.min_rollout_steps())
        train_minibatch = self.captured(self.train_minibatch)
        for _ in range(self.settings.epochs):
            shuffled = batch.shuffled(self._order).normalized(count, self.ranks, False)
            for minibatch in shuffled.split(count):
                train_minibatch(minibatch)

    def train_minibatch(self, batch: Batch) -> None:
        """Take one gradient step on `loss`."""
        self.gradient_step(self.loss(batch), max_norm=self.settings.max_grad_norm)

    def loss(self, batch: Batch) -> Tensor:
        """`(y - Q(s, a))^2 / 2`."""
        value = action_value(
            self.policy.values(batch.observation)[0], self.policy.to_choice(batch.action)
        )
        loss = batch.mean(value_loss(value, batch.target)) / 2
        self.metrics.add("loss/q", loss)
        self.metrics.add("value/q_mean", batch.mean(value.detach()))
        return loss

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        """Further fields, `[time, env, ...]`, for `batch.extras`, beside the rollout's own."""
        return {}

    def _batch(self, rollout: Rollout, target: Tensor) -> Batch:
        """Single steps; one that only reset an env has no weight."""
        unused = torch.zeros_like(target)
        batch = Batch.from_rollout(
            rollout,
            value=unused,
            advantage=unused,
            target=target,
            weight=torch.ones_like(target) if rollout.valid is None else rollout.valid.to(target),
            extras=rollout.extras | self.extras(rollout),
        )
        return batch.map(lambda x, axis: x.flatten(0, 1))

    def _minibatches(self, steps: int) -> int:
        return math.ceil(steps / (self.settings.batch_size or steps))

    def evaluate(self) -> dict[str, float]:
        self.policy.epsilon = self.settings.epsilon_end  # as the saved policy will have it
        return super().evaluate()

    def check_resources(self, ranks: Ranks) -> None:
        super().check_resources(ranks)
        if self.settings.batch_size is not None:
            ranks.share("algorithm.batch_size", self.settings.batch_size)

    def _many_envs_warnings(self, rollout_steps: int) -> Iterator[str]:
        yield from super()._many_envs_warnings(rollout_steps)
        remedy = "lower algorithm.rollout_steps"
        updates = self.settings.epochs * self._minibatches(rollout_steps)
        yield from lint.about_updates(self.total_steps, rollout_steps, updates, remedy)
        yield from lint.about_minibatches(self.settings.batch_size, rollout_steps)
