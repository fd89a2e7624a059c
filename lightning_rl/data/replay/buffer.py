"""Storing rollouts, and drawing n-step transitions from them."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.replay.mirror import Mirror, send
from lightning_rl.data.replay.priorities import Priorities
from lightning_rl.data.replay.ring import Ring
from lightning_rl.data.rollout import Rollout

logger = logging.getLogger(__name__)

_FIELDS = ("observation", "next_observation", "action", "reward", "terminated")
_EXTRA = "extras/"


class ReplayBatch(NamedTuple):
    """Transitions `[batch, ...]`, whose target is `reward + discount * value(next_observation)`."""

    observation: Tensor
    action: Tensor
    reward: Tensor  # the discounted sum over the n steps; with a last axis of objectives, if any
    discount: Tensor  # like `reward` in shape: gamma to the steps taken, or zero after termination
    next_observation: Tensor
    next_action_mask: Tensor | None
    extras: dict[str, Tensor]  # of the first step
    weight: Tensor | None  # importance weights, if sampling is prioritised
    slots: Tensor  # on the CPU

    def mean(self, loss: Tensor) -> Tensor:
        """The mean of a loss `[..., batch]`, corrected for prioritised sampling."""
        return (loss if self.weight is None else loss * self.weight).mean()


class ReplayBuffer:
    """The last `capacity` transitions of `num_envs` envs, kept on the CPU and drawn to `device`.

    `gamma` is one discount, or one for each objective of a vector reward. With a
    `priority_exponent`, draws follow the errors given to `update_priorities`. Without `saved`,
    checkpoints leave the transitions out. A `mirrored` buffer also keeps a copy on `device`, and
    draws its batches there.
    """

    def __init__(
        self,
        capacity: int,
        num_envs: int,
        *,
        gamma: float | Sequence[float],
        seed: int,
        n_step: int = 1,
        priority_exponent: float | None = None,
        saved: bool = True,
        device: torch.device | str = "cpu",
        mirrored: bool = False,
    ) -> None:
        self._ring = Ring(math.ceil(capacity / num_envs), num_envs)
        self.capacity = self._ring.capacity
        self._n_step = n_step
        self._powers = np.power.outer(np.asarray(gamma, float), np.arange(n_step + 1)).T
        self._powers = self._powers.astype(np.float32)
        self._powers[0] = 0  # the discount after termination
        self._random = np.random.default_rng(seed)
        self._priorities: Priorities | None = None
        if priority_exponent is not None:
            self._priorities = Priorities(self.capacity, priority_exponent)
        self._saved = saved
        self._device = torch.device(device)
        self._is_on_cpu = self._device.type == "cpu"
        self._mirror = Mirror(self._device) if mirrored else None

    def __len__(self) -> int:
        return len(self._ring)

    @property
    def nbytes(self) -> int:
        """The memory allocated, all of which the first rollout claims."""
        return self._ring.nbytes

    def add(self, rollout: Rollout) -> None:
        """Store a rollout that continues the last one, with its `extras`."""
        tensors = {name: getattr(rollout, name) for name in _FIELDS}
        tensors |= {_EXTRA + name: tensor for name, tensor in rollout.extras.items()}
        if rollout.next_action_mask is not None:
            tensors["next_action_mask"] = rollout.next_action_mask
        steps = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        steps["starts"] = rollout.episode_step.cpu().numpy() == 0
        first = self._ring.written
        self._ring.write(steps)
        if self._priorities:
            slots = np.arange(first, self._ring.written) % self.capacity
            self._priorities.assign(slots, self._priorities.largest)

    def sample(self, count: int, correction: float = 1.0) -> ReplayBatch:
        """`count` transitions, with replacement; `correction` is the importance weights' power."""
        if self._priorities is None:
            return self.batch((self._random.random(count) * len(self)).astype(int))
        slots = self._priorities.draw(count, self._random)
        weight = self._tensor(self._priorities.weights(slots, correction))
        return self.batch(slots)._replace(weight=weight)

    def batch(self, slots: np.ndarray) -> ReplayBatch:
        """The n-step transitions that begin at `slots`."""
        ring = self._ring
        reward, steps, last = self._follow(slots)
        discount = self._powers.take(steps * ~ring.read("terminated", last), axis=0)
        if discount.ndim < reward.ndim:  # one gamma for all objectives
            discount = discount[:, None].repeat(reward.shape[1], 1)

        def read(name: str, where: np.ndarray) -> Tensor:
            if self._mirror:
                return ring.read(name, where, self._mirror)
            return self._tensor(ring.read(name, where))

        is_masked = "next_action_mask" in ring.fields
        extras = (name for name in ring.fields if name.startswith(_EXTRA))
        return ReplayBatch(
            observation=read("observation", slots),
            action=read("action", slots),
            reward=self._tensor(reward),
            discount=self._tensor(discount),
            next_observation=read("next_observation", last),
            next_action_mask=read("next_action_mask", last) if is_masked else None,
            extras={name.removeprefix(_EXTRA): read(name, slots) for name in extras},
            weight=None,
            slots=torch.from_numpy(slots),
        )

    def _follow(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each window's discounted reward, length and last slot.

        A window is cut short by the end of its episode, of either kind, and by the newest row.
        """
        ring = self._ring
        reward, steps, last = ring.read("reward", slots), np.ones(len(slots), int), slots
        for k in range(1, self._n_step):
            later = (last + ring.num_envs) % self.capacity
            is_newest = (ring.written - 1 - last) % self.capacity < ring.num_envs
            goes_on = ~(is_newest | ring.read("starts", later))
            reward[goes_on] += self._powers[k] * ring.read("reward", later[goes_on])
            steps, last = steps + goes_on, np.where(goes_on, later, last)
        return reward, steps, last

    def update_priorities(self, batch: ReplayBatch, errors: Tensor) -> None:
        """Record the TD errors, `[batch]`, of a batch. Uniform sampling ignores them."""
        if self._priorities:
            self._priorities.update(batch.slots.numpy(), errors.detach().float().cpu().numpy())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array) if self._is_on_cpu else send(array, self._device)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"random": self._random.bit_generator.state}
        if self._saved:
            state["ring"] = self._ring.state_dict()
            if priorities := self._priorities:
                values = torch.from_numpy(priorities.values[: len(self)])
                state["priorities"] = (values, priorities.largest)
        return state

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._random.bit_generator.state = saved["random"]
        shape = (self.capacity // self._ring.num_envs, self._ring.num_envs)
        if "ring" not in saved or tuple(saved["ring"]["shape"]) != shape:
            self._deal([saved], 0, 1)
            return
        self._ring = Ring.from_state_dict(saved["ring"])
        if self._priorities:
            values, self._priorities.largest = saved.get("priorities", (torch.ones(len(self)), 1.0))
            self._priorities.assign(np.arange(len(self)), values.numpy())

    def load_from_ranks(self, states: list[dict[str, Any]], ranks: Any) -> None:
        """Take this rank's share of the buffers of another number of ranks."""
        self._deal(states, ranks.index, ranks.size)

    def _deal(self, states: list[dict[str, Any]], part: int, parts: int) -> None:
        if "ring" not in states[0]:
            logger.warning("the checkpoint has no replay buffer; learning waits for it to refill")
            return
        self._ring.refill([Ring.from_state_dict(state["ring"]) for state in states], part, parts)
        if self._priorities:
            self._priorities.assign(np.arange(len(self)), self._priorities.largest)
