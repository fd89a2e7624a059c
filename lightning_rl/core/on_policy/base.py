"""From a rollout to a batch with advantages; the update itself is each algorithm's own."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lightning_rl.core import scale
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.firing import rate_penalty
from lightning_rl.core.idle_keys import warn_if_set
from lightning_rl.core.on_policy import diagnostics
from lightning_rl.core.on_policy.batch import Batch
from lightning_rl.core.on_policy.rewards import DiscountedReturns
from lightning_rl.core.on_policy.settings import OnPolicySettings
from lightning_rl.data.agents import by_agent
from lightning_rl.data.rollout import Rollout
from lightning_rl.errors import SettingError
from lightning_rl.functional.chunks import in_chunks
from lightning_rl.functional.returns import episode_weights, generalized_advantages
from lightning_rl.functional.shapes import per_objective
from lightning_rl.nn.actor_critic import ActorCriticPolicy, Scores
from lightning_rl.nn.distributions import CategoricalHead, GaussianHead
from lightning_rl.nn.modes import evaluating
from lightning_rl.nn.normalization import RunningNormalizer
from lightning_rl.nn.optimizers import Adam, RMSprop
from lightning_rl.nn.spiking.body import firing_rates
from lightning_rl.nn.spiking.neurons import unrolled_spikes
from lightning_rl.nn.team import TeamPolicy

# Numbers in its observations. Up to this, the cost of a call outweighs that of the arithmetic.
_SMALL_ROLLOUT = 1024


class OnPolicy(Algorithm):
    """An actor-critic that learns from each rollout once, in a subclass's `update`."""

    measures_rewards_when = ("auto",)  # `true` alone is the running scale, with no baseline
    settings: OnPolicySettings
    takes_teams = True
    policy: ActorCriticPolicy | TeamPolicy
    probe: Tensor
    _rates: Tensor | None = None  # of a spiking actor's neurons, from `score` to `total_loss`

    def build(self) -> None:
        settings, interface = self.settings, self.interface
        if interface.time_limit and settings.warmup_steps >= interface.time_limit:
            raise SettingError(
                "algorithm.warmup_steps",
                f"algorithm.warmup_steps={settings.warmup_steps} leaves nothing to learn from, as "
                f"an episode of {interface.name} lasts at most {interface.time_limit} steps",
            )
        objectives, team = math.prod(interface.reward_shape), interface.team
        own: Any = {"agent_id": settings.agent_id} if team else {"objectives": objectives}
        self.policy = (TeamPolicy if team else ActorCriticPolicy)(
            interface.observation_space,
            interface.action_space,
            self.network,
            sigma=settings.sigma,
            initial_sigma=settings.initial_sigma,
            tanh_mean=settings.tanh_mean,
            normalize_values=settings.normalize_values,
            **own,
            **self.critic_options,
        )
        normalizer = (
            RunningNormalizer.by_group(team.sizes) if team else RunningNormalizer(objectives)
        )
        self.reward_normalizer = normalizer if settings.normalize_rewards else None
        probe = torch.from_numpy(interface.first_observation).unsqueeze(0)
        self.register_buffer("probe", probe, persistent=False)

    def start(self) -> None:
        super().start()
        team = self.interface.team
        each = (len(team.agents),) if team else self.interface.reward_shape
        shape = (self.collectors[0].envs.num_envs, *each)
        returns = DiscountedReturns(self.settings.gamma, shape, self.device)
        self._returns = self.local.keep("returns", returns)
        first = self.interface.first_critic_observation
        own = [torch.as_tensor(first, device=self.device)[None]] if self.policy.critic_input else []
        self._health = diagnostics.Health(self.policy, self.probe, *own)

    def _warn(self) -> None:
        super()._warn()
        settings = self.settings
        if settings.optimizer != "adam":
            warn_if_set(settings, ["betas"], "without algorithm.optimizer=adam")
        if settings.whole_episodes:
            warn_if_set(settings, ["rollout_steps"], "with algorithm.whole_episodes=true")
        if not self.interface.team:
            warn_if_set(settings, ["agent_id"], "on an env of one agent")
        kinds = {type(module) for module in self.policy.modules()}
        if CategoricalHead in kinds and GaussianHead not in kinds:
            warn_if_set(settings, ["sigma", "initial_sigma", "tanh_mean"], "on discrete actions")
        elif settings.sigma != "learned":
            warn_if_set(settings, ["initial_sigma"], "without algorithm.sigma=learned")

    def scale_warnings(self, rollout: int) -> Iterator[str]:
        yield from super().scale_warnings(rollout)
        if not self.settings.whole_episodes:
            key, updates = "lower algorithm.rollout_steps", self.updates_per_rollout(rollout)
            yield from scale.about_updates(self.total_steps, rollout, updates, key)

    def updates_per_rollout(self, steps: int) -> int:
        return 1

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        settings = self.settings
        actor, critic = self.policy.actor_parameters(), self.policy.critic_parameters()
        added = self.added_parameters(actor, critic)
        if settings.critic_lr is None:
            return [self._optimizer(actor + critic + added, settings.lr)]
        return [
            self._optimizer(actor + added, settings.lr),
            self._optimizer(critic, settings.critic_lr),
        ]

    def _optimizer(self, parameters: list[Any], lr: float) -> torch.optim.Optimizer:
        match self.settings.optimizer:
            case "adam":
                return Adam(parameters, lr, betas=self.settings.betas, eps=1e-5)
            case "rmsprop":
                return RMSprop(parameters, lr, eps=1e-5)
            case "sgd":
                return torch.optim.SGD(parameters, lr, foreach=True)

    def collect(self) -> Rollout:
        if self.settings.whole_episodes:
            return self.collectors[0].collect_episodes()
        return super().collect()

    def fewest_steps_per_rollout(self) -> int:
        whole = self.settings.whole_episodes
        return self.env.num_envs if whole else super().fewest_steps_per_rollout()

    def training_step(self, rollout: Rollout) -> None:
        self.follow_lr_schedule(self.settings.lr_schedule)
        batch = self.estimate(rollout)
        if self.rollout_size:  # or every env only reset, and momentum would move the weights
            self.update(batch)
            if self.is_reporting:
                self._diagnose(rollout, batch)
        # Last, so that the update sees observations just as the policy did when it acted.
        self.update_normalizer(rollout)

    def update(self, batch: Batch) -> None:
        """All the gradient steps that one rollout pays for."""
        raise NotImplementedError

    @property
    def capture_obstacle(self) -> str | None:
        """Why an update cannot be captured, if the settings already tell."""
        return "whole episodes differ in length" if self.settings.whole_episodes else None

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        """Further fields, `[time, env, ...]`, for `batch.extras`, beside the rollout's own."""
        return {}

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> Batch:
        """Values, advantages and weights for every step of `rollout`."""
        make_batch = self._make_batch
        if rollout.observation.numel() <= _SMALL_ROLLOUT and not self.capture_obstacle:
            make_batch = self.captures.get(make_batch, is_update=False)
        return make_batch(rollout, self._values_where_cut(rollout), self.extras(rollout))

    def _make_batch(
        self, rollout: Rollout, cut_value: Tensor | None, extras: dict[str, Tensor]
    ) -> Batch:
        settings, team = self.settings, self.interface.team
        steps = by_agent(rollout, team)
        value, next_value = self._values(rollout, cut_value)
        advantage = generalized_advantages(
            self._training_rewards(steps),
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
        value, target = self._for_critic(value, advantage + value, steps.valid)
        batch = Batch.from_rollout(
            rollout,
            value=value,
            advantage=advantage,
            target=target,
            weight=episode_weights(counted, per_episode=settings.weighting == "episodes"),
            extras=rollout.extras | extras,
            critic_observation=rollout.critic_observation,
            groups=team.sizes if team else None,
        )
        if self.policy.state_size:
            return batch._replace(state=rollout.state[0])
        if settings.whole_episodes:  # mostly padding, which is not worth its static shape
            return batch.map(lambda x, axis: rollout.flatten(x))
        return batch.map(lambda x, axis: x.flatten(0, 1))

    def _for_critic(self, value: Tensor, target: Tensor, valid: Any) -> tuple[Tensor, Tensor]:
        """Its last outputs and its new targets, in the units in which it learns."""
        if (normalizer := self.policy.value_normalizer) is None:
            return value, target
        value = normalizer.standardize(value)
        normalizer.update(target.reshape(-1, len(normalizer.mean)), self.ranks.sum, valid)
        return value, normalizer.standardize(target)

    def _values(self, rollout: Rollout, cut_value: Tensor | None) -> tuple[Tensor, Tensor]:
        """The value of each observation, and of the one that it really led to."""
        now, then = _critic_inputs(rollout)
        if rollout.observation.numel() <= _SMALL_ROLLOUT:  # one pass, not two
            values = self._value(
                *(torch.cat([x, y[-1:]]).flatten(0, 1) for x, y in zip(now, then, strict=True))
            )
        else:
            parts = [x.flatten(0, 1) for x in now], [x[-1] for x in then]
            values = torch.cat([self._value(*part) for part in parts])
        values = values.view(-1, rollout.reward.shape[1], *values.shape[1:])
        if cut_value is None:
            return values[:-1], values[1:]
        is_cut = per_objective(rollout.truncated, cut_value)
        return values[:-1], torch.where(is_cut, cut_value, values[1:])

    def _values_where_cut(self, rollout: Rollout) -> Tensor | None:
        """After a time limit the next row starts another episode, so its value will not do."""
        cut = rollout.truncated
        if not cut.any():
            return None
        values = self._value(*(x[cut] for x in _critic_inputs(rollout)[1]))
        return values.new_zeros(*cut.shape, *values.shape[1:]).index_put((cut,), values)

    def _value(self, *inputs: Tensor) -> Tensor:
        with evaluating(self.policy):
            return in_chunks(self.policy.value, *inputs)

    def _training_rewards(self, rollout: Rollout) -> Tensor:
        settings, reward = self.settings, rollout.reward
        if settings.reward_clip is not None:
            reward = reward.clamp(-settings.reward_clip, settings.reward_clip)
        if self.reward_normalizer is not None:
            reward = self.normalization.standardize(reward, rollout, settings.gamma)
            returns = self._returns.advance(rollout, reward)
            rows = returns.view(rollout.done.shape[:2].numel(), -1)
            self.reward_normalizer.update(rows, self.ranks.sum, rollout.valid)
            reward = self.reward_normalizer.rescale(reward)
        return reward * settings.reward_scale

    def score(self, batch: Batch) -> Scores:
        """The current policy's log-probabilities, entropies and values for `batch`."""
        steps: Any = batch.observation, batch.action, batch.action_mask, batch.state, batch.starts
        if batch.critic_observation is not None:
            steps += (batch.critic_observation,)
        if self.network.kind != "spiking" or not torch.is_grad_enabled():
            return self.policy.score(*steps)
        assert isinstance(self.policy, ActorCriticPolicy)
        with unrolled_spikes(self.policy.trunk, self.policy.actor) as spikes:
            scores = self.policy.score(*steps)
        self._rates = firing_rates(spikes, batch.weight) if spikes else None
        return scores

    def total_loss(self, policy_loss: Tensor, value_loss: Tensor, entropy: Tensor) -> Tensor:
        """`policy_loss + c_V * value_loss - c_H * entropy`."""
        settings = self.settings
        self.metrics.add("loss/policy", policy_loss)
        self.metrics.add("loss/value", value_loss)
        self.metrics.add("policy/entropy", entropy)
        loss = policy_loss.add(value_loss, alpha=settings.value_weight)
        if settings.entropy_weight:
            loss = loss.sub(entropy, alpha=settings.entropy_weight)
        if self._rates is not None:
            loss = loss + rate_penalty(self._rates, self.network.spiking, self.metrics)
            self._rates = None
        return loss

    def step(self, loss: Tensor) -> None:
        """One gradient step, clipped as the settings say."""
        settings = self.settings
        limits = (
            settings.max_grad_value,
            settings.critic_max_grad_value or settings.max_grad_value,
        )
        self.gradient_step(loss, max_norm=settings.max_grad_norm, max_values=limits)

    def _diagnose(self, rollout: Rollout, batch: Batch) -> None:
        with evaluating(self.policy):
            metrics = self._health(batch)
            if self.settings.histograms:
                steps = rollout.flatten(rollout.observation), rollout.flatten(rollout.state)
                metrics |= diagnostics.histograms(self.policy, *steps)
        metrics["schedule/lr"] = self.optimization.lr
        for name, value in metrics.items():
            self.metrics.add(name, value)


def _critic_inputs(rollout: Rollout) -> tuple[list[Tensor], list[Tensor]]:
    """The arguments of `policy.value`, for each step's start and for what it led to."""
    now = rollout.observation, rollout.state, rollout.critic_observation
    then = rollout.next_observation, rollout.next_state, rollout.next_critic_observation
    return [x for x in now if x is not None], [x for x in then if x is not None]
