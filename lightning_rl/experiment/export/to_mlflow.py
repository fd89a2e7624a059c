"""Export to an MLflow model: the ONNX file, and a short script that serves it."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from lightning_rl.errors import InputError
from lightning_rl.experiment.export import to_onnx
from lightning_rl.files import check_output, move_folder
from lightning_rl.nn.policy import Policy

_SCRIPT = Path(__file__).with_name("served_policy.py")


def check_target(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists; an MLflow model needs a new or empty folder")
    check_output(path / "MLmodel")


def write(policy: Policy, path: Path) -> dict[str, Any]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        graph, model = Path(scratch, "policy.onnx"), Path(scratch, "model")
        ports = to_onnx.write(policy, graph)
        example = {x["name"]: np.zeros((1, *x["shape"]), x["dtype"]) for x in ports["inputs"]}
        mlflow.pyfunc.save_model(
            model,
            python_model=str(_SCRIPT),
            artifacts={"policy": str(graph)},
            signature=ModelSignature(_schema(ports["inputs"]), _schema(ports["outputs"])),
            input_example=example if len(example) > 1 else example.popitem()[1],
            pip_requirements=[f"{name}=={version(name)}" for name in ("mlflow", "onnxruntime")],
        )
        move_folder(model, path)
    return ports


def _schema(ports: list[dict[str, Any]]) -> Schema:
    """A single tensor gets no name, so that MLflow passes it as a bare array."""
    named = len(ports) > 1
    return Schema(
        [
            TensorSpec(np.dtype(x["dtype"]), (-1, *x["shape"]), x["name"] if named else None)
            for x in ports
        ]
    )
