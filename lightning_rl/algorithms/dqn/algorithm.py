"""Deep Q-learning (Mnih et al., 2015)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_rl.algorithms.dqn import one_hot
from lightning_rl.algorithms.dqn.federation_settings import KEY, FederationSettings
from lightning_rl.algorithms.dqn.settings import DQNSettings, QSettings
from lightning_rl.algorithms.dqn.variants import VARIANTS
from lightning_rl.core import lint
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.off_policy.base import OffPolicy
from lightning_rl.core.off_policy.targets import TargetUpdater, frozen_copy
from lightning_rl.core.signature import document_settings
from lightning_rl.data.checkpoint import SECTION, Checkpoint
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import SettingError
from lightning_rl.functional.q_learning import action_value
from lightning_rl.functional.quantiles import quantile_huber_loss
from lightning_rl.functional.returns import td_target
from lightning_rl.nn.q_policy import QPolicy
from lightning_rl.plugins import import_object
from lightning_rl.schema.convert import convert

_LOSSES: dict[str, Any] = {"huber": nn.functional.huber_loss, "squared": nn.functional.mse_loss}


@document_settings
class DQN(OffPolicy):
    """Fits Q to bootstrapped targets. Its `variant` says how it explores and bootstraps."""

    Settings: type = DQNSettings
    defaults: ClassVar[dict[str, Any]] = {"network": {"activation": "relu"}}
    settings: QSettings
    policy: QPolicy
    noise_group: str | int | None = None  # a federation's clients in one group redraw alike

    @classmethod
    def from_arguments(cls, *args: Any, **kwargs: Any) -> Algorithm:
        """With a `federation` section, make a `Federation` of learners of this class."""
        if not convert(FederationSettings | None, kwargs.get("federation"), KEY):
            return cls(*args, **kwargs)
        return import_object("lightning_rl.algorithms:Federation")(cls, *args, **kwargs)

    def inspect_env(self) -> EnvInterface:
        if getattr(self.settings, "federation", None):
            name = type(self).__name__
            raise SettingError(
                KEY,
                f"a {name} is one learner; from Python, train several with "
                f"lightning_rl.algorithms.Federation({name}, env, federation=...)",
            )
        interface = super().inspect_env()
        if self.settings.one_hot:
            one_hot.check(self.network, self.env, interface)
            one_hot.check_env(self.evaluator.env, self.evaluator.interface, "the env of eval")
            self.network = replace(self.network, normalize_observations=False)
        return interface

    def build(self) -> None:
        settings = self.settings
        self.variant = VARIANTS[settings.variant](settings)
        self.policy = self.make_policy(
            epsilon=settings.epsilon_end if settings.uses_epsilon else 0.0,
            dueling=settings.dueling,
            one_hot=settings.one_hot,
            **settings.joint_options(self.interface.action_space),
            **self.variant.policy_options(),
            **({"quantiles": settings.quantiles} if settings.quantiles else {}),
        )
        self.target = frozen_copy(self.policy)
        self.target.normalizer = self.policy.normalizer
        self.variant.attach(self.policy)

    def load_state(self, checkpoint: Checkpoint) -> None:
        """PHE's offsets are stored among the weights, but follow a change of `weight_noise`."""
        super().load_state(checkpoint)
        noise = self.settings.weight_noise
        saved = checkpoint[SECTION]["settings"].get("algorithm.weight_noise", noise)
        if saved != noise and not self.settings.redraw_every_steps:
            checkpoint["state_dict"].update(self.variant.state_dict(prefix="variant."))

    def reset_targets(self) -> None:
        self.target.load_state_dict(self.policy.state_dict())

    def make_policy(self, **options: Any) -> QPolicy:
        """Make the Q network. `options` are for the policy's constructor."""
        spaces = self.interface.observation_space, self.interface.action_space
        return self.variant.policy_class(*spaces, self.network, **options)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.variant.settings = self.settings
        weights = [p for p in self.policy.parameters() if p.requires_grad]
        return self.variant.optimizer(weights + self.added_parameters.besides(self, weights))

    def start(self) -> None:
        super().start()
        self.optimizer = self.optimization.optimizers[0]
        self.variant.start(self.local, self.optimizer)
        self._target_updater = TargetUpdater(self.target, self.policy)

    def _many_envs_warnings(self, rollout_steps: int) -> Iterator[str]:
        yield from super()._many_envs_warnings(rollout_steps)
        if self.settings.uses_epsilon:
            yield from lint.about_exploration(self.settings.epsilon_steps, rollout_steps)

    def epsilon(self) -> float:
        """The chance of a random action in the next rollout."""
        settings = self.settings
        if self.acts_at_random or not settings.uses_epsilon:
            return float(self.acts_at_random)
        done = min(self.env_steps / settings.epsilon_steps, 1) if settings.epsilon_steps else 1
        return settings.epsilon_start + done * (settings.epsilon_end - settings.epsilon_start)

    def behavior_policy(self) -> QPolicy:
        policy = self.policy
        epsilon = self.epsilon()
        if policy.epsilon != epsilon:
            policy.epsilon = epsilon
        return policy

    def evaluate(self) -> dict[str, float]:
        self.policy.epsilon = self.policy.options["epsilon"]  # as the saved policy will have it
        return super().evaluate()

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        if self.variant.settings is not self.settings:  # a callback has replaced them
            self.variant.settings = self.settings
        return self.variant.extras(rollout)

    def _observation_bytes(self, shares_frames: bool) -> float:
        return one_hot.BYTES if self.settings.one_hot else super()._observation_bytes(shares_frames)

    def _quantile_pairs(self) -> int:
        return self.policy.options["members"] * (self.settings.quantiles or 0) ** 2

    def _as_stored(self, rollout: Rollout) -> Rollout:
        rollout = super()._as_stored(rollout)
        if self.settings.one_hot:
            return one_hot.with_positions(rollout, self.policy, self.env.name)
        return rollout

    def redraw_seed(self) -> int:
        """The seed of PHE's next weight noise, which is the same on every rank."""
        seed = derive_seed(self.seed, "redraw", self.env_steps)
        return seed if self.noise_group is None else derive_seed(seed, self.noise_group)

    def learn(self) -> None:
        settings = self.settings
        if settings.summed_loss and self.variant.needs_data_size:
            self.variant.count_data(self.ranks.total(len(self.replay)))
        if settings.redraw_every_steps and self.crossed(settings.redraw_every_steps):
            self.variant.redraw(self.replay, self.redraw_seed())
        if self.crossed(settings.target_every_steps):
            self._target_updater.step(settings.tau)
        for _ in range(self.variant.steps_per_update):
            super().learn()
        if self.steps.is_report_due:
            self.metrics.add("schedule/epsilon", self.policy.epsilon)

    def update(self, batch: ReplayBatch) -> Tensor:
        return self.captured(self.train_minibatch)(batch, self.steps.is_report_due)

    def train_minibatch(self, batch: ReplayBatch, logs_diagnostics: bool) -> Tensor:
        """Take one gradient step, and return the sizes of the TD errors, `[batch]`.

        Args:
            batch: The sampled transitions.
            logs_diagnostics: Whether a report is due, for which the values are also logged.
        """
        errors, value, target = self.errors(batch)
        loss = self.variant.loss(errors, batch, self.policy)
        sizes = (target - value).abs().mean(0)
        self.metrics.add("loss/q", loss)
        if logs_diagnostics:
            self.metrics.add("value/q_mean", value.mean())
            self.metrics.add("value/td_error", sizes.mean())
            if len(value) > 1:
                self.metrics.add("value/member_std", value.std(0).mean())
        self.gradient_step(loss, max_norm=self.settings.max_grad_norm)
        return sizes

    def errors(self, batch: ReplayBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Compute the loss on each TD error.

        Returns:
            That loss, `[member, batch]`; and, with no gradient, the predictions and their targets.
        """
        with torch.no_grad():
            target = self.targets(batch)
        value = self.predictions(batch)
        if self.settings.quantiles:
            return quantile_huber_loss(value, target), value.detach().mean(0), target.mean(0)
        return _LOSSES[self.settings.loss](value, target, reduction="none"), value.detach(), target

    def predictions(self, batch: ReplayBatch) -> Tensor:
        """Q of the actions taken, `[member, batch]`, or its quantiles along one more first axis."""
        estimate = self.policy.quantiles if self.settings.quantiles else self.policy.values
        values = estimate(batch.observation, self.variant.generator)
        return action_value(values, self.policy.to_choice(batch.action))

    def targets(self, batch: ReplayBatch) -> Tensor:
        """Return the TD targets that `predictions` are fitted to, in the same shape.

        Args:
            batch: The sampled transitions. Their `discount` is zero after a termination.
        """
        variant = self.variant
        bootstrap = variant.next_quantiles if self.settings.quantiles else variant.next_value
        next_value = bootstrap(self.policy, self.target, batch)
        reward, discount = variant.reward(batch), batch.discount
        return td_target(reward.expand_as(next_value), discount.expand_as(next_value), next_value)
