"""Random streams, and the process-wide ones that users' code may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


class Stream:
    """A torch generator that is saved with the checkpoint."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.generator.get_state()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.generator.set_state(saved["state"].cpu())


class GlobalStreams:
    """The global generators of Python, NumPy and torch, for initial weights and users' code."""

    @staticmethod
    def seed(seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        name, keys, *rest = np.random.get_state()
        return {
            "python": random.getstate(),
            "numpy": (name, np.asarray(keys).tolist(), *rest),
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        random.setstate(saved["python"])
        np.random.set_state(saved["numpy"])
        torch.set_rng_state(saved["torch"].cpu())
        if saved["cuda"] is not None and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(saved["cuda"].cpu())


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators for this block, and put them back afterwards."""
    streams = GlobalStreams()
    before = streams.state_dict()
    streams.seed(seed)
    try:
        yield
    finally:
        streams.load_state_dict(before)
