"""The `tracking` section of a config."""

import os
from dataclasses import dataclass, field

from lightning_rl.schema import PositiveInt

DEFAULT_EXPERIMENT = "lightning_rl"


@dataclass(frozen=True, kw_only=True)
class TrackingConfig:
    """Where a run is recorded, and under what name."""

    enabled: bool = True
    """Record the run in [MLflow](tracking.md). Checkpoints are written either way."""
    uri: str | None = None
    """The store. `null` is `MLFLOW_TRACKING_URI`, or else `sqlite:///mlflow.db`."""
    experiment: str | None = None
    """The experiment, which is created if need be. `null` is the one that MLflow's variables name,
    or else `lightning_rl`."""
    run_name: str | None = None
    """`null` makes one from the algorithm, environment, seed, last config file and overrides."""
    tags: dict[str, str] = field(default_factory=dict)
    """Your own tags, as in `tracking.tags.idea=wider`."""
    log_every_steps: PositiveInt | None = None
    """Environment steps between training metrics. `null` is 1% of `total_steps`, at most 10,000."""
    episodes_csv: bool = False
    """Write a CSV file with a row for each episode."""


def chosen_experiment(configured: str | None) -> tuple[str, str | None]:
    """An experiment's name, and the id that stands for it if only `MLFLOW_EXPERIMENT_ID` is set."""
    name = configured or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    number = None if name else os.environ.get("MLFLOW_EXPERIMENT_ID")
    return name or DEFAULT_EXPERIMENT, number or None
