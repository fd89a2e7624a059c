"""Deep Q-learning by one learner, which may be spread over ranks."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_rl.algorithms.dqn.numpy_gradient import NumpyGradient
from lightning_rl.algorithms.dqn.settings import QSettings
from lightning_rl.algorithms.dqn.variants import VARIANTS, Double, Langevin, Plain
from lightning_rl.core.off_policy.base import OffPolicy
from lightning_rl.core.off_policy.targets import Follower, frozen_copy
from lightning_rl.core.schedules import scheduled
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.data.rollout import Rollout
from lightning_rl.functional.q_learning import action_value
from lightning_rl.functional.returns import td_target
from lightning_rl.nn.q_policy import QPolicy

_LOSSES: dict[str, Any] = {"huber": nn.functional.huber_loss, "squared": nn.functional.mse_loss}


class QLearning(OffPolicy):
    """Fits Q to bootstrapped targets. How it explores, and from what, is up to its `variant`."""

    Settings: ClassVar[type] = QSettings
    defaults: ClassVar[dict[str, Any]] = {"network": {"activation": "relu"}}
    settings: QSettings
    policy: QPolicy

    def build(self) -> None:
        settings = self.settings
        self.variant = VARIANTS[settings.variant](settings)
        wanted = settings.epsilon_greedy
        self.uses_epsilon = self.variant.uses_epsilon if wanted is None else wanted
        self.policy = self.make_policy(
            epsilon=settings.epsilon_end if self.uses_epsilon else 0.0,
            dueling=settings.dueling,
            **self.variant.policy_options(),
        )
        self.target = frozen_copy(self.policy)
        self.target.normalizer = self.policy.normalizer
        self.variant.attach(self.policy)

    def make_policy(self, **options: Any) -> QPolicy:
        spaces = self.interface.observation_space, self.interface.action_space
        return self.variant.policy_class(*spaces, self.network, **options)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.variant.optimizer([p for p in self.policy.parameters() if p.requires_grad])

    def start(self) -> None:
        super().start()
        self.optimizer = (self.direct_optimizers or self.trainer.optimizers)[0]
        self.variant.start(self.local, self.optimizer)
        self._follower = Follower(self.target, self.policy)
        self._numpy_gradient = self._make_numpy_gradient()

    def _make_numpy_gradient(self) -> NumpyGradient | None:
        methods = ("update", "errors", "predictions", "targets", "descend")
        if not self._may_skip_autograd(QLearning, methods):
            return None
        is_simple = type(self.variant) in (Plain, Double, Langevin)
        if not is_simple or not NumpyGradient.suits(self.policy):
            return None
        double = isinstance(self.variant, Double)
        return NumpyGradient(self.policy, self.target, self.settings, double)

    def epsilon(self) -> float:
        """The chance of a random action in the next rollout."""
        settings = self.settings
        if self.is_warming_up or not self.uses_epsilon:
            return float(self.is_warming_up)
        done = min(self.env_steps / settings.epsilon_steps, 1) if settings.epsilon_steps else 1
        return settings.epsilon_start + done * (settings.epsilon_end - settings.epsilon_start)

    def behaviour(self) -> QPolicy:
        if self.policy.epsilon != (epsilon := self.epsilon()):  # a module is slow to assign to
            self.policy.epsilon = epsilon
        return self.policy

    def evaluate(self) -> dict[str, float]:
        self.policy.epsilon = self.policy.options["epsilon"]  # as the saved policy will have it
        return super().evaluate()

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        return self.variant.extras(rollout)

    def learn(self) -> None:
        settings = self.settings
        if self.crossed(settings.target_every_steps):
            self._follower.step(settings.tau)
        lr = scheduled(settings.lr, settings.lr_schedule, self.progress)
        self.optimizer.param_groups[0]["lr"] = lr
        for _ in range(self.variant.steps_per_update):
            super().learn()
        if self.is_reporting:
            self.metrics.add("schedule/lr", lr)
            self.metrics.add("schedule/epsilon", self.policy.epsilon)

    def update(self, batch: ReplayBatch) -> Tensor:
        if self._numpy_gradient:
            return self._update_in_numpy(self._numpy_gradient, batch)
        errors, value, target = self.compiled(self.errors)(batch)
        loss = self.variant.loss(errors, batch, self.policy)
        self.metrics.add("loss/q", loss)
        self.descend(loss, max_norm=self.settings.max_grad_norm)
        sizes = (target - value).abs_().mean(0)
        if self.is_reporting:
            self.metrics.add("value/q_mean", value.mean())
            self.metrics.add("value/td_error", sizes.mean())
            if len(value) > 1:
                self.metrics.add("value/member_std", value.std(0).mean())
        return sizes

    def _update_in_numpy(self, gradient: NumpyGradient, batch: ReplayBatch) -> Tensor:
        metrics, sizes = gradient(batch)
        for name, value in metrics.items():
            self.metrics.add(name, value)
        self.optimizer.step()
        self.count_step()
        return torch.from_numpy(sizes)

    def errors(self, batch: ReplayBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The loss on each TD error; and, with no gradient, the predictions and their targets."""
        with torch.no_grad():
            target = self.targets(batch)
        value = self.predictions(batch)
        return _LOSSES[self.settings.loss](value, target, reduction="none"), value.detach(), target

    def predictions(self, batch: ReplayBatch) -> Tensor:
        """Q of the actions taken, `[member, batch]`."""
        values = self.policy.values(batch.observation, self.variant.generator)
        return action_value(values, self.policy.to_choice(batch.action))

    def targets(self, batch: ReplayBatch) -> Tensor:
        """What `predictions` are fitted to."""
        next_value = self.variant.next_value(self.policy, self.target, batch)
        reward, discount = self.variant.reward(batch), batch.discount
        return td_target(reward.expand_as(next_value), discount.expand_as(next_value), next_value)
