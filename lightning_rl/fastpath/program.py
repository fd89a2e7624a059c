"""One recording of a function, and its replay."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.errors import RunError
from lightning_rl.fastpath.plan import Plan, Step, Steps
from lightning_rl.fastpath.reads import Reads
from lightning_rl.fastpath.tape import CannotCapture, Op, Ref, Tape
from lightning_rl.fastpath.watcher import Watcher
from lightning_rl.nn.internals import foreach_copy_

Signature = tuple[Any, ...]  # the nesting, each tensor's shape and dtype, and every other value
_NONE = None, None
Backend = Callable[[Plan], tuple[str, Steps]]


def flatten(tree: Any, tensors: list[Tensor]) -> Signature:
    """Append the tensors of a nested value to `tensors`, and return its signature.

    This runs on every call, where torch's pytrees would cost more than a small network.
    """
    cls: Any = type(tree)
    kind = cls if cls is Tensor else _kind(cls)
    if kind is Tensor:
        tensors.append(tree)
        return Tensor, tree.shape, tree.dtype, tree.requires_grad
    if kind is None:
        return None, tree
    fields = tree if kind is not object else vars(tree)
    names, items = (None, tree) if kind is list else (tuple(fields), fields.values())
    return cls, names, *[_NONE if x is None else flatten(x, tensors) for x in items]


@cache
def _kind(cls: type) -> type | None:
    if issubclass(cls, tuple):
        return list
    known = (kind for kind in (Tensor, list, dict) if issubclass(cls, kind))
    return next(known, object if dataclasses.is_dataclass(cls) else None)


def unflatten(signature: Signature, tensors: Iterator[Tensor]) -> Any:
    """Rebuild a nested value from its signature and its tensors."""
    kind, detail = signature[:2]
    if kind is Tensor:
        return next(tensors)
    if kind is None:
        return detail
    items = [unflatten(child, tensors) for child in signature[2:]]
    if detail is None:
        return kind(items) if kind is tuple or kind is list else kind(*items)
    fields = dict(zip(detail, items, strict=True))
    return fields if kind is dict else kind(**fields)


class Recording:
    """An eager run of `function` on copies of its arguments, whose side effects are then undone.

    `effects` holds what it computed: results, arguments of live calls, and modified tensors.
    With `is_check`, a valid guard already shows what Python code will run, so that is not followed.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Signature,
        tensors: list[Tensor],
        is_check: bool = False,
    ) -> None:
        if any(tensor.requires_grad for tensor in tensors):
            raise CannotCapture("an argument requires a gradient")
        if torch.is_anomaly_enabled():
            raise CannotCapture("anomaly detection is on")
        self.tape = Tape()
        copies = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
        self.inputs = [self.tape.ref(tensor) for tensor in copies]
        arguments = unflatten(signature, iter(copies))
        reads = Reads()
        if not is_check:
            reads.follow((function, signature, Tensor), "an argument")
        watch = Watcher(reads)
        results: list[Tensor] = []
        try:
            with self.tape.recording(), nullcontext() if is_check else watch.watching():
                result = function(*arguments)
            self.result = flatten(result, results)
            self.outputs = [self.tape.ref(tensor) for tensor in results]
            self.effects = [self.tape.tensor(ref).clone() for ref in self.effect_refs()]
        except RunError:
            raise
        except Exception as error:  # the eager call that follows will raise it, if it is real
            raise watch.stopped_by or CannotCapture(f"recording it raised {error!r}") from None
        finally:
            changed = reads.undo()
            self.tape.undo()
        given = {ref.storage for ref in self.inputs}
        if watch.stopped_by:  # and the code caught it
            raise watch.stopped_by
        if changed:
            raise CannotCapture(f"it changes `{changed[0]}` in Python")
        if any(ref.storage in given for op in self.tape.ops for ref in op.writes):
            raise CannotCapture("it changes an argument in place")
        if any(tensor.requires_grad for tensor in results):
            raise CannotCapture("its result requires a gradient")
        self.reads, self.has_user_code = reads, watch.saw_user_code

    def effect_refs(self) -> list[Ref]:
        def effects(op: Op) -> list[Ref]:
            return op.reads if op.is_live else [x for x in op.writes if x.storage in outside]

        outside = self.tape.outside
        return [*self.outputs, *(ref for op in self.tape.ops for ref in effects(op))]


class Program:
    """Replays a recording on new arguments of the same shapes."""

    def __init__(self, recording: Recording, backend: Backend) -> None:
        self.guard = recording.reads.guard(recording.tape.storages)
        # Between the steps of a rollout only the env runs, and stock code is kept quick.
        self.step_guard = self.guard if recording.has_user_code else recording.reads.value_guard()
        self.calls = self.checked_at = 0
        plan = Plan(recording.tape, recording.outputs, recording.inputs)
        self._device = next((x.device for x in recording.tape.storages), torch.device("cpu")).type
        # Autocast is switched off for a replay, as its casts are on the tape already.
        self._has_autocast = torch.is_autocast_enabled(self._device)
        try:
            with self._context():
                self.backend, steps = backend(plan)
        finally:
            recording.tape.undo()  # a back end may have run the steps
        self._steps = [step for step, _ in steps]
        self._dry_steps = [step for step, is_live in steps if not is_live]
        self._effects = [plan.tensor(ref) for ref in recording.effect_refs()]
        self._result = recording.result
        inputs, used = recording.inputs, {ref.storage for op in plan.ops for ref in op.reads}
        # An argument that comes back as it is need not be copied, either way.
        self._outputs = [
            inputs.index(ref) if ref in inputs else plan.tensor(ref) for ref in recording.outputs
        ]
        used |= {ref.storage for ref in recording.outputs if ref not in inputs}
        self._used = [i for i, ref in enumerate(inputs) if ref.storage in used]
        self._inputs = [plan.tensor(inputs[i]) for i in self._used]
        self._effects[: len(self._outputs)] = self._outputs  # type: ignore[assignment]

    def _context(self) -> AbstractContextManager[object]:
        return torch.autocast(self._device, enabled=False) if self._has_autocast else nullcontext()

    def _run(self, steps: list[Step], tensors: list[Tensor]) -> None:
        if self._inputs:
            foreach_copy_(self._inputs, [tensors[i] for i in self._used])
        with self._context():
            for step in steps:
                step()

    def __call__(self, tensors: list[Tensor]) -> Any:
        self.calls += 1
        self._run(self._steps, tensors)
        results = [tensors[x] if isinstance(x, int) else x.clone() for x in self._outputs]
        return unflatten(self._result, iter(results))

    def on_arrays(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """The same call, from NumPy arrays to NumPy arrays, which saves several trips to torch."""
        self.calls += 1
        inputs, outputs = self._arrays
        for i, place in inputs:
            place[...] = arrays[i]
        for step in self._steps:
            step()
        return [arrays[x] if isinstance(x, int) else x.copy() for x in outputs]

    @cached_property
    def _arrays(self) -> tuple[list[tuple[int, np.ndarray]], list[int | np.ndarray]]:
        inputs = [(i, place.numpy()) for i, place in zip(self._used, self._inputs, strict=True)]
        return inputs, [x if isinstance(x, int) else x.numpy() for x in self._outputs]

    def agrees_with(self, eager: Recording, tensors: list[Tensor]) -> bool:
        """Whether a replay without its live calls, which is then undone, has the same effects."""
        try:
            self._run(self._dry_steps, tensors)
            effects = [tensors[x] if isinstance(x, int) else x for x in self._effects]
            same_form = eager.result == self._result and len(eager.effects) == len(effects)
            return same_form and all(map(_is_close, effects, eager.effects))
        finally:
            eager.tape.undo()


def _is_close(ours: Tensor, eager: Tensor) -> bool:
    if ours.shape != eager.shape or not eager.is_floating_point() or not eager.numel():
        return torch.equal(ours, eager)
    if not eager.isfinite().all():
        return not ours.isfinite().all()
    # Rounding is relative to the terms of a sum, which may cancel, as those of a mean loss do.
    has_few_bits = eager.itemsize < 4 or torch.is_autocast_enabled(eager.device.type)
    relative, absolute = (0.1, 1e-2) if has_few_bits else (1e-3, 1e-5)
    return bool((ours - eager).abs().max() <= absolute + relative * eager.abs().max())
