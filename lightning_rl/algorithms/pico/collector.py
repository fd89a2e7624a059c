"""One rank's worlds, driven for a rollout at a time by the expert or by the policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.algorithms.pico.priorities import PRIORITY_LABELS
from lightning_rl.algorithms.pico.settings import PicoSettings
from lightning_rl.data.episodes import Episode
from lightning_rl.errors import RunError
from lightning_rl.mapf.expert import expert_actions
from lightning_rl.mapf.lacam import lacam
from lightning_rl.mapf.network import Memory
from lightning_rl.mapf.policy import PicoPolicy, sample
from lightning_rl.mapf.task import GridTask
from lightning_rl.mapf.world import World
from lightning_rl.nn.precision import full_precision

_MOST_EXPERT_FAILURES = 200  # in a row
_EXPERT_SAMPLES = 4  # its ties fall at random, and their mean is a quieter label


@dataclass
class FleetRollout:
    """`[T, B, N]` tensors. A world that ends is replaced only after the rollout."""

    is_demonstration: bool
    num_steps: int
    observation: list[Tensor]  # the parts of `world.Observation`
    memory: Memory  # before the first step
    action: Tensor
    reward: Tensor
    live: Tensor  # the episode had not ended before this step
    terminated: Tensor
    truncated: Tensor
    blocked: Tensor  # the agent rested in another's way
    on_goal: Tensor  # after the step
    next_value: Tensor | None  # as the policy saw it while acting; None without RL
    # What the expert teaches, in a demonstration or by relabelling:
    expert_probs: Tensor | None = None  # [T, B, N, actions]: how often it takes each action
    priority_label: Tensor | None = None


class FleetCollector:
    """Episodes go on across rollouts, so the expert also teaches from where the policy has led."""

    def __init__(
        self,
        policy: PicoPolicy,
        task: GridTask,
        settings: PicoSettings,
        worlds: int,
        max_steps: int,
        seed: int,
        generator: torch.Generator,
    ) -> None:
        self._policy = policy
        self._task = task
        self._settings = settings
        self._max_steps = max_steps
        self._rng = np.random.default_rng(seed)
        self._generator = generator
        instances = [task.draw(self._rng, max_steps) for _ in range(worlds)]
        list_length = max_steps + 1 if task.lifelong else 0
        self.world = World.of(instances, task.diagonal, task.shape, list_length)
        self._memory = policy.net.initial_memory(worlds, task.agents)
        self._live = np.ones(worlds, bool)
        self._episodes: list[Episode] = []
        self.expert_failures = 0

    def collect(self, demonstrate: bool) -> FleetRollout:
        """The next rollout, which `finish_rollout` must follow."""
        world, settings, sight = self.world, self._settings, self._task.sight
        plans = [self._plan(index) for index in range(len(self._live))] if demonstrate else []
        memory, needs_values = self._memory, not demonstrate and settings.rl_weight > 0
        observations, records, values = [], [], []
        for step in range(settings.rollout_steps):
            observations.append(world.observe(sight))
            if demonstrate:
                action = self._demonstrate(np.stack([plan[step] for plan in plans]))
                labels = self._labels(action[None])
            else:
                heads, memory = self._policy.run_network(observations[-1], memory)
                action = sample(heads.policy, self._generator).cpu().numpy()
                values.append(heads.value)
                labels = self._relabel() if settings.relabel_weight else {}
            records.append(self._step(action) | labels)
            if not self._live.any():
                break
        if needs_values:
            values.append(self._policy.run_network(world.observe(sight), memory)[0].value)
        steps = {name: self._stack([record[name] for record in records]) for name in records[0]}
        return FleetRollout(
            is_demonstration=demonstrate,
            num_steps=int(steps["live"][..., 0].sum()),
            observation=[self._stack(part) for part in zip(*observations, strict=True)],
            memory=self._memory,
            next_value=full_precision(torch.stack(values[1:])) if needs_values else None,
            **steps,
        )

    def _demonstrate(self, planned: np.ndarray) -> np.ndarray:
        """LaCAM's moves, or where goals keep changing the one-step expert's."""
        world = self.world
        actions = world.actions_to(planned)
        lifelong = world.lifelong
        if lifelong.any():
            samples = expert_actions(world, self._task.sight.radius, self._rng)
            actions[lifelong] = samples[0, lifelong]
        return actions

    def _relabel(self) -> dict[str, np.ndarray]:
        samples = expert_actions(self.world, self._task.sight.radius, self._rng, _EXPERT_SAMPLES)
        return self._labels(samples)

    def _labels(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """From samples `[S, B, N]` of the expert's actions."""
        expert_probs = np.eye(self.world.successors.shape[2], dtype=np.float32)[actions].mean(0)
        label = PRIORITY_LABELS[self._settings.priority_label]
        return {"expert_probs": expert_probs, "priority_label": label(self.world, actions[0])}

    def _step(self, action: np.ndarray) -> dict[str, np.ndarray]:
        world = self.world
        reward, blocked = world.step(action, self._task.finish_bonus, self._task.sight.radius)
        live, terminated, truncated = self._live, world.solved, world.steps >= self._max_steps
        self._live = live & ~terminated & ~truncated
        for index in np.flatnonzero(live & ~self._live).tolist():
            total, length = (float(world.returns[index]),), int(world.steps[index])
            self._episodes.append(Episode(index, total, length, world.metrics(index)))
        by_world = {"live": live, "terminated": terminated, "truncated": truncated}
        return {
            **{name: np.broadcast_to(x[:, None], action.shape) for name, x in by_world.items()},
            "action": action,
            "reward": reward,
            "blocked": blocked > 0,
            "on_goal": world.away == 0,
        }

    def finish_rollout(self, memory: Memory) -> None:
        """Take the memory that learning ended with, and replace the worlds that have ended.

        The network need not then run during a demonstration, only in its loss.
        """
        hidden, cell = (
            part.detach().to(self._memory.hidden.dtype, copy=True) for part in memory[:2]
        )
        self._memory = Memory(hidden, cell, memory.roles.clone())
        for index in np.flatnonzero(~self._live).tolist():
            self._reset_world(index)

    def take_episodes(self) -> list[Episode]:
        episodes, self._episodes = self._episodes, []
        return episodes

    def _plan(self, index: int) -> np.ndarray:
        """The expert's next cells, `[rollout_steps, N]`. An instance that it fails is replaced."""
        settings = self._settings
        budgets = settings.expert_search_budget, settings.expert_shorten_budget
        for _ in range(_MOST_EXPERT_FAILURES):
            if self.world.lifelong[index]:  # no plan would outlast the next change of goal
                return self.world.cells[[index] * settings.rollout_steps]
            plan = lacam(self.world, index, self._rng, settings.expert_max_steps, *budgets)
            if plan is not None:
                return plan[np.arange(1, settings.rollout_steps + 1).clip(max=len(plan) - 1)]
            self.expert_failures += 1
            self._reset_world(index)
        raise RunError(
            f"the expert failed {_MOST_EXPERT_FAILURES} instances in a row; raise "
            "algorithm.expert_max_steps or algorithm.expert_search_budget, or ease env.kwargs"
        )

    def _reset_world(self, index: int) -> None:
        self.world.reset(index, self._task.draw(self._rng, self._max_steps))
        self._live[index] = True
        for part in self._memory:
            part[index] = 0

    def _stack(self, steps: Sequence[np.ndarray]) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(np.stack(steps)), device=self._policy.device)

    def state_dict(self) -> dict[str, Any]:
        return {
            "world": {name: torch.tensor(array) for name, array in vars(self.world).items()},
            "memory": [part.cpu().clone() for part in self._memory],
            "rng": self._rng.bit_generator.state,
            "expert_failures": self.expert_failures,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """The worlds are kept as they were, unless an override has changed their shape."""
        self._rng.bit_generator.state = saved["rng"]
        self.expert_failures = saved["expert_failures"]
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in saved["world"].items()}
        if all(array.shape == getattr(self.world, name).shape for name, array in arrays.items()):
            self.world = World(**arrays)
            self._memory = Memory(*(part.to(self._policy.device) for part in saved["memory"]))
