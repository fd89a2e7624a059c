"""Speeds up a function of tensors by recording its operations once and replaying them.

This package knows nothing about algorithms. If it is deleted, everything trains eagerly.
"""

from lightning_rl.fastpath.capture import FastPath
from lightning_rl.fastpath.tape import is_recording, live

__all__ = ["FastPath", "is_recording", "live"]
