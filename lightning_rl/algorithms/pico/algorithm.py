"""PICO (Li et al., "Multi-Agent Path Finding with Prioritized Communication Learning", 2022)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_rl.algorithms.pico.collector import FleetCollector, FleetRollout
from lightning_rl.algorithms.pico.evaluation import FleetEvaluator
from lightning_rl.algorithms.pico.settings import ENV_ID, PicoSettings, read_task, refuse_changes
from lightning_rl.core.algorithm import Algorithm, EnvArgument
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.signature import document_settings
from lightning_rl.data.episodes import evaluation_statistics, training_statistics
from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.functional.losses import policy_gradient_loss, value_loss
from lightning_rl.functional.returns import generalized_advantages
from lightning_rl.mapf.grid import count_actions
from lightning_rl.mapf.network import Heads
from lightning_rl.mapf.policy import PicoPolicy
from lightning_rl.mapf.render import gif
from lightning_rl.mapf.sight import DEFAULT_SIGHT
from lightning_rl.mapf.spaces import agent_observation_space
from lightning_rl.mapf.task import MAX_STEPS
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.precision import full_precision
from lightning_rl.schema import to_plain

_WHY_EAGER = "pico's rollouts differ in length, and it clusters its agents on the host"


@document_settings
class PICO(Algorithm):
    """One gradient step on each rollout: a demonstration, or the policy's own play.

    Its own play is learned from by RL, by the expert's labels for the states it met, or by both.
    An environment step is one step of one world, however many agents it holds.
    """

    Settings = PicoSettings
    custom_evaluator = FleetEvaluator
    defaults: ClassVar[dict[str, Any]] = {
        "env": {"id": ENV_ID, "num_envs": 16},
        # Sampling is what breaks the symmetry between two agents in each other's way.
        "eval": {"greedy": False, "every_steps": 50_000, "episodes": 50, "num_envs": 50},
    }
    has_partial_losses = True  # RL leaves the priority head alone
    policy: PicoPolicy

    def __init__(
        self, env: EnvArgument | None = None, total_steps: int = 100_000, **arguments: Any
    ) -> None:
        super().__init__(env or {}, total_steps, **arguments)

    def inspect_env(self) -> EnvInterface:
        refuse_changes("network", self.network, NetworkConfig())
        self.network = replace(self.network, normalize_observations=False)  # it is at unit scale
        self.task = read_task(self.env)
        self.fleet_evaluator = FleetEvaluator(self.env, self.eval_config)
        actions = count_actions(self.task.diagonal)
        space = agent_observation_space(self.task.sight, actions)
        return EnvInterface(
            ENV_ID, space, spaces.Discrete(actions), np.zeros(spaces.flatdim(space))
        )

    def build(self) -> None:
        options = self.settings.network_options(self.task.sight)
        if self.task.sight != DEFAULT_SIGHT:
            options["sight"] = to_plain(self.task.sight)
        both_spaces = self.interface.observation_space, self.interface.action_space
        self.policy = PicoPolicy(*both_spaces, self.network, diagonal=self.task.diagonal, **options)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.settings
        return torch.optim.NAdam(self.parameters(), settings.lr, settings.betas, foreach=True)

    def check_resources(self, ranks: Ranks) -> None:
        self.fleet_evaluator.check(self.policy)
        agents = ranks.share("env.num_envs", self.env.num_envs) * self.task.agents
        step_bytes = 8 * self.policy.observations.size + 16 * self.task.agents
        tables = 4 * math.prod(self.task.shape)
        if self.task.lifelong:
            tables += 4 * (self.env.max_episode_steps or MAX_STEPS)
        size = agents * (self.settings.rollout_steps * step_bytes + tables)
        check_fits_in_memory("env.num_envs", "one rollout", size)

    def start(self) -> None:
        self.policy.acts_greedily = self.eval_config.greedy is True
        collector = FleetCollector(
            self.policy,
            self.task,
            self.settings,
            worlds=self.ranks.share("env.num_envs", self.env.num_envs),
            max_steps=self.env.max_episode_steps or MAX_STEPS,
            seed=derive_seed(self.local.seed, "worlds", self.ranks.index),
            generator=self.local.generator("actions"),
        )
        self.fleet = self.local.keep("fleet", collector)
        self._imitation_generator = self.local.generator("imitation", same_on_all_ranks=True)

    def min_rollout_steps(self) -> int:
        return self.env.num_envs

    def collect(self) -> FleetRollout:
        generator = self._imitation_generator
        sample = torch.rand((), generator=generator, device=generator.device).item()
        is_priming = self.env_steps < self.settings.priming_steps
        return self.fleet.collect(is_priming or sample < self.settings.imitation_probability)

    def training_step(self, rollout: FleetRollout) -> None:
        self.captured(self.train_rollout, _WHY_EAGER)(rollout)

    def train_rollout(self, rollout: FleetRollout) -> None:
        """Take one gradient step, by imitation or by reinforcement as the rollout was played."""
        heads, memory = self.policy.net(*rollout.observation, rollout.memory)
        heads = Heads(*(full_precision(head) for head in heads))
        self.fleet.finish_rollout(memory)
        self.metrics.add("imitation/share", float(rollout.is_demonstration))
        weights = {
            self.imitation_loss: 1.0 if rollout.is_demonstration else self.settings.relabel_weight,
            self.reinforcement_loss: 0.0 if rollout.is_demonstration else self.settings.rl_weight,
        }
        losses = [weight * loss(heads, rollout) for loss, weight in weights.items() if weight]
        if not losses:
            return
        lr = self.settings.lr_at(self.progress * self.total_steps, self.progress)
        self.optimization.learning_rates.scale(lr / self.settings.lr, "algorithm.lr_decay_steps")
        self.metrics.add("train/lr", self.optimization.lr)
        self.gradient_step(torch.stack(losses).sum(), max_norm=self.settings.max_grad_norm)

    def imitation_loss(self, heads: Heads, rollout: FleetRollout) -> Tensor:
        """Compute the cross-entropy with the expert's moves and priorities.

        Args:
            heads: The network's outputs for each step of `rollout`.
            rollout: Steps with the expert's labels.
        """
        mean = self._averager(rollout)
        assert rollout.expert_probs is not None
        assert rollout.priority_label is not None
        target = rollout.expert_probs
        imitation = mean("loss/imitation", -(target * heads.policy.log_softmax(-1)).sum(-1))
        priority = mean("loss/priority", _cross_entropy(heads.priority, rollout.priority_label))
        mean("imitation/action_accuracy", heads.policy.argmax(-1) == target.argmax(-1))
        mean("imitation/priority_accuracy", (heads.priority > 0) == rollout.priority_label)
        mean("imitation/priority_label_mean", rollout.priority_label)
        return imitation + self.settings.priority_weight * priority

    def reinforcement_loss(self, heads: Heads, rollout: FleetRollout) -> Tensor:
        """Compute the actor-critic loss, plus those of the auxiliary heads.

        Args:
            heads: The network's outputs for each step of `rollout`.
            rollout: Steps that the policy played.
        """
        settings, mean = self.settings, self._averager(rollout)
        assert rollout.next_value is not None
        value = heads.value.detach()
        advantage = generalized_advantages(
            settings.reward_scale * rollout.reward,
            value,
            rollout.next_value,
            rollout.terminated,
            rollout.truncated,
            settings.gamma,
            settings.gae_lambda,
        )
        log_probs = heads.policy.log_softmax(-1)  # masked, as it was when the action was drawn
        log_prob = log_probs.gather(-1, rollout.action[..., None]).squeeze(-1)
        gradient = policy_gradient_loss(log_prob, advantage / settings.reward_scale)
        _, _, valid, _ = rollout.observation
        terms = {
            "policy": (1.0, gradient),
            "value": (settings.value_weight, value_loss(heads.value, value + advantage)),
            "entropy": (-settings.entropy_weight, -(log_probs.exp() * log_probs).sum(-1)),
            "valid": (settings.valid_weight, _cross_entropy(heads.unmasked, valid).mean(-1)),
            "blocking": (settings.blocking_weight, _cross_entropy(heads.blocking, rollout.blocked)),
            "on_goal": (settings.on_goal_weight, _cross_entropy(heads.on_goal, rollout.on_goal)),
        }
        return torch.stack([w * mean(f"loss/{name}", x) for name, (w, x) in terms.items()]).sum()

    def _averager(self, rollout: FleetRollout) -> Callable[[str, Tensor], Tensor]:
        """A function that averages `[T, B, N]` values over the live steps, and logs the result."""
        weight = rollout.live.float() / rollout.live.sum()

        def mean(name: str, values: Tensor) -> Tensor:
            result = (weight * values).sum()
            self.metrics.add(name, result)
            return result

        return mean

    def training_statistics(self) -> dict[str, float]:
        failures = {"expert_failures": float(self.ranks.total(self.fleet.expert_failures))}
        return training_statistics(self._gather_episodes(self.fleet.take_episodes())) | failures

    def evaluate(self) -> dict[str, float]:
        seed = self.eval_config.episode_seed(self.seed, "evaluation")
        numbers = range(self.ranks.index, self.eval_config.episodes, self.ranks.size)
        with self.env_guard.evaluating():
            episodes = self.fleet_evaluator.play(self.policy, seed, numbers)
        store = getattr(self.logger, "log_artifact_bytes", None)
        if store and self.ranks.index == 0:
            ((instance, outcome),) = self.fleet_evaluator.run(self.policy, seed, [0])
            store(f"episodes/{self.env_steps:010}.gif", gif(instance, outcome.paths))
        return evaluation_statistics(self._gather_episodes(episodes))

    def is_better(self, new: Mapping[str, float], best: Mapping[str, float]) -> bool:
        keys = "eval/success", "eval/throughput", "eval/return_mean"
        return [new.get(key, 0) for key in keys] >= [best.get(key, 0) for key in keys]


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Refuses `[T]` labels for `[T, 1]` logits, which would teach only the mean label."""
    return binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="none")
