"""From a rollout to a batch with advantages; the update itself is each algorithm's own."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rl.core import lint
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.on_policy import diagnostics
from lightning_rl.core.on_policy.batch import Batch, ValueInput
from lightning_rl.core.on_policy.settings import OnPolicySettings
from lightning_rl.core.rewards import DiscountedReturns, RewardLayout, transform_rewards
from lightning_rl.data.checkpoint import SECTION, Checkpoint
from lightning_rl.data.rollout import Rollout
from lightning_rl.errors import SettingError
from lightning_rl.functional.returns import episode_weights, generalized_advantages
from lightning_rl.functional.shapes import per_objective
from lightning_rl.nn.actor_critic import ActorCriticPolicy, Scores
from lightning_rl.nn.distributions import GaussianHead
from lightning_rl.nn.modes import evaluating
from lightning_rl.nn.policy import critic_options
from lightning_rl.nn.team import TeamPolicy

# Up to this many elements in a rollout's observations, the overhead of a call dominates.
_SMALL_ROLLOUT = 1024


class OnPolicy(Algorithm):
    """An actor-critic that learns from each rollout once, and then drops it.

    `training_step` turns a `Rollout` into a `Batch` with `estimate`, and hands that to `update`,
    which a subclass writes from `score`, `total_loss` and `step`.
    """

    Settings: type = OnPolicySettings
    supports_teams = True
    supports_composite_actions = True
    settings: OnPolicySettings
    policy: ActorCriticPolicy | TeamPolicy

    def build(self) -> None:
        settings, interface = self.settings, self.interface
        if interface.time_limit and settings.warmup_steps >= interface.time_limit:
            raise SettingError(
                "algorithm.warmup_steps",
                f"algorithm.warmup_steps={settings.warmup_steps} leaves nothing to learn from, as "
                f"an episode of {interface.name} lasts at most {interface.time_limit} steps",
            )
        self.reward_layout = RewardLayout(interface)
        self.policy = self.make_policy(
            sigma=settings.sigma,
            initial_sigma=settings.initial_sigma,
            tanh_mean=settings.tanh_mean,
            normalize_values=settings.normalize_values,
            **critic_options(interface.critic_space),
        )
        normalizes = settings.normalize_rewards not in (False, "auto")
        self.reward_normalizer = self.reward_layout.normalizer() if normalizes else None

    def make_policy(self, **options: Any) -> ActorCriticPolicy | TeamPolicy:
        """Make the actor and the critic. `options` are for the policy's constructor."""
        env = self.interface
        arguments = env.observation_space, env.action_space, self.network
        if env.team:
            return TeamPolicy(*arguments, agent_id=self.settings.agent_id, **options)
        return ActorCriticPolicy(*arguments, objectives=math.prod(env.reward_shape), **options)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return one optimiser, or with `critic_lr` one for the actor and one for the critic."""
        settings = self.settings
        actor, critic = self.policy.actor_parameters(), self.policy.critic_parameters()
        added = self.added_parameters.besides(self, actor, critic)
        if settings.critic_lr is None:
            return [self._optimizer(actor + critic + added, settings.lr)]
        return [
            self._optimizer(actor + added, settings.lr),
            self._optimizer(critic, settings.critic_lr),
        ]

    def _optimizer(self, parameters: list[nn.Parameter], lr: float) -> torch.optim.Optimizer:
        match self.settings.optimizer:
            case "adam":
                return torch.optim.Adam(parameters, lr, self.settings.betas, eps=1e-5, fused=True)
            case "rmsprop":
                return torch.optim.RMSprop(parameters, lr, eps=1e-5, foreach=True)
            case "sgd":
                return torch.optim.SGD(parameters, lr, foreach=True)

    def start(self) -> None:
        super().start()
        shape = (self.collector.envs.num_envs, *self.reward_layout.shape)
        returns = DiscountedReturns(self.settings.gamma, shape, self.device)
        self._returns = self.local.keep("returns", returns)
        self._diagnostics = diagnostics.CriticDiagnostics(self.policy, self.interface)

    def collect(self) -> Rollout:
        if self.settings.whole_episodes:
            return self.collector.collect_episodes()
        return super().collect()

    def training_step(self, rollout: Rollout) -> None:
        """Turn `rollout` into a batch with `estimate`, and learn from that with `update`."""
        self.optimization.follow_schedule(self.settings.lr_schedule)
        self._seed_normalizer(rollout)
        batch = self.estimate(rollout)
        # Skip a rollout that is all resets: momentum would still move the weights.
        if self.steps.rollout_size:
            self.update(batch)
            if self.steps.is_report_due:
                self._log_diagnostics(rollout, batch)
        # Last, so that the update sees observations just as the policy did when it acted.
        self._update_statistics(rollout)

    def update(self, batch: Batch) -> None:
        """Update the policy on one rollout.

        Args:
            batch: All of this rank's steps. `batch.normalized` standardises the advantages, as the
                setting `normalize_advantages` asks, and `batch.split` gives minibatches.
        """
        raise NotImplementedError

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        """Return further tensors, `[time, env, ...]`, that each minibatch gets in `extras`.

        Args:
            rollout: The steps that have just been collected.
        """
        return {}

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> Batch:
        """Compute the values, advantages, value targets and weights of every step of `rollout`.

        Args:
            rollout: The steps that have just been collected.

        Returns:
            One row for each step, or for a recurrent policy one sequence for each env.
        """
        make_batch = self._make_batch
        if rollout.observation.numel() <= _SMALL_ROLLOUT and not self._eager_reason:
            make_batch = self.captures.get(make_batch, is_update=False)
        return make_batch(rollout, self._truncation_bootstrap_values(rollout), self.extras(rollout))

    def score(self, batch: Batch) -> Scores:
        """Run the current policy on `batch`.

        Returns:
            The log-probability of each action, the policy's entropy and the critic's value, each
            shaped as `batch.weight`.
        """
        self.policy.weigh_steps(batch.weight)
        return self.policy.score(
            batch.observation,
            batch.action,
            batch.action_mask,
            batch.state,
            batch.starts,
            batch.critic_observation,
        )

    def total_loss(self, policy_loss: Tensor, value_loss: Tensor, entropy: Tensor) -> Tensor:
        """Log the three scalars, and return `policy_loss + c_V * value_loss - c_H * entropy`.

        Args:
            policy_loss: The actor's loss, averaged with `batch.mean`.
            value_loss: The critic's, likewise. `c_V` is the setting `value_weight`.
            entropy: The policy's mean entropy. `c_H` is the setting `entropy_weight`.
        """
        settings = self.settings
        self.metrics.add("loss/policy", policy_loss)
        self.metrics.add("loss/value", value_loss)
        self.metrics.add("policy/entropy", entropy)
        loss = policy_loss.add(value_loss, alpha=settings.value_weight)
        return loss.sub(entropy, alpha=settings.entropy_weight) if settings.entropy_weight else loss

    def step(self, loss: Tensor) -> None:
        """Take one gradient step on the scalar `loss`, clipped as the settings say."""
        settings = self.settings
        limits = settings.max_grad_value, settings.critic_max_grad_value or settings.max_grad_value
        self.gradient_step(loss, max_norm=settings.max_grad_norm, max_values=limits)

    def min_rollout_steps(self) -> int:
        return self.env.num_envs if self.settings.whole_episodes else super().min_rollout_steps()

    def load_state(self, checkpoint: Checkpoint) -> None:
        """A fixed sigma is stored among the weights, but follows the settings if they change it."""
        super().load_state(checkpoint)
        if self.settings.sigma in ("learned", checkpoint[SECTION]["policy"]["options"]["sigma"]):
            return
        for name, head in self.named_modules():
            if isinstance(head, GaussianHead) and head.log_sigma is not None:
                checkpoint["state_dict"][f"{name}.log_sigma"] = head.log_sigma.detach().clone()

    @property
    def _eager_reason(self) -> str | None:
        """Why an update cannot be captured, if the settings already tell."""
        return "whole episodes differ in length" if self.settings.whole_episodes else None

    def _make_batch(
        self, rollout: Rollout, bootstrap: Tensor | None, extras: dict[str, Tensor]
    ) -> Batch:
        settings, steps = self.settings, self.reward_layout.split(rollout)
        value, next_value = self._values(rollout, bootstrap)
        advantage = generalized_advantages(
            self._bonus.add_to_rollout(self._training_rewards(steps), rollout),
            value,
            next_value,
            per_objective(steps.terminated, value),
            per_objective(steps.truncated, value),
            settings.gamma,
            settings.gae_lambda,
        )
        counted = steps.episode_step >= settings.warmup_steps
        if steps.valid is not None:
            counted &= steps.valid
        value, target = self._in_critic_units(value, advantage + value, steps.valid)
        batch = Batch.from_rollout(
            rollout,
            value=value,
            advantage=advantage,
            target=target,
            weight=episode_weights(counted, per_episode=settings.weighting == "episodes"),
            extras=rollout.extras | extras,
            groups=self.reward_layout.groups,
        )
        if self.policy.state_size:
            return batch._replace(state=rollout.state[0])
        if settings.whole_episodes:  # mostly padding, which is not worth its static shape
            return batch.map(lambda x, axis: rollout.flatten(x))
        return batch.map(lambda x, axis: x.flatten(0, 1))

    def _values(self, rollout: Rollout, bootstrap: Tensor | None) -> tuple[Tensor, Tensor]:
        """The value of each observation, and of the one that it led to."""
        now, last = ValueInput.before(rollout), ValueInput.after(rollout).map(lambda x: x[-1:])
        parts = [now, last]
        if rollout.observation.numel() <= _SMALL_ROLLOUT:  # one pass, not two
            parts = [now.map(lambda *both: torch.cat(both), last)]
        values = torch.cat(
            [part.map(lambda x: x.flatten(0, 1)).values(self.policy) for part in parts]
        )
        values = values.view(-1, rollout.reward.shape[1], *values.shape[1:])
        if bootstrap is None:
            return values[:-1], values[1:]
        truncated = per_objective(rollout.truncated, bootstrap)
        return values[:-1], torch.where(truncated, bootstrap, values[1:])

    def _truncation_bootstrap_values(self, rollout: Rollout) -> Tensor | None:
        """The value of each truncated episode's last observation, which no later row holds."""
        truncated, after = rollout.truncated, ValueInput.after(rollout)
        if self.interface.is_on_gpu:  # picking those rows would wait for it, so all are valued
            values = after.map(lambda x: x.flatten(0, 1)).values(self.policy)
            return values.unflatten(0, truncated.shape)
        if not truncated.any():
            return None
        values = after.map(lambda x: x[truncated]).values(self.policy)
        return values.new_zeros(*truncated.shape, *values.shape[1:]).index_put((truncated,), values)

    def _training_rewards(self, steps: Rollout) -> Tensor:
        scale = self.reward_normalizer and partial(self._scale_by_returns, steps)
        reward = transform_rewards(
            self.settings, steps.reward, steps.terminated, steps.valid, scale
        )
        if self.normalization is None:
            return reward
        returns = partial(self._returns.advance, steps)
        self.normalization.update(reward, steps.terminated, steps.valid, self.ranks.sum, returns)
        return self.normalization.convert_steps(reward, steps.terminated, steps.valid)

    def _scale_by_returns(self, rollout: Rollout, reward: Tensor) -> Tensor:
        """Divide by the running standard deviation of the discounted return."""
        assert self.reward_normalizer is not None
        rows = self._returns.advance(rollout, reward).view(rollout.done.shape[:2].numel(), -1)
        self.reward_normalizer.update(rows, self.ranks.sum, rollout.valid)
        return self.reward_normalizer.rescale(reward)

    def _in_critic_units(
        self, value: Tensor, target: Tensor, valid: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The old values and the new targets, standardised if `normalize_values` is on."""
        normalizer = self.policy.value_normalizer
        if normalizer is None:
            return value, target
        value = normalizer.standardize(value)
        normalizer.update(target.reshape(-1, len(normalizer.mean)), self.ranks.sum, valid)
        return value, normalizer.standardize(target)

    def _log_diagnostics(self, rollout: Rollout, batch: Batch) -> None:
        with evaluating(self.policy):
            metrics = self._diagnostics(batch)
            if self.settings.histograms:
                steps = rollout.flatten(rollout.observation), rollout.flatten(rollout.state)
                metrics |= diagnostics.histograms(self.policy, *steps)
        metrics["schedule/lr"] = self.optimization.lr
        for name, value in metrics.items():
            self.metrics.add(name, value)

    def _updates_per_rollout(self, rollout_steps: int) -> int:
        return 1

    def _many_envs_warnings(self, rollout_steps: int) -> Iterator[str]:
        yield from super()._many_envs_warnings(rollout_steps)
        if not self.settings.whole_episodes:
            updates, remedy = (
                self._updates_per_rollout(rollout_steps),
                "lower algorithm.rollout_steps",
            )
            yield from lint.about_updates(self.total_steps, rollout_steps, updates, remedy)
