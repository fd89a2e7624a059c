"""Hindsight experience replay, with the strategy "future" (Andrychowicz et al., 2017)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.replay.buffer import EXTRA, ReplayBatch, ReplayBuffer
from lightning_rl.data.replay.episode_ends import EpisodeEnds
from lightning_rl.data.replay.ring import Ring
from lightning_rl.envs.goals import infos
from lightning_rl.envs.goals.rules import GoalRules
from lightning_rl.errors import InputError

_INFO = EXTRA + infos.EXTRA


class HindsightBuffer(ReplayBuffer):
    """Gives a `ratio` of each batch a goal that was achieved later in the same episode.

    `rescale(reward, terminated)` does to new rewards what was done to the stored ones. The
    transitions stay on the host, where the env's functions are.
    """

    def __init__(
        self,
        capacity: int,
        num_envs: int,
        *,
        rules: GoalRules,
        ratio: float = 0.8,
        rescale: Callable[[Tensor, Tensor], Tensor] = lambda reward, terminated: reward,
        **options: Any,
    ) -> None:
        options["on_device"] = False
        super().__init__(capacity, num_envs, **options)
        self._rules, self._ratio, self._rescale = rules, ratio, rescale
        self._ends = EpisodeEnds(self._ring)

    def batch(self, slots: np.ndarray) -> ReplayBatch:
        """Slots are drawn independently, so the first few are as good a share as any."""
        reward, steps, last = self._follow(slots)
        terminated, last = self._ring.read("terminated", last), last.copy()
        steps = np.full(len(slots), steps)
        if count := self._random.binomial(len(slots), self._ratio):
            new = slice(count)
            ahead = self._random.integers(self._ends.steps_left(slots[new]) + 1)
            goal = self._achieved(self._later(slots[new], ahead))
            reward[new], steps[new], terminated[new] = self._pursue(slots[new], goal, ahead)
            last[new] = self._later(slots[new], steps[new] - 1)
        batch = self._assemble(slots, reward, steps * ~terminated, last)
        if count:
            columns, goals = self._rules.layout.desired, self._tensor(goal)
            batch.observation[new, columns] = batch.next_observation[new, columns] = goals
        return batch

    def _pursue(self, slots: np.ndarray, goal: np.ndarray, ahead: np.ndarray) -> tuple[Any, ...]:
        """Each window's discounted reward, length and termination, had `goal` been the goal.

        A window stops at the step that achieved it, `ahead` steps on: later ones only lead away.
        """
        counts = np.arange(self._n_step)[:, None] <= ahead  # [step, batch]
        reward, ends = np.zeros(counts.shape, np.float32), np.zeros_like(counts)
        step, row = counts.nonzero()
        reward[counts], ends[counts] = self._outcome(self._later(slots[row], step), goal[row])
        counts &= ends.cumsum(0) == ends  # nothing follows a termination
        discounts = np.append(np.float32(1), self._powers[1:-1])
        return discounts @ (reward * counts), counts.sum(0), (ends & counts).any(0)

    def _outcome(self, slots: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reward and the termination of single steps under `goal`."""
        ring, rules, achieved = self._ring, self._rules, self._achieved(slots)
        info = ring.read(_INFO, slots) if rules.info_size else np.zeros((len(slots), 0))
        terminated = ring.read("terminated", slots)
        if rules.can_terminate:
            # An ending that the real goal does not explain, such as a crash, stands under any goal.
            if len(ended := np.flatnonzero(terminated)):
                real = ring.fields["observation"][slots[ended], rules.layout.desired]
                terminated[ended] = ~rules.terminated(achieved[ended], real, info[ended])
            terminated |= rules.terminated(achieved, goal, info)
        reward = torch.from_numpy(rules.reward(achieved, goal, info))
        return self._rescale(reward, torch.from_numpy(terminated)).numpy(), terminated

    def _achieved(self, slots: np.ndarray) -> np.ndarray:
        return self._ring.fields["next_observation"][slots, self._rules.layout.achieved]

    def _later(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return (slots + steps * self._ring.num_envs) % self.capacity

    def _write(self, steps: dict[str, Any]) -> None:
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
