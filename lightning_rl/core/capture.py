"""The seam between an algorithm and the fast path, which may be off or absent."""

import inspect
import os
import shutil
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from lightning_rl.errors import SettingError
from lightning_rl.nn.config import NetworkConfig

try:
    from lightning_rl.fastpath import FastPath, is_recording, live
except ImportError:  # it has been deleted, or does not fit this version of torch
    FastPath = None  # type: ignore[assignment, misc]

    def is_recording() -> bool:
        return False

    def live(function: Any, **promises: bool) -> Any:  # type: ignore[misc]
        return function


F = TypeVar("F", bound=Callable[..., Any])
_KEY = "algorithm.compile"


class Captures:
    """The functions of one run, each captured once. With `is_quiet`, it logs no warnings."""

    def __init__(self, is_on: bool, compiles: bool = False, is_quiet: bool = False) -> None:
        self._why_off = (
            "fast_path is false" if FastPath is not None else "no fast path is installed"
        )
        self._kept: dict[Callable[..., Any], Any] = {}
        self._compiled: dict[Callable[..., Any], Any] = {}
        self._fast_path = FastPath(compiles, is_quiet) if is_on and FastPath is not None else None

    def get(
        self, method: F, is_update: bool, eager_reason: str | None = None, is_expected: bool = False
    ) -> F:
        """With `is_expected`, the user can do nothing about `eager_reason`, and is not warned."""
        if method not in self._kept:
            self._kept[method] = self.new(method, is_update, eager_reason, is_expected)
        return self._kept[method]

    def new(
        self,
        function: F,
        is_update: bool,
        eager_reason: str | None = None,
        is_expected: bool = False,
    ) -> F:
        if self._fast_path is None:
            return function
        return cast(F, self._fast_path.capture(function, is_update, eager_reason, is_expected))

    def compile(self, method: F, after_call: Callable[[], None]) -> F:
        """`method` through `torch.compile`, with `after_call` run outside the compiled graph."""
        if method not in self._compiled:
            check_is_method(method, "compiled")
            compiled = torch.compile(method)

            def call(*args: Any) -> Any:
                result = compiled(*args)
                after_call()
                return result

            self._compiled[method] = call
        return self._compiled[method]

    def describe(self) -> str:
        """The back end that replays the update, or why none does."""
        return self._fast_path.describe() if self._fast_path else f"eager: {self._why_off}"

    def release(self) -> None:
        if self._fast_path:
            self._fast_path.release()


def check_is_method(function: Any, caller: str) -> None:
    if not inspect.ismethod(function):  # a closure would be new, and be kept, at every update
        raise TypeError(
            f"{caller}() takes a method, not {function!r}; pass it what changes as arguments"
        )


def check_can_compile(network: NetworkConfig, fast_path: bool) -> None:
    if not fast_path:
        raise SettingError(_KEY, f"{_KEY} is a back end of the fast path, and needs fast_path=true")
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
