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

_MODULES = {
    "GridEnv": "env",
    "LifelongPlan": "solving",
    "Plan": "solving",
    "find_faults": "validation",
    "read_map": "movingai",
    "read_movingai": "movingai",
    "solve": "solving",
    "solve_lifelong": "solving",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
