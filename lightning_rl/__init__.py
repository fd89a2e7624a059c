"""Reinforcement-learning experiments on PyTorch Lightning."""

import os

__version__ = "0.1.0"

# MLflow reads this when it is imported. A user who wants telemetry sets it to "false".
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
