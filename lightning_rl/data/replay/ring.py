"""The arrays behind a replay buffer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lightning_rl.data.replay.blocks import from_blocks, to_blocks
from lightning_rl.data.replay.frames import FramePool, holds_frames
from lightning_rl.data.replay.mirror import Take, take_in_place
from lightning_rl.envs.arrays import Array, namespace

_OBSERVATIONS = ("observation", "next_observation")


class Ring:
    """Named fields for the last `rows` steps of `num_envs` envs, allocated at the first write.

    A transition's slot is `row * num_envs + env`, so the next step is `num_envs` slots later.
    Fields are NumPy arrays, which store pixel frames once, or tensors if tensors are written.
    """

    def __init__(self, rows: int, num_envs: int) -> None:
        self.rows, self.num_envs = rows, num_envs
        self.capacity = rows * num_envs
        self.written = 0
        self.fields: dict[str, Array] = {}
        self._frames: FramePool | None = None
        self._observation_shape: tuple[int, ...] = ()

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    @property
    def nbytes(self) -> int:
        frames = self._frames.nbytes if self._frames else 0
        return frames + sum(array.nbytes for array in self.fields.values())

    def write(self, steps: dict[str, Array]) -> None:
        """Append `[time, env, ...]` arrays, overwriting the oldest rows."""
        if not self.written and holds_frames(steps["observation"][0, 0]):
            self._observation_shape = steps["observation"].shape[2:]
            self._frames = FramePool(self._observation_shape, self.capacity)
        if self._frames is None:
            self._write(steps)
            return
        for t in range(len(steps["observation"])):
            numbers = {x: self._frames.add(steps[x][t], len(self))[None] for x in _OBSERVATIONS}
            self._write({name: array[t : t + 1] for name, array in steps.items()} | numbers)
            oldest = self.fields["observation"][self.oldest_slot :][: self.num_envs]
            self._frames.release(int(oldest.min()))

    def _write(self, steps: dict[str, Array]) -> None:
        rows = len(steps["observation"])
        if rows > self.rows:  # a device may apply two writes to one slot in either order
            self.written += (rows - self.rows) * self.num_envs
            steps, rows = {name: array[-self.rows :] for name, array in steps.items()}, self.rows
        if not steps.keys() <= self.fields.keys():
            self._allocate(steps)
        count, first = rows * self.num_envs, self.written % self.capacity
        slots: slice | Array = slice(first, first + count)
        if first + count > self.capacity:
            slots = self.slots(first, count)
        for name, array in steps.items():
            field = self.fields[name]  # a restored one keeps its type, and torch does not cast here
            array = array if isinstance(array, np.ndarray) else array.to(field.dtype)
            field[slots] = array.reshape(count, *array.shape[2:])
        self.written += count

    def _allocate(self, steps: dict[str, Array]) -> None:
        for name, array in steps.items():
            if name not in self.fields:
                shape, xp = (self.capacity, *array.shape[2:]), namespace(array)
                self.fields[name] = xp.zeros(shape, dtype=array.dtype, device=array.device)

    def slots(self, first: int, count: int) -> Array:
        """The slots of `count` consecutive transitions, where `first` counts all ever written."""
        some = self.fields["observation"]
        return namespace(some).arange(first, first + count, device=some.device) % self.capacity

    def move(self, device: torch.device) -> None:
        """Turn NumPy fields into tensors on `device`."""
        slots = np.arange(self.capacity)
        for name in self.fields:
            rows = self.read(name, slots) if self._frames else self.fields[name]
            self.fields[name] = torch.from_numpy(rows).to(device)
        self._frames = None

    @property
    def oldest_slot(self) -> int:
        return (self.written - len(self)) % self.capacity

    def read(self, name: str, slots: Array, take: Take = take_in_place) -> Any:
        """Read one field at `slots`, as `[len(slots), ...]`."""
        if self._frames and name in _OBSERVATIONS:
            return self._frames.gather(self.fields[name].take(slots, axis=0), take)
        return take(name, self.fields[name], self.written, slots)

    def refill(self, sources: Sequence["Ring"], part: int, parts: int) -> None:
        """Fill this ring with share `part` of the transitions in rings of another shape.

        Their envs' histories are concatenated, and split into one segment for each new env.
        """
        rows, width = len(sources[0]) // sources[0].num_envs, sources[0].num_envs
        length = rows * width * len(sources) // (self.num_envs * parts)
        starts = (part * self.num_envs + np.arange(self.num_envs)) * length
        for step in range(max(length - self.rows, 0), length):
            columns, ages = divmod(starts + step, rows)
            transitions = [
                sources[column // width].transition(column % width, age)
                for column, age in zip(columns.tolist(), ages.tolist(), strict=True)
            ]
            row = {x: np.stack([one[x] for one in transitions], 1) for x in transitions[0]}
            row["starts"] |= ages == 0
            self.write(row)

    def transition(self, env: int, age: int) -> dict[str, np.ndarray]:
        """Every field, `[1, ...]`, of one env's transition that is `age` rows after its oldest."""
        slot = np.array([self.oldest_slot + age * self.num_envs + env]) % self.capacity
        return {name: self.read(name, slot) for name in self.fields}

    def state_dict(self) -> dict[str, Any]:
        return {
            "shape": (self.rows, self.num_envs),
            "written": self.written,
            "fields": {name: to_blocks(x[: len(self)]) for name, x in self.fields.items()},
            "observation_shape": self._observation_shape,
            "frames": self._frames and self._frames.state_dict(),
        }

    @classmethod
    def from_state_dict(cls, saved: dict[str, Any]) -> "Ring":
        ring = cls(*saved["shape"])
        ring.written, ring._observation_shape = saved["written"], saved["observation_shape"]
        ring.fields = {name: from_blocks(x, ring.capacity) for name, x in saved["fields"].items()}
        if saved["frames"]:
            ring._frames = FramePool(ring._observation_shape, ring.capacity)
            ring._frames.load_state_dict(saved["frames"])
        return ring
