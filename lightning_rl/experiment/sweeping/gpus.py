"""Assigning this machine's GPUs to the runs of a sweep."""

import os
from collections import Counter
from collections.abc import Sequence


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` would name them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in listed.split(",") if name.strip()]
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


class Gpus:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._taken: dict[str, list[str]] = {}

    def take(self, run: str, count: int) -> dict[str, str]:
        """The variables that show `run` the `count` GPUs with the fewest runs on them."""
        if not 0 < count <= len(self._names):
            return {}
        load = Counter(name for names in self._taken.values() for name in names)
        self._taken[run] = sorted(self._names, key=load.__getitem__)[:count]
        return {"CUDA_VISIBLE_DEVICES": ",".join(self._taken[run])}

    def release(self, run: str) -> None:
        self._taken.pop(run, None)
