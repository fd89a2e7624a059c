"""Export to ONNX."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_rl import __version__
from lightning_rl.errors import InputError
from lightning_rl.experiment.export.standalone import StandalonePolicy
from lightning_rl.files import atomic_write, check_output
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.team import TeamPolicy

_OPSET = 20


def check_target(path: Path) -> None:
    check_output(path, ".onnx")


def write(policy: Policy, path: Path) -> dict[str, Any]:
    module = StandalonePolicy(policy)
    program = _convert(module.eval())
    program.model.producer_name, program.model.producer_version = "lightning_rl", __version__
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    with atomic_write(path) as scratch:
        program.save(scratch, external_data=False)
    described: dict[str, Any] = {
        "inputs": [port._asdict() for port in module.inputs],
        "outputs": [port._asdict() for port in module.outputs],
    }
    if isinstance(policy, TeamPolicy) and policy.state_size:
        described["state_owners"] = np.repeat(policy.team.agents, policy.state_widths).tolist()
    return described


def _convert(module: StandalonePolicy) -> torch.onnx.ONNXProgram:
    examples = tuple(port.zeros(3) for port in module.inputs)
    with _quiet_exporter():
        try:
            # Trace first: the ONNX exporter would silently fall back to a fixed batch size.
            traced = torch.export.export(
                module,
                examples,
                dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in examples),),
            )
            program = torch.onnx.export(
                traced,
                input_names=[port.name for port in module.inputs],
                output_names=[port.name for port in module.outputs],
                opset_version=_OPSET,
                verbose=False,
            )
        except Exception as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(f"this policy cannot be exported to ONNX: {cause}") from error
    assert program is not None
    for value in (*program.model.graph.inputs, *program.model.graph.outputs):
        assert value.shape is not None
        value.shape = type(value.shape)(["batch", *value.shape[1:]])
    return program


@contextlib.contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter warns about its own internals, and about torchvision being absent."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
