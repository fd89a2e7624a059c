"""Runs a function of tensors faster, by recording what it does once and replaying that.

Nothing in here knows of an algorithm, and without this package everything trains eagerly.
"""

from lightning_rl.fastpath.capture import FastPath
from lightning_rl.fastpath.tape import is_recording, live

__all__ = ["FastPath", "is_recording", "live"]
