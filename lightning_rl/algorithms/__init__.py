"""The algorithms, each imported on first use: `from lightning_rl.algorithms import PPO`.

`__init__.pyi` shows them, with all their settings, to editors and type checkers.
"""

import importlib
from typing import Any

from lightning_rl.algorithms.registry import class_names, find_algorithm
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.bonus import RewardBonus
from lightning_rl.core.off_policy.base import OffPolicy
from lightning_rl.core.off_policy.critics import QActorCritic
from lightning_rl.core.offline import Offline
from lightning_rl.core.on_policy.base import OnPolicy
from lightning_rl.core.signature import document_settings
from lightning_rl.schema import Condition, setting

__all__ = ["Algorithm", "Condition", "OffPolicy", "Offline", "OnPolicy", "QActorCritic"]
__all__ += ["RewardBonus", "document_settings", "setting"]
__all__ += ["Federation", *class_names()]


def __getattr__(class_name: str) -> Any:
    if class_name == "Federation":
        return importlib.import_module(f"{__name__}.federation.algorithm").Federation
    if class_name in class_names():
        return find_algorithm(class_names()[class_name])
    raise AttributeError(f"module {__name__!r} has no attribute {class_name!r}")
