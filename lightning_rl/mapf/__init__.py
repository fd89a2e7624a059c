"""Multi-agent path finding on grids. Names are imported on first use, as Numba loads slowly."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_rl.mapf.env import GridEnv
    from lightning_rl.mapf.movingai import read_map, read_movingai
    from lightning_rl.mapf.solving import LifelongPlan, Plan, solve, solve_lifelong
    from lightning_rl.mapf.validation import find_faults

__all__ = [
    "GridEnv",
    "LifelongPlan",
    "Plan",
    "find_faults",
    "read_map",
    "read_movingai",
    "solve",
    "solve_lifelong",
]

_NAMES = {
    "env": ["GridEnv"],
    "movingai": ["read_map", "read_movingai"],
    "solving": ["LifelongPlan", "Plan", "solve", "solve_lifelong"],
    "validation": ["find_faults"],
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
