"""Hindsight experience replay, with the strategy "future" (Andrychowicz et al., 2017)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.replay.buffer import EXTRA, ReplayBatch, ReplayBuffer
from lightning_rl.data.replay.ring import Ring
from lightning_rl.data.rollout import GOAL_INFO
from lightning_rl.envs.goals.rules import GoalFunctions
from lightning_rl.errors import InputError

_INFO = EXTRA + GOAL_INFO


class EpisodeEnds:
    """An index of the episodes in `ring`. One still in progress ends at the ring's newest row.

    Each env numbers its own episodes, modulo the ring's rows: it cannot hold more of them.
    """

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._episode = np.zeros(ring.capacity, np.int64)  # by slot, a place in `_last`
        self._last = np.zeros(ring.capacity, np.int64)  # by episode, when its last step was written
        self._numbers = np.zeros(ring.num_envs, np.int64)
        self.add_rows(len(ring) // ring.num_envs)

    def add_rows(self, count: int) -> None:
        """Index the ring's newest `count` rows."""
        ring, envs = self._ring, self._ring.num_envs
        count = min(count, ring.rows)
        if count:
            written = np.arange(ring.written - count * envs, ring.written)
            slots = written % ring.capacity
            numbers = self._numbers + ring.read("starts", slots).reshape(count, envs).cumsum(0)
            self._episode[slots] = (numbers % ring.rows * envs + np.arange(envs)).ravel()
            np.maximum.at(self._last, self._episode[slots], written)
            self._numbers = numbers[-1]

    def steps_left(self, slots: np.ndarray) -> np.ndarray:
        """How many steps of the same episode are stored after each of `slots`."""
        ring = self._ring
        return (self._last[self._episode[slots]] - slots) % ring.capacity // ring.num_envs


class HindsightBuffer(ReplayBuffer):
    """A replay buffer that relabels transitions with goals achieved later in their episodes.

    The transitions stay on the host, where the env's reward function runs.

    Args:
        capacity: The number of transitions to keep.
        num_envs: The number of envs in each rollout.
        rules: The env's goal layout, and its reward and termination functions.
        ratio: The probability that a sampled transition is relabelled.
        rescale: Called as `rescale(reward, terminated)` on new rewards, to transform them as the
            stored ones were.
        **options: As for `ReplayBuffer`.
    """

    def __init__(
        self,
        capacity: int,
        num_envs: int,
        *,
        rules: GoalFunctions,
        ratio: float = 0.8,
        rescale: Callable[[Tensor, Tensor], Tensor] = lambda reward, terminated: reward,
        **options: Any,
    ) -> None:
        options["on_device"] = False
        super().__init__(capacity, num_envs, **options)
        self._rules, self._ratio, self._rescale = rules, ratio, rescale
        self._ends = EpisodeEnds(self._ring)

    def batch(self, slots: np.ndarray) -> ReplayBatch:
        """Assemble the transitions at `slots`, and relabel the first few: their order is random."""
        reward, steps, last = self._follow(slots)
        terminated, last = self._ring.read("terminated", last), last.copy()
        steps = np.full(len(slots), steps)
        count = self._random.binomial(len(slots), self._ratio)
        if count:
            new = slice(count)
            ahead = self._random.integers(self._ends.steps_left(slots[new]) + 1)
            goal = self._achieved(self._later(slots[new], ahead))
            reward[new], steps[new], terminated[new] = self._relabel_windows(
                slots[new], goal, ahead
            )
            last[new] = self._later(slots[new], steps[new] - 1)
        batch = self._assemble(slots, reward, steps * ~terminated, last)
        if count:
            columns, goals = self._rules.layout.desired, self._tensor(goal)
            batch.observation[new, columns] = batch.next_observation[new, columns] = goals
        return batch

    def _relabel_windows(
        self, slots: np.ndarray, goal: np.ndarray, ahead: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute each n-step window's discounted reward, length and termination under `goal`.

        A window ends no later than the step that achieved the goal, which is `ahead` steps on.
        """
        counts = np.arange(self._n_step)[:, None] <= ahead  # [step, batch]
        reward, ends = np.zeros(counts.shape, np.float32), np.zeros_like(counts)
        step, row = counts.nonzero()
        reward[counts], ends[counts] = self._relabel_steps(self._later(slots[row], step), goal[row])
        counts &= ends.cumsum(0) == ends  # nothing follows a termination
        discounts = np.append(np.float32(1), self._powers[1:-1])
        return discounts @ (reward * counts), counts.sum(0), np.any(ends & counts, axis=0)

    def _relabel_steps(self, slots: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the reward and termination of single steps under `goal`."""
        ring, rules, achieved = self._ring, self._rules, self._achieved(slots)
        info = ring.read(_INFO, slots) if rules.info_size else np.zeros((len(slots), 0))
        terminated = ring.read("terminated", slots)
        if rules.can_terminate:
            # A termination that the real goal did not cause, such as a crash, holds for any goal.
            ended = np.flatnonzero(terminated)
            if len(ended):
                real = ring.fields["observation"][slots[ended], rules.layout.desired]
                terminated[ended] = ~rules.terminated(achieved[ended], real, info[ended])
            terminated |= rules.terminated(achieved, goal, info)
        reward = torch.from_numpy(rules.reward(achieved, goal, info))
        return self._rescale(reward, torch.from_numpy(terminated)).numpy(), terminated

    def _achieved(self, slots: np.ndarray) -> np.ndarray:
        return self._ring.fields["next_observation"][slots, self._rules.layout.achieved]

    def _later(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return (slots + steps * self._ring.num_envs) % self.capacity

    def _write(self, steps: dict[str, np.ndarray]) -> None:
        if self._rules.info_size and _INFO not in steps:
            raise InputError(
                "algorithm.her needs each step's info, which the env's compute_reward reads, and "
                "these transitions came without it"
            )
        super()._write(steps)
        self._ends.add_rows(len(steps["starts"]))

    def _adopt(self, ring: Ring) -> None:
        super()._adopt(ring)
        self._ends = EpisodeEnds(ring)
