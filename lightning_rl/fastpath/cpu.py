"""The CPU back ends: NumPy for each small operation that it has, and torch for the rest.

The overhead of calling torch is most of a small network's time, and NumPy's is much lower.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_rl.fastpath.kernels import KERNELS, NoKernel
from lightning_rl.fastpath.kernels.products import PRODUCTS, is_wide
from lightning_rl.fastpath.plan import NUMPY_TYPES, Plan, Step, Steps
from lightning_rl.fastpath.tape import Op, Ref, replace

_MOST_NUMPY_VALUES = 2**15  # beyond this the cost of a call is lost in that of the arithmetic
_ANY_SIZE = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"}


def lower(plan: Plan) -> tuple[str, Steps]:
    ops = [op for op in plan.ops if not op.is_view]
    steps = [(step, op.is_live) for op in ops for step in _steps(plan, op)]
    return "torch" if any(map(is_wide, ops)) else "numpy", steps


def _steps(plan: Plan, op: Op) -> list[Step]:
    refs = [*op.reads, *op.makes]
    places = op.makes + op.writes
    if op.can_wait and isinstance(op.args[-1], Ref) and refs == [op.args[-1]] and not refs[0].shape:
        call, value = partial(op.function, *op.args[:-1], **op.kwargs), plan.tensor(refs[0])
        read = (value.numpy() if value.dtype in NUMPY_TYPES else value).item
        return [lambda: call(read())]
    has_out = not op.is_live and any(x.is_out for x in op.function._schema.arguments)
    if op.is_live or has_out or len(places) != 1 or not {ref.dtype for ref in refs} <= NUMPY_TYPES:
        return [plan.torch_step(op)]

    def array(ref: Ref) -> np.ndarray:
        return plan.tensor(ref).numpy()

    name = op.function.overloadpacket.__name__
    kernel: Any = PRODUCTS.get(name)
    is_lone_tanh = name == "tanh" and torch.get_num_threads() == 1  # torch's own is slow
    if (
        name in _ANY_SIZE
        or is_lone_tanh
        or max(array(ref).size for ref in refs) <= _MOST_NUMPY_VALUES
    ):
        kernel = kernel or KERNELS.get(name) or KERNELS.get(name.removesuffix("_"))
    if kernel is None or op.function.namespace != "aten":
        return [plan.torch_step(op)]
    args, kwargs = replace(Ref, array, (op.args, op.kwargs))
    try:
        return kernel(array(places[0]), *args, **kwargs)
    except NoKernel:
        return [plan.torch_step(op)]
