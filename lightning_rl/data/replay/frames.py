"""Storing each frame of overlapping pixel observations only once."""

import math
from typing import Any

import numpy as np

from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.data.replay.blocks import from_blocks, to_blocks
from lightning_rl.data.replay.mirror import Take

_DEEPEST_STACK = 16
_HEADROOM = 1.05  # for the extra frame that each episode starts with


def holds_frames(observation: Any) -> bool:
    """Whether observations like this one are worth a `FramePool`."""
    is_bytes = isinstance(observation, np.ndarray) and observation.dtype == np.uint8
    return is_bytes and observation.ndim > 1


def observation_bytes(first: np.ndarray) -> float:
    """Estimate the bytes per transition for observations, from the `first` of an episode."""
    if not holds_frames(first):
        return 2 * first.nbytes
    frames = _as_frames(first, _stack_axis(first.shape))
    for planes in range(1, len(frames)):  # a new stack repeats its picture, or pads it with zeros
        older = frames[:-planes]
        if len(frames) % planes == 0 and (not older.any() or (older == frames[planes:]).all()):
            return _HEADROOM * frames[:planes].nbytes
    return _HEADROOM * first.nbytes


def _stack_axis(shape: tuple[int, ...]) -> int | None:
    """The axis along which frames would be stacked, if any is short enough."""
    axis = 2 if len(shape) == 3 and shape[2] < shape[0] else 0
    return axis if shape[axis] <= _DEEPEST_STACK else None


def _as_frames(observation: np.ndarray, axis: int | None) -> np.ndarray:
    return observation[None] if axis is None else np.moveaxis(observation, axis, 0)


class FramePool:
    """A ring of frames, numbered as they arrive. An observation is stored as a row of numbers.

    Frames are shared only if their bytes are equal, so any observation is restored exactly.
    If it is not a frame stack, it needs more room, and the ring then grows.
    """

    def __init__(self, shape: tuple[int, ...], transitions: int) -> None:
        self._axis = _stack_axis(shape)
        self._transitions = transitions
        self._depth, *frame = _as_frames(np.empty(shape, np.uint8), self._axis).shape
        self._ring = np.empty((math.ceil(_HEADROOM * transitions), *frame), np.uint8)
        self._oldest = self._count = 0
        self._latest: dict[int, list[int]] = {}  # by env, the observation it showed last

    @property
    def nbytes(self) -> int:
        return self._ring.nbytes

    def add(self, observations: np.ndarray, stored: int) -> np.ndarray:
        """The frame numbers of one observation from each env, when `stored` transitions exist."""
        needed = self._count - self._oldest + len(observations) * self._depth
        if needed > len(self._ring):
            when_full = (self._count - self._oldest) * self._transitions / max(stored, 1)
            self._grow(math.ceil(_HEADROOM * max(needed, when_full)))
        for env, observation in enumerate(observations):
            frames = _as_frames(observation, self._axis)
            self._latest[env] = self._number(frames, self._latest.get(env, []))
        return np.array([self._latest[env] for env in range(len(observations))])

    def release(self, oldest: int) -> None:
        """Let the frames numbered below `oldest` be overwritten."""
        self._oldest = oldest

    def gather(self, numbers: np.ndarray, take: Take) -> Any:
        """The observations whose frames have these `[batch, depth]` numbers."""
        frames = take("frames", self._ring, self._count, numbers % len(self._ring))
        if self._axis is None:
            return frames[:, 0]
        return frames.swapaxes(1, 2).swapaxes(2, 3) if self._axis else frames

    def _number(self, frames: np.ndarray, previous: list[int]) -> list[int]:
        numbers: list[int] = []
        for shift in range(len(previous)):  # by one frame, or by the planes of a colour picture
            if self._matches(previous[shift:], frames[: len(frames) - shift]):
                numbers = previous[shift:]
                break
        for frame in frames[len(numbers) :]:
            if numbers and self._matches(numbers[-1:], frame[None]):
                numbers.append(numbers[-1])
            else:
                self._ring[self._count % len(self._ring)] = frame
                numbers.append(self._count)
                self._count += 1
        return numbers

    def _matches(self, numbers: list[int], frames: np.ndarray) -> bool:
        # Share only recent frames: an idle env would otherwise keep old ones from being released.
        recent = max(self._oldest, self._count - 2 * self._depth**2 * (len(self._latest) + 1))
        return all(
            number >= recent and np.array_equal(self._ring[number % len(self._ring)], frame)
            for number, frame in zip(numbers, frames, strict=True)
        )

    def _grow(self, length: int) -> None:
        old, size = self._ring, length * self._ring[0].nbytes
        check_fits_in_memory("algorithm.buffer_size", "the replay buffer", size)
        self._ring = np.empty((length, *old.shape[1:]), np.uint8)
        for number in range(self._oldest, self._count):
            self._ring[number % length] = old[number % len(old)]

    def state_dict(self) -> dict[str, Any]:
        return {
            "ring": to_blocks(self._ring[: self._count]),
            "length": len(self._ring),
            "span": (self._oldest, self._count),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._ring = from_blocks(saved["ring"], saved["length"])
        self._oldest, self._count = saved["span"]
        self._latest = {}
