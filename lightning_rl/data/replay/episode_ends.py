"""How far each stored step is from the end of its episode."""

import numpy as np

from lightning_rl.data.replay.ring import Ring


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
        """Take in the ring's newest `count` rows."""
        ring, envs = self._ring, self._ring.num_envs
        if count := min(count, ring.rows):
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
