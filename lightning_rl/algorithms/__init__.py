"""The algorithms, each imported on first use: `from lightning_rl.algorithms import PPO`."""

from typing import Any

from lightning_rl.algorithms.registry import class_names, find_algorithm
from lightning_rl.core.algorithm import Algorithm

__all__ = ["Algorithm", *class_names()]


def __getattr__(class_name: str) -> Any:
    if name := class_names().get(class_name):
        return find_algorithm(name)
    raise AttributeError(f"module {__name__!r} has no attribute {class_name!r}")
