"""Deciding for each call whether a function is replayed, checked, recorded again or run eagerly."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.errors import RunError
from lightning_rl.fastpath import cuda_graph, inductor, native
from lightning_rl.fastpath.plan import Plan, Steps
from lightning_rl.fastpath.program import Program, Recording, Signature, flatten, unflatten
from lightning_rl.fastpath.tape import CannotCapture, is_recording

logger = logging.getLogger(__name__)

_CHECK_EVERY = 8192  # the most calls between checks against eager code; the gap grows from 16
_MOST_RECORDINGS, _CALLS_PER_EXTRA_RECORDING = 8, 256
_MOST_SIGNATURES = 12
_PERTURBATION = 1 + 2**-6


class FastPath:
    """The captured functions of one run, and how each of them ran.

    Args:
        compiles: Whether updates are compiled with Inductor.
        is_quiet: Whether to omit the warning when a function falls back to eager execution.
    """

    def __init__(self, compiles: bool = False, is_quiet: bool = False) -> None:
        self._compiles, self._is_quiet = compiles, is_quiet
        self._captured: list[Captured] = []
        self._warned: set[str] = set()

    def capture(
        self,
        function: Callable[..., Any],
        is_update: bool,
        reason: str | None = None,
        is_expected: bool = False,
    ) -> "Captured":
        """Wrap a function so that its calls are replayed where possible.

        Args:
            function: Takes and returns tensors, which may be nested in containers and dataclasses.
            is_update: Whether it takes gradient steps. Only updates are compiled.
            reason: Why it must run eagerly, if the caller already knows.
            is_expected: Whether that is in stock code, so that no warning is needed.

        Returns:
            A callable with the same arguments and results.
        """
        captured = Captured(function, is_update, self._compiles and is_update, self._warn)
        self._captured.append(captured)
        if reason:
            captured.fall_back_to_eager(reason, is_expected)
        return captured

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FastPath, (self._compiles, self._is_quiet)

    def _warn(self, captured: "Captured") -> None:
        if (
            captured.eager_reason
            and captured.eager_reason not in self._warned
            and not self._is_quiet
        ):
            self._warned.add(captured.eager_reason)
            message = "%s runs eagerly: %s. That is slower, and gives the same results"
            logger.warning(message, captured.name, captured.eager_reason)

    def release(self) -> None:
        """Free the programs' memory. `describe` still works afterwards."""
        for captured in self._captured:
            captured.programs.clear()

    def describe(self) -> str:
        """Name the updates' back end or why they ran eagerly, and any other eager function."""
        eager = sorted((x for x in self._captured if x.eager_reason), key=lambda x: not x.is_update)
        backends = {x.backend for x in self._captured if x.is_update and x.backend}
        if eager and eager[0].is_update:
            return f"eager: {eager[0].eager_reason}"
        if not backends:
            return "eager: no update has been captured"
        notes = dict.fromkeys(f"{x.name} is eager: {x.eager_reason}" for x in eager)
        return "; ".join([", ".join(sorted(backends)), *notes])


class Captured:
    """Wraps a function of tensors, with one program for each signature of its arguments.

    The effects of recordings and checks are undone. Every result therefore comes from a replay,
    and a resumed run matches an uninterrupted one.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        is_update: bool,
        compiles: bool,
        warn: Callable[["Captured"], None],
    ) -> None:
        self.function, self.is_update = function, is_update
        self.name: str = getattr(function, "__qualname__", type(function).__name__)
        self.backend: str | None = None
        self.eager_reason: str | None = None
        self._compiles, self._warn = compiles, warn
        self.programs: dict[Signature, Program] = {}
        self._calls = 0
        self._recordings: Counter[Signature] = Counter()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy is the plain function, since a program is bound to the original's memory."""
        return partial, (self.function,)

    def fall_back_to_eager(self, reason: str, is_expected: bool = False) -> None:
        """Run the function eagerly from now on, and warn with `reason` unless it is expected."""
        self.eager_reason = reason
        self.programs.clear()
        if not is_expected:
            self._warn(self)

    def __call__(self, *arguments: Any) -> Any:
        tensors: list[Tensor] = []
        program = self._prepare(arguments, tensors)
        return program(tensors) if program else self.function(*arguments)

    def on_arrays(self, *arguments: Any) -> Callable[..., list[np.ndarray]] | None:
        """Prepare for the CPU calls of one rollout, which are all like this one.

        Returns a function from one NumPy array per tensor in `arguments` to one per tensor in the
        result, or None if the function runs eagerly. None in place of an array is the same tensor.
        """
        tensors: list[Tensor] = []
        program = self._prepare(arguments, tensors)
        if program is None:
            return None
        is_valid, replay = program.step_guard.is_valid, program.on_arrays
        checked_at = program.calls

        def call(*arrays: np.ndarray | None) -> list[np.ndarray]:
            if program.calls == checked_at or is_valid():
                return replay(arrays)
            pairs = zip(arrays, tensors, strict=False)
            given = (tensor if x is None else torch.from_numpy(x) for x, tensor in pairs)
            results: list[Tensor] = []
            flatten(self(*unflatten(flatten(arguments, []), given)), results)
            return [x.numpy() for x in results]

        return call

    def _prepare(self, arguments: tuple[object, ...], tensors: list[Tensor]) -> Program | None:
        if self.eager_reason is None and not is_recording():
            self._calls += 1
            try:
                return self._program(flatten(arguments, tensors), tensors)
            except CannotCapture as reason:
                self.fall_back_to_eager(str(reason), reason.is_expected)
            except RunError:
                raise
            except Exception as error:  # back ends and drivers raise many kinds
                self.fall_back_to_eager(f"capturing it failed with {error!r}".splitlines()[0][:300])
        return None

    def _program(self, signature: Signature, tensors: list[Tensor]) -> Program:
        program = self.programs.get(signature)
        if program is None or not program.guard.is_valid():
            self._recordings[signature] += 1
            allowed = _MOST_RECORDINGS + self._calls // _CALLS_PER_EXTRA_RECORDING
            if self._recordings[signature] > allowed or len(self._recordings) > _MOST_SIGNATURES:
                what = f"`{program.guard.what_changed()}`" if program else "an argument"
                raise CannotCapture(f"{what} keeps changing, in shape or as a Python value")
            recording = Recording(self.function, signature, tensors)
            program = self.programs[signature] = Program(recording, self._lower)
            self._check(program, recording, signature, tensors)
            self.backend = program.backend
        elif program.calls - program.checked_at >= min(16 * (program.checked_at + 1), _CHECK_EVERY):
            program.checked_at = program.calls
            recording = Recording(self.function, signature, tensors, is_check=True)
            self._check(program, recording, signature, tensors)
        return program

    def _lower(self, plan: Plan) -> tuple[str, Steps]:
        if self._compiles:
            return inductor.lower(plan)
        return cuda_graph.lower(plan) if cuda_graph.uses_cuda(plan) else native.lower(plan)

    def _check(
        self, program: Program, eager: Recording, signature: Signature, tensors: list[Tensor]
    ) -> None:
        if program.agrees_with(eager, tensors):
            return
        # Rounding can flip an argmax or a spike. Perturbed inputs remove that tie, but not a bug.
        perturbed = [x * _PERTURBATION if x.is_floating_point() else x for x in tensors]
        try:
            with torch.no_grad():
                for parameter in eager.tape.parameters.values():
                    parameter.data.mul_(_PERTURBATION)
            again = Recording(self.function, signature, perturbed, is_check=True)
            if not program.agrees_with(again, perturbed):
                raise CannotCapture("its replay gave different results from the eager code")
        finally:
            eager.tape.undo()
