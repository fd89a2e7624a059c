"""Drawing uniformly from the slots that hold a transition."""

import numpy as np

from lightning_rl.data.replay.ring import Ring
from lightning_rl.envs.arrays import Array, like, namespace


class ValidSlots:
    """A queue of the slots of `ring` whose field `valid` is True, oldest first.

    The other slots hold steps that only reset an env. They stay in the ring, so that a transition's
    successor is always in the next row.
    """

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        valid = ring.fields["valid"]
        self._queue = namespace(valid).zeros_like(valid, dtype=namespace(valid).int64)
        self._end = self._length = 0
        self.admit(len(ring))

    def __len__(self) -> int:
        return self._length

    def expire(self, count: int) -> None:
        """Drop the slots that the ring's next `count` steps will overwrite."""
        ring = self._ring
        slots = ring.slots(ring.written, min(count, ring.capacity))
        self._length -= int(ring.read("valid", slots).sum())

    def admit(self, count: int) -> None:
        """Queue the valid slots among the ring's last `count` steps."""
        ring = self._ring
        count = min(count, ring.capacity)
        slots = ring.slots(ring.written - count, count)
        slots = slots[ring.read("valid", slots)]
        self._queue[ring.slots(self._end, len(slots))] = slots
        self._end, self._length = self._end + len(slots), self._length + len(slots)

    def at(self, ranks: np.ndarray) -> Array:
        """The slots at these places in the queue."""
        places = (self._end - self._length + ranks) % len(self._queue)
        return self._queue[like(places, self._queue)]
