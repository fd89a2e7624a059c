"""Imported by the fork server alone: all that each of its children would import for itself."""

import gc
import importlib

gc.disable()  # imports make a million objects, and little garbage to look for

from lightning_rl.algorithms.registry import class_names, find_algorithm  # noqa: E402
from lightning_rl.experiment.sweeping.workers import PRELOADED  # noqa: E402

for name in (
    *PRELOADED,
    *("lightning_rl.cli", "lightning_rl.fastpath", "lightning_rl.algorithms.federation.algorithm"),
    *("gymnasium.envs.box2d", "gymnasium.envs.mujoco.hopper_v5", "torch.testing"),
    *("tests.support.cases", "tests.support.runs", "tests.support.vector_envs"),
):
    importlib.import_module(name)
for name in class_names().values():
    find_algorithm(name)

gc.freeze()  # or a child's collector would copy every page of the heap by writing to it
gc.set_threshold(20_000)
gc.enable()
