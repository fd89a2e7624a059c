"""Storing rollouts, and drawing n-step transitions from them."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.replay.exchange import Steps, for_envs, newest
from lightning_rl.data.replay.mirror import Mirror
from lightning_rl.data.replay.priorities import Priorities
from lightning_rl.data.replay.ring import Ring
from lightning_rl.data.replay.valid import ValidSlots
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.arrays import Array, namespace, select, send, take

logger = logging.getLogger(__name__)

_FIELDS = ("observation", "next_observation", "action", "reward", "terminated")
_OPTIONAL = ("next_action_mask", "valid", "critic_observation", "next_critic_observation")
EXTRA = "extras/"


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
    slots: Tensor  # their indices in the buffer, on the device that it is kept on
    critic_observation: Tensor | None = None
    next_critic_observation: Tensor | None = None

    def mean(self, loss: Tensor) -> Tensor:
        """The mean of a loss `[..., batch]`, corrected for prioritised sampling."""
        return (loss if self.weight is None else loss * self.weight).mean()


class ReplayBuffer:
    """The last `capacity` transitions of `num_envs` envs, kept on the CPU and drawn to `device`.

    `gamma` is one discount, or one for each objective of a vector reward. With a
    `priority_exponent`, draws follow the errors given to `update_priorities`. Without `saved`,
    checkpoints leave the transitions out. A `mirrored` buffer also keeps a copy on `device`, and
    draws its batches there. One that is `on_device` is kept there alone, for envs that live there.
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
        on_device: bool = False,
    ) -> None:
        self._ring = Ring(math.ceil(capacity / num_envs), num_envs)
        self.capacity = self._ring.capacity
        self._n_step = n_step
        self._device = torch.device(device)
        self._on_device = on_device
        powers = np.power.outer(np.asarray(gamma, float), np.arange(n_step + 1)).T
        powers[0] = 0  # the discount after termination
        self._powers = self._kept(powers.astype(np.float32))
        self._random = np.random.default_rng(seed)
        self._priorities: Priorities | None = None
        if priority_exponent is not None:
            place = self._device if on_device else None
            self._priorities = Priorities(self.capacity, priority_exponent, place)
        self._valid: ValidSlots | None = None
        self._saved = saved
        self._unsent = 0  # the newest steps, which `take_unsent` has not given yet
        self.never_sent = 0  # unsent steps that a resume with other envs has mixed with the rest
        self._is_cut = False  # no rollout continues the newest row
        self._mirror = Mirror(self._device) if mirrored and not on_device else None
        # From the tensors of a rollout to the arrays that are kept, and from those to a batch's.
        self._array: Callable[[Tensor], Array] = Tensor.numpy
        self._tensor: Callable[[Array], Tensor] = torch.from_numpy
        if on_device:
            self._array = self._tensor = torch.as_tensor
        elif self._device.type != "cpu":
            self._array = partial(Tensor.numpy, force=True)
            self._tensor = partial(send, device=self._device)

    def __len__(self) -> int:
        """How many transitions can be drawn."""
        return len(self._ring if self._valid is None else self._valid)

    @property
    def filled(self) -> int:
        """The slots in use, with those of steps that only reset; alike on every rank."""
        return len(self._ring)

    @property
    def nbytes(self) -> int:
        """The memory allocated. The first rollout claims it all, though a frame pool may grow."""
        return self._ring.nbytes

    def add(self, rollout: Rollout) -> None:
        """Store a rollout that continues the last one, with its `extras`."""
        array = self._array
        steps = {name: array(getattr(rollout, name)) for name in _FIELDS}
        for name in _OPTIONAL:
            tensor = getattr(rollout, name)
            if tensor is not None:
                steps[name] = array(tensor)
        for name, tensor in rollout.extras.items():
            steps[EXTRA + name] = array(tensor)
        steps["starts"] = array(rollout.episode_step) == 0
        if self._is_cut:
            steps["starts"][0], self._is_cut = True, False
        self._unsent += rollout.terminated.numel()
        self._write(steps)

    def take_unsent(self) -> Steps | None:
        """What `add` has stored since the last call, as far as it is still held."""
        count, self._unsent = min(self._unsent, self.filled), 0
        return newest(self._ring, count) if count else None

    def receive(self, steps: Steps) -> None:
        """Store what another buffer's `take_unsent` gave. Take this one's own first."""
        assert not self._unsent
        columns = for_envs(steps, self._ring.num_envs)
        self._write({name: self._kept(array) for name, array in columns.items()})
        self.cut()

    def cut(self) -> None:
        """Say that the next rollout does not continue the newest row."""
        self._is_cut = True

    def replace_extra(self, name: str, values: Tensor) -> None:
        """Give the `filled` slots new values of a field of `extras`."""
        if self.filled:
            fields, name = self._ring.fields, EXTRA + name
            # A new array, which a mirror knows to send again.
            fields[name] = namespace(fields[name]).zeros_like(fields[name])
            fields[name][: self.filled] = self._array(values)

    def _write(self, steps: dict[str, Array]) -> None:
        ring = self._ring
        first = ring.written
        if self._valid is None and "valid" not in steps:
            ring.write(steps)
        else:
            self._write_valid(steps)
        if self._priorities:
            self._prioritize(min(ring.written - first, self.capacity))

    def _write_valid(self, steps: dict[str, Array]) -> None:
        """Either the ring or `steps` may lack `valid`, as after a resume with other envs."""
        ring, xp = self._ring, namespace(steps["starts"])
        valid: Array = steps.setdefault("valid", xp.ones_like(steps["starts"]))
        if self._valid is None:
            if ring.written:
                ring.fields["valid"] = xp.ones_like(ring.fields["starts"])
                ring.fields["valid"][len(ring) :] = False
            ring.write(steps)
            self._valid = ValidSlots(ring)
        else:
            self._valid.expire(math.prod(valid.shape))
            ring.write(steps)
            self._valid.admit(math.prod(valid.shape))

    def _prioritize(self, count: int) -> None:
        """Give the newest `count` steps the largest priority, or none if they only reset."""
        assert self._priorities
        ring, largest = self._ring, self._priorities.largest
        slots = ring.slots(ring.written - count, count)
        is_valid = 1 if self._valid is None else ring.read("valid", slots)
        self._priorities.assign(slots, largest * is_valid)

    def sample(self, count: int, correction: float = 1.0) -> ReplayBatch:
        """`count` transitions, with replacement; `correction` is the importance weights' power."""
        if self._priorities is None:
            ranks = (self._random.random(count) * len(self)).astype(int)
            return self.batch(self._kept(ranks) if self._valid is None else self._valid.at(ranks))
        slots = self._priorities.draw(count, self._random)
        weight = self._tensor(self._priorities.weights(slots, correction))
        return self.batch(slots)._replace(weight=weight)

    def batch(self, slots: Array) -> ReplayBatch:
        """The n-step transitions that begin at `slots`."""
        reward, steps, last = self._follow(slots)
        return self._assemble(slots, reward, steps * ~self._ring.read("terminated", last), last)

    def _assemble(self, slots: Array, reward: Array, power: Array, last: Array) -> ReplayBatch:
        """The windows from `slots` to `last`; `power` is gamma's, or zero after termination."""
        ring, tensor = self._ring, self._tensor
        discount = take(self._powers, power)
        if discount.ndim < reward.ndim:  # one gamma for all objectives
            discount = discount[:, None] * namespace(reward).ones_like(reward)

        def read(name: str, where: Array) -> Any:
            if name not in ring.fields:
                return None
            if self._mirror:
                return ring.read(name, where, self._mirror)
            return tensor(ring.read(name, where))

        extras = [name for name in ring.fields if name.startswith(EXTRA)]
        return ReplayBatch(
            observation=read("observation", slots),
            action=read("action", slots),
            reward=tensor(reward),
            discount=tensor(discount),
            next_observation=read("next_observation", last),
            next_action_mask=read("next_action_mask", last),
            extras={name.removeprefix(EXTRA): read(name, slots) for name in extras},
            weight=None,
            slots=slots if self._on_device else torch.from_numpy(slots),
            critic_observation=read("critic_observation", slots),
            next_critic_observation=read("next_critic_observation", last),
        )

    def _follow(self, slots: Array) -> tuple[Array, Array, Array]:
        """Each window's discounted reward, length and last slot.

        A window is cut short by the end of its episode, of either kind, and by the newest row.
        """
        ring = self._ring
        reward, steps, last = ring.read("reward", slots), 1, slots
        for k in range(1, self._n_step):
            later = (last + ring.num_envs) % self.capacity
            is_newest = (ring.written - 1 - last) % self.capacity < ring.num_envs
            goes_on = ~(is_newest | ring.read("starts", later))
            reward += select(goes_on, self._powers[k] * ring.read("reward", later), 0)
            steps, last = steps + goes_on, select(goes_on, later, last)
        return reward, steps, last

    def update_priorities(self, batch: ReplayBatch, errors: Tensor) -> None:
        """Record the TD errors, `[batch]`, of a batch. Uniform sampling ignores them."""
        if self._priorities:
            self._priorities.update(self._array(batch.slots), self._array(errors.detach().float()))

    def _kept(self, array: np.ndarray) -> Array:
        return send(array, self._device) if self._on_device else array

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"random": self._random.bit_generator.state}
        if self._saved:
            state["ring"] = self._ring.state_dict()
            state["exchange"] = (self._unsent, self._is_cut)
            priorities = self._priorities
            if priorities:
                values = torch.as_tensor(priorities.values[: self.filled]).cpu()
                state["priorities"] = (values, float(priorities.largest))
        return state

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._random.bit_generator.state = saved["random"]
        shape = (self._ring.rows, self._ring.num_envs)
        if "ring" not in saved or tuple(saved["ring"]["shape"]) != shape:
            self._redistribute([saved], 0, 1)
            unsent, self._is_cut = saved["exchange"] if "ring" in saved else (0, False)
            if unsent and saved["ring"]["shape"][1] == shape[1]:  # the newest rows are the same
                self._unsent = unsent
            else:
                self.never_sent = unsent
            return
        self._adopt(Ring.from_state_dict(saved["ring"]))
        self._unsent, self._is_cut = saved["exchange"]
        if self._priorities and "priorities" in saved:
            values, largest = saved["priorities"]
            self._priorities.largest = self._kept(np.array(largest))
            self._priorities.assign(self._kept(np.arange(len(values))), self._kept(values.numpy()))

    def load_from_ranks(self, states: list[dict[str, Any]], ranks: Any) -> None:
        """Take this rank's share of the buffers of another number of ranks."""
        self._redistribute(states, ranks.index, ranks.size)

    def _redistribute(self, states: list[dict[str, Any]], part: int, parts: int) -> None:
        if "ring" not in states[0]:
            logger.warning("the checkpoint has no replay buffer; learning waits for it to refill")
            return
        ring = Ring(self._ring.rows, self._ring.num_envs)
        ring.refill([Ring.from_state_dict(state["ring"]) for state in states], part, parts)
        self._adopt(ring)

    def _adopt(self, ring: Ring) -> None:
        self._ring = ring
        if self._on_device:
            ring.move(self._device)
        self._valid = ValidSlots(ring) if "valid" in ring.fields else None
        if self._priorities and ring.written:
            self._prioritize(len(ring))
