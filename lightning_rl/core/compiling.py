"""The opt-in compiled update."""

import inspect
import os
import shutil
from collections.abc import Callable
from typing import Any

import torch

from lightning_rl.core.metrics import MetricWindow
from lightning_rl.errors import SettingError
from lightning_rl.nn.config import NetworkConfig

_KEY = "algorithm.compile"


def check_can_compile(network: NetworkConfig) -> None:
    if network.kind != "mlp" or network.readout.kind == "leaky":
        raise SettingError(
            _KEY,
            f"{_KEY} cannot be used with a recurrent, spiking or leaky network, whose every time "
            "step would be compiled apart; turn it off",
        )
    compiler = os.environ.get("CXX", "g++")
    if shutil.which(compiler) is None:
        raise SettingError(
            _KEY,
            f"{_KEY} needs a C++ compiler, and '{compiler}' was not found; install it, or name "
            "another in the environment variable CXX",
        )


def compile_loss(loss: Callable[..., Any], metrics: MetricWindow) -> Callable[..., Any]:
    """`loss` and its gradient as generated kernels. It may add tensors to `metrics`."""
    if not inspect.ismethod(loss):  # a closure would be new, and be kept, at every update
        raise TypeError(
            f"compiled() takes a method, not {loss!r}; give the method what changes as arguments"
        )
    compiled = torch.compile(loss)

    def call(*args: Any) -> Any:
        result = compiled(*args)
        metrics.keep_compiled()
        return result

    return call
