"""The `tracking` section of a config."""

from dataclasses import dataclass, field

from lightning_rl.schema import PositiveInt

DEFAULT_EXPERIMENT = "lightning_rl"


@dataclass(frozen=True, kw_only=True)
class TrackingConfig:
    """Where a run is recorded, and under what name."""

    enabled: bool = True
    uri: str | None = None  # else MLFLOW_TRACKING_URI, else sqlite:///mlflow.db
    experiment: str | None = None  # else "lightning_rl"
    run_name: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    log_every_steps: PositiveInt | None = None  # else 1% of total_steps, at most 10,000
