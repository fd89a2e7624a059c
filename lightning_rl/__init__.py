"""Reinforcement-learning experiments on PyTorch Lightning."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors; see `_HOMES`
    from lightning_rl.errors import InputError as InputError
    from lightning_rl.errors import RunError as RunError
    from lightning_rl.experiment.agent import Agent as Agent
    from lightning_rl.experiment.agent import load as load
    from lightning_rl.experiment.collecting import CollectResult as CollectResult
    from lightning_rl.experiment.collecting import collect as collect
    from lightning_rl.experiment.evaluating import EvalResult as EvalResult
    from lightning_rl.experiment.evaluating import evaluate as evaluate
    from lightning_rl.experiment.export import export as export
    from lightning_rl.experiment.fitting import FitResult as FitResult
    from lightning_rl.experiment.fitting import Interrupted as Interrupted
    from lightning_rl.experiment.fitting import fit as fit
    from lightning_rl.experiment.history import curves as curves
    from lightning_rl.experiment.pruning import PruneResult as PruneResult
    from lightning_rl.experiment.pruning import prune as prune
    from lightning_rl.experiment.quantizing import QuantizeResult as QuantizeResult
    from lightning_rl.experiment.quantizing import quantize as quantize
    from lightning_rl.training.diagnosis import Finding as Finding
    from lightning_rl.training.diagnosis import diagnose as diagnose

__version__ = "0.1.0"

# MLflow reads this when it is imported. A user who wants telemetry sets it to "false".
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Agent": "experiment.agent",
    "CollectResult": "experiment.collecting",
    "EvalResult": "experiment.evaluating",
    "Finding": "training.diagnosis",
    "FitResult": "experiment.fitting",
    "InputError": "errors",
    "Interrupted": "experiment.fitting",
    "PruneResult": "experiment.pruning",
    "QuantizeResult": "experiment.quantizing",
    "RunError": "errors",
    "collect": "experiment.collecting",
    "curves": "experiment.history",
    "diagnose": "training.diagnosis",
    "evaluate": "experiment.evaluating",
    "export": "experiment.export",
    "fit": "experiment.fitting",
    "load": "experiment.agent",
    "prune": "experiment.pruning",
    "quantize": "experiment.quantizing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
