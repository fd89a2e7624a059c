"""The CPU back end: machine code for each small operation that it knows, and torch for the rest.

The overhead of calling torch is most of a small network's time. Here all the operations between
two that need Python are one call.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from lightning_rl.fastpath.native.jit import TYPES
from lightning_rl.fastpath.native.operations import OPERATIONS
from lightning_rl.fastpath.native.optimizers import RULES, OptimizerStep
from lightning_rl.fastpath.native.routine import Routine, Unsupported
from lightning_rl.fastpath.plan import Plan, Step, Steps
from lightning_rl.fastpath.tape import Op, Ref, replace

_DRAWS = {"rand": "uniform_", "randn": "normal_"}
_DRAWS |= {name: name for name in ("normal_", "uniform_", "exponential_")}


def lower(plan: Plan) -> tuple[str, Steps]:
    steps: Steps = []
    for run, calls in plan.segments(lambda op: False):
        steps += [(step, False) for step in _steps(plan, run)]
        steps += [(_live_step(plan, op), True) for op in calls]
    return "native", steps


def _steps(plan: Plan, run: list[Op]) -> Iterator[Step]:
    code, used = Routine(), set[int]()
    for op in (op for op in run if not op.is_view):
        storages, before = {ref.storage for ref in (*op.reads, *op.makes)}, len(code.calls)
        if _add(plan, code, op):
            used |= storages if len(code.calls) > before else set()
        elif _is_draw(op) and not storages & used:  # so it can go first, and not cut the routine
            yield _draw(plan, op)
        else:
            yield from _linked(plan, code, used)
            yield _draw(plan, op) if _is_draw(op) else plan.torch_step(op)
            code, used = Routine(), set()
    yield from _linked(plan, code, used)


def _linked(plan: Plan, code: Routine, used: set[int]) -> Iterator[Step]:
    if code.calls:
        code.link(plan.shared_storages(used))
        yield code


def _add(plan: Plan, code: Routine, op: Op) -> bool:
    """Add `op` to `code`, and return whether that was possible."""
    name, schema = op.function.overloadpacket.__name__, op.function._schema.arguments
    operation = OPERATIONS.get(name) or OPERATIONS.get(name.removesuffix("_"))
    is_known = op.function.namespace == "aten" and not any(x.is_out for x in schema)
    if not (operation and is_known and all(x.dtype in TYPES for x in op.reads + op.makes)):
        return False
    omitted = [op.kwargs.get(x.name, x.default_value) for x in schema[len(op.args) :]]
    out, before = (op.makes + op.writes)[0], len(code.calls)
    try:
        operation(code, *replace(Ref, plan.tensor, [out, *op.args, *omitted]))
    except Unsupported:
        del code.calls[before:]
        return False
    return True


def _is_draw(op: Op) -> bool:
    return op.function.overloadpacket.__name__ in _DRAWS


def _draw(plan: Plan, op: Op) -> Step:
    """Random numbers stay torch's, as in eager code. A tensor's method draws them quickest."""
    draw = getattr(plan.tensor(op.result), _DRAWS[op.function.overloadpacket.__name__])
    return partial(draw, *op.args[1:], generator=op.generator)


def _live_step(plan: Plan, op: Op) -> Step:
    if op.steps_optimizer and type(op.args[0]) in RULES:
        optimizer, gradients = replace(Ref, plan.tensor, op.args)
        return OptimizerStep(optimizer, gradients, plan.torch_step(op))
    last: Any = op.args[-1] if op.can_wait and op.args else None
    if op.reads == [last] and not last.shape and last.dtype in TYPES:
        call = partial(op.function, *op.args[:-1], **op.kwargs)
        read = plan.tensor(last).numpy().item
        return lambda: call(read())
    return plan.torch_step(op)
