"""The `tracking` section of a config."""

import os
from dataclasses import dataclass, field

from lightning_rl.schema import PositiveInt

DEFAULT_EXPERIMENT = "lightning_rl"


@dataclass(frozen=True, kw_only=True)
class TrackingConfig:
    """Where a run is recorded, and under what name."""

    enabled: bool = True
    uri: str | None = None  # else MLFLOW_TRACKING_URI, else sqlite:///mlflow.db
    experiment: str | None = None  # see `chosen_experiment`
    run_name: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    log_every_steps: PositiveInt | None = None  # else 1% of total_steps, at most 10,000
    episodes_csv: bool = False


def chosen_experiment(configured: str | None) -> tuple[str, str | None]:
    """An experiment's name, and the id that stands for it if only `MLFLOW_EXPERIMENT_ID` is set."""
    name = configured or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    number = None if name else os.environ.get("MLFLOW_EXPERIMENT_ID")
    return name or DEFAULT_EXPERIMENT, number or None
