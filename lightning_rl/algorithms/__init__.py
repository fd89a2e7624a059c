"""The algorithms, each imported on first use: `from lightning_rl.algorithms import PPO`."""

from typing import Any

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.algorithms.registry import algorithm_names, find_algorithm

__all__ = ["Algorithm"]


def __getattr__(class_name: str) -> Any:
    for name in algorithm_names():
        if name.replace("_", "") == class_name.lower() and class_name[0].isupper():
            return find_algorithm(name)
    raise AttributeError(f"module {__name__!r} has no attribute {class_name!r}")
