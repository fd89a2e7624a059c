"""Deciding, call by call, whether a function is replayed, checked, recorded again or run as is."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.fastpath import cpu, cuda_graph, inductor
from lightning_rl.fastpath.plan import Plan
from lightning_rl.fastpath.program import Program, Recording
from lightning_rl.fastpath.tape import CannotCapture, is_recording
from lightning_rl.fastpath.trees import Outline, flatten

logger = logging.getLogger(__name__)

_CHECK_EVERY = 8192  # the most calls between checks against eager code; the gap grows from 16
_MOST_RECORDINGS, _CALLS_PER_EXTRA_RECORDING = 8, 256
_MOST_OUTLINES = 12
_NUDGE = 1 + 2**-6


class FastPath:
    """The captured functions of one run, and what became of them."""

    def __init__(self, compiles: bool = False, is_quiet: bool = False) -> None:
        self._compiles, self._is_quiet = compiles, is_quiet
        self._captured: list[Captured] = []
        self._warned: set[str] = set()

    def capture(
        self, function: Callable[..., Any], is_update: bool, reason: str | None = None
    ) -> "Captured":
        """`function`, made faster if it can be. A known `reason` says why it cannot."""
        captured = Captured(function, is_update, self._compiles and is_update, self._warn)
        self._captured.append(captured)
        if reason:
            captured.fall_back_to_eager(reason)
        return captured

    def __reduce__(self) -> Any:
        return FastPath, (self._compiles, self._is_quiet)

    def _warn(self, captured: "Captured") -> None:
        if (
            captured.eager_reason
            and captured.eager_reason not in self._warned
            and not self._is_quiet
        ):
            self._warned.add(captured.eager_reason)
            logger.warning("%s runs eagerly: %s", captured.name, captured.eager_reason)

    def release(self) -> None:
        """Free the programs' memory. What became of each function is still known."""
        for captured in self._captured:
            captured.programs.clear()

    def describe(self) -> str:
        """The back end of the updates, or why they ran eagerly; then any other part that did."""
        eager = sorted((x for x in self._captured if x.eager_reason), key=lambda x: not x.is_update)
        backends = {x.backend for x in self._captured if x.is_update and x.backend}
        if eager and eager[0].is_update:
            return f"eager: {eager[0].eager_reason}"
        if not backends:
            return "eager: no update has been captured"
        notes = dict.fromkeys(f"{x.name} is eager: {x.eager_reason}" for x in eager)
        return "; ".join([", ".join(sorted(backends)), *notes])


class Captured:
    """Stands in for a function of tensors, with a program for each outline of its arguments.

    Recordings and checks are undone, so every call's outcome is a replay's, however often a run
    is stopped and resumed.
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
        self.programs: dict[Outline, Program] = {}
        self._calls = 0
        self._recordings: Counter[Outline] = Counter()

    def __reduce__(self) -> Any:
        """A copy is the plain function, since a program is bound to the original's memory."""
        return partial, (self.function,)

    def fall_back_to_eager(self, reason: str) -> None:
        self.eager_reason = reason
        self.programs.clear()
        self._warn(self)

    def __call__(self, *arguments: Any) -> Any:
        tensors: list[Tensor] = []
        program = self._prepare(arguments, tensors)
        return program(tensors) if program else self.function(*arguments)

    def on_arrays(self, *arguments: Any) -> Callable[..., list[np.ndarray]] | None:
        """For a run of calls like this one on the CPU, between which no Python state changes.

        It takes a NumPy array for each tensor in `arguments`, and gives one for each in the result.
        """
        program = self._prepare(arguments, [])
        return program.on_arrays if program else None

    def _prepare(self, arguments: Any, tensors: list[Tensor]) -> Program | None:
        if self.eager_reason is None and not is_recording():
            self._calls += 1
            try:
                return self._program(flatten(arguments, tensors), tensors)
            except CannotCapture as reason:
                self.fall_back_to_eager(str(reason))
            except Exception as error:  # whatever a back end or a driver makes of it
                self.fall_back_to_eager(f"capturing it failed with {error!r}".splitlines()[0][:300])
        return None

    def _program(self, outline: Outline, tensors: list[Tensor]) -> Program:
        program = self.programs.get(outline)
        if program is None or not program.guard.holds():
            self._recordings[outline] += 1
            allowed = _MOST_RECORDINGS + self._calls // _CALLS_PER_EXTRA_RECORDING
            if self._recordings[outline] > allowed or len(self._recordings) > _MOST_OUTLINES:
                what = f"`{program.guard.what_changed()}`" if program else "an argument"
                raise CannotCapture(f"{what} keeps changing, in shape or as a Python value")
            recording = Recording(self.function, outline, tensors)
            program = self.programs[outline] = Program(recording, self._lower)
            self._check(program, recording, outline, tensors)
            self.backend = program.backend
        elif program.calls - program.checked_at >= min(16 * (program.checked_at + 1), _CHECK_EVERY):
            program.checked_at = program.calls
            self._check(program, Recording(self.function, outline, tensors), outline, tensors)
        return program

    def _lower(self, plan: Plan) -> Any:
        if self._compiles:
            return inductor.lower(plan)
        return cuda_graph.lower(plan) if cuda_graph.suits(plan) else cpu.lower(plan)

    def _check(
        self, program: Program, eager: Recording, outline: Outline, tensors: list[Tensor]
    ) -> None:
        if program.agrees_with(eager, tensors):
            return
        # Rounding can tip an argmax or a spike. Such a tie does not survive a nudge; a fault does.
        nudged = [x * _NUDGE if x.is_floating_point() else x for x in tensors]
        try:
            with torch.no_grad():
                for parameter in eager.tape.parameters.values():
                    parameter.data.mul_(_NUDGE)
            if not program.agrees_with(Recording(self.function, outline, nudged), nudged):
                raise CannotCapture("a replay of it gave other numbers than the code itself")
        finally:
            eager.tape.undo()
