"""Experience kept for off-policy learning."""

from lightning_rl.data.replay.buffer import ReplayBatch, ReplayBuffer
from lightning_rl.data.replay.frames import observation_bytes

__all__ = ["ReplayBatch", "ReplayBuffer", "observation_bytes"]
