"""From a tape to the operations worth replaying, and the memory to replay them on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from lightning_rl.fastpath.tape import Op, Ref, Tape, replace

Step = Callable[[], Any]
Steps = list[tuple[Step, bool]]  # each with whether it is a live call


class Plan:
    """Every tensor has a fixed place in memory, as in a CUDA graph, so a view costs nothing.

    Operations whose results are unused or never change are dropped, and a buffer is used again
    once its last reader has run.
    """

    def __init__(self, tape: Tape, results: list[Ref], inputs: Sequence[Ref] = ()) -> None:
        self.constants = _constants(tape.ops)
        ops = [op for op in tape.ops if not (op.makes and op.makes[0].storage in self.constants)]
        self.ops = _needed(ops, {ref.storage for ref in results} | tape.outside.keys())
        self.kept = {ref.storage for op in self.ops if op.is_live for ref in op.reads}
        self.kept |= {ref.storage for ref in results}
        # A random draw gets memory of its own, so that a back end may take it earlier.
        self._drawn = {ref.storage for op in ops if op.generator for ref in op.makes + op.writes}
        calls = [op for op in self.ops if op.is_live]
        self._shared = {*tape.outside, *(ref.storage for op in calls for ref in op.writes)}
        self._shared -= {ref.storage for ref in inputs}
        self._storages = self._assign(tape)
        self._tensors: dict[Ref, Tensor] = {}

    def _assign(self, tape: Tape) -> dict[int, torch.UntypedStorage]:
        storages = {number: tape.storages[number] for number in (*tape.outside, *self.constants)}
        ops = [op for op in self.ops if not op.is_view]
        last_use = {ref.storage: op for op in ops for ref in (*op.reads, *op.makes)}
        free: dict[Any, list[torch.UntypedStorage]] = defaultdict(list)
        reusable = {}
        for op in ops:
            for number in {ref.storage for ref in op.makes}:
                own = tape.storages[number]
                pool = free[own.device, own.nbytes()]
                is_pooled = number not in self.kept and number not in self._drawn
                storages[number] = pool.pop() if pool and is_pooled else own
                if is_pooled:
                    reusable[number] = pool
            for number in sorted({ref.storage for ref in (*op.reads, *op.makes)}):
                if last_use[number] is op and number in reusable:
                    reusable[number].append(storages[number])
        for op in ops:  # such as the argument of `zeros_like`, of which only the shape is read
            for ref in op.reads:
                storages.setdefault(ref.storage, tape.storages[ref.storage])
        return storages

    def tensor(self, ref: Ref) -> Tensor:
        if ref not in self._tensors:
            self._tensors[ref] = ref.on(self._storages[ref.storage])
        return self._tensors[ref]

    def shared_storages(self, numbers: set[int]) -> list[torch.UntypedStorage]:
        """Those of these storages that code outside the plan can reach."""
        return [self._storages[number] for number in numbers & self._shared]

    def torch_step(self, op: Op) -> Step:
        """`op` as torch runs it, or a live call, with its results left in their places."""
        args, kwargs = replace(Ref, self.tensor, (op.args, op.kwargs))
        if op.can_wait:  # it may keep its tensors
            return lambda: op.function(*replace(Tensor, torch.clone, args), **kwargs)
        if not op.makes:
            return partial(op.function, *args, **kwargs)
        if isinstance(op.result, Ref):
            place = self.tensor(op.result)
            found = _out_variant(op.function)
            if found:
                return partial(found[0], *args, **kwargs, **{found[1]: place})
            return lambda: place.copy_(op.function(*args, **kwargs))
        places = [(i, self.tensor(ref)) for i, ref in enumerate(op.result) if ref in op.makes]

        def step() -> None:
            results = op.function(*args, **kwargs)
            for i, place in places:
                place.copy_(results[i])

        return step

    def segments(self, interrupts: Callable[[Op], bool]) -> Iterator[tuple[list[Op], list[Op]]]:
        """Each unbroken run of operations, and the live calls and interruptions that follow it."""
        run: list[Op] = []
        after: list[Op] = []
        for op in self.ops:
            waiting = {ref.storage for call in after for ref in call.reads}
            if not op.is_live and any(ref.storage in waiting for ref in op.writes):
                yield run, after
                run, after = [], []
            if op.is_live or interrupts(op):
                after.append(op)
                if not op.can_wait:
                    yield run, after
                    run, after = [], []
            else:
                run.append(op)
        yield run, after


def _sources(op: Op) -> list[Ref]:
    """The tensors whose values an operation reads."""
    name = "" if op.is_live else op.function.overloadpacket.__name__
    return [] if name.endswith("_like") or name.startswith("new_") else op.reads


def _is_pure(op: Op) -> bool:
    """Batch and instance norm change their running statistics without declaring it."""
    is_aten = not op.is_live and op.function.namespace == "aten"
    has_statistics = is_aten and any(x in op.function.name() for x in ("batch_n", "instance_n"))
    return is_aten and op.generator is None and not has_statistics


def _constants(ops: list[Op]) -> set[int]:
    """The storages that would hold the same values after every replay."""
    written = {ref.storage for op in ops for ref in op.writes}
    constants: set[int] = set()
    for op in ops:
        made = {ref.storage for ref in op.makes}
        is_fixed = _is_pure(op) and not op.writes and not made & written
        if is_fixed and all(ref.storage in constants for ref in _sources(op)):
            constants |= made
    return constants


def _needed(ops: list[Op], wanted: set[int]) -> list[Op]:
    needed = []
    for op in reversed(ops):
        targets = [*op.makes, *op.writes] or op.reads[:1]  # a view is wanted if its base is
        if not _is_pure(op) or any(ref.storage in wanted for ref in targets):
            needed.append(op)
            wanted |= {ref.storage for ref in _sources(op)}
    return needed[::-1]


@cache
def _out_variant(function: Any) -> tuple[Any, str] | None:
    """The overload that writes into a given tensor, and the name of that argument."""
    wanted = [(x.name, str(x.type)) for x in function._schema.arguments]
    for name in function.overloadpacket.overloads():
        overload = getattr(function.overloadpacket, name)
        *arguments, out = overload._schema.arguments or [None]
        is_match = out and out.is_out and [(x.name, str(x.type)) for x in arguments] == wanted
        if is_match and torch.Tag.generated not in overload.tags:
            return overload, out.name
    return None
