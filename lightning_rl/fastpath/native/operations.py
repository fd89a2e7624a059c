"""Torch's operations as kernel calls.

Each function takes a routine to add to, the tensor to fill, and all of the operation's arguments.
"""

import inspect
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.fastpath.native import formulas
from lightning_rl.fastpath.native.formulas import Formula, exp, identity, maximum, minimum, where
from lightning_rl.fastpath.native.routine import Routine, Unsupported

_MOST_COMPARISONS = 2**14  # indexing compares each index with every position


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported


@cache
def _arity(formula: Formula) -> int:
    return len(inspect.signature(formula).parameters)


def _elementwise(name: str, code: Routine, out: Tensor, *inputs: Any) -> None:
    formula = formulas.FORMULAS[name]
    _require(len(inputs) == _arity(formula))  # another overload, such as `div` with rounding
    dtype = torch.result_type(inputs[0], inputs[-1]) if name in formulas.PREDICATES else None
    code.map(formula, out, *inputs, dtype=dtype)


def _pow(code: Routine, out: Tensor, x: Any, power: Any) -> None:
    _require(not isinstance(power, Tensor) and power in formulas.POWERS)
    code.map(formulas.POWERS[power], out, x)


def _bitwise_not(code: Routine, out: Tensor, x: Tensor) -> None:
    code.map(operator.sub, out, 1 if x.dtype == torch.bool else -1, x)


def _loss(formula: Formula, code: Routine, out: Tensor, *arguments: Any) -> None:
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    reduction, *options = arguments[len(tensors) :]
    _require(not reduction)
    code.map(formula, out, *tensors, *options)


def _foreach_lerp(code: Routine, _: Tensor, xs: list[Tensor], ends: Any, weight: Any) -> None:
    _require(not isinstance(weight, list))
    for x, end in zip(xs, ends, strict=True):
        code.map(formulas.lerp, x, x, end, weight)


def _cat(code: Routine, out: Tensor, parts: list[Tensor], dim: int) -> None:
    parts = [part for part in parts if part.numel()]
    if parts:
        for place, part in zip(out.split([x.shape[dim] for x in parts], dim), parts, strict=True):
            code.copy(place, part)


def _stack(code: Routine, out: Tensor, parts: list[Tensor], dim: int) -> None:
    for place, part in zip(out.unbind(dim), parts, strict=True):
        code.copy(place, part)


def _addmm(code: Routine, out: Tensor, addend: Tensor, a: Tensor, b: Tensor, *scales: Any) -> None:
    _require(all(scale == 1 for scale in scales))
    code.product(out, addend, a, b)


def _mm(code: Routine, out: Tensor, a: Tensor, b: Tensor) -> None:
    code.product(out, out.new_zeros(out.shape[-1]), a, b)


def _kept_shape(x: Tensor, dims: Any) -> list[int]:
    """The shape of `x` reduced over `dims` with `keepdim`. No `dims` means all."""
    reduced = {dim % max(x.ndim, 1) for dim in dims or range(x.ndim)}
    return [1 if dim in reduced else size for dim, size in enumerate(x.shape)]


def _total(code: Routine, formula: Formula, out: Tensor, *inputs: Tensor) -> Tensor:
    """Sum `formula(*inputs)` over the axes along which `out` is broadcast."""
    code.copy(out, 0)
    code.map(formula, out, *inputs, combine=operator.add)
    return out


def _sum(code: Routine, out: Tensor, x: Tensor, dims: Any = None, *_: Any) -> None:
    _require(out.dtype != torch.bool and not isinstance(dims, torch.dtype))
    _total(code, identity, out.view(_kept_shape(x, dims)), x)


def _mean(code: Routine, out: Tensor, x: Tensor, *options: Any) -> None:
    _sum(code, out, x, *options)
    code.map(operator.truediv, out, out, x.numel() // max(out.numel(), 1))


def _norm(code: Routine, out: Tensor, x: Tensor, order: float, dims: Any, *_: Any) -> None:
    _require(order == 2)
    _total(code, formulas.POWERS[2], out.view(_kept_shape(x, dims)), x)
    code.map(formulas.FORMULAS["sqrt"], out, out)


def _extreme(combine: Formula, code: Routine, out: Tensor, x: Tensor, dims: Any, *_: Any) -> Tensor:
    out = out.view(_kept_shape(x, dims))
    code.copy(out, x[tuple(map(slice, out.shape))])
    code.map(identity, out, x, combine=combine)
    return out


def _positions(x: Tensor, dim: int) -> Tensor:
    """The index along `dim`, in a shape that broadcasts with `x`."""
    return torch.arange(x.shape[dim]).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


def _position_if_largest(x: Any, largest: Any, position: Any, count: Any) -> Any:
    return where((x == largest) | (x != x), position, count)


def _argmax(code: Routine, out: Tensor, x: Tensor, dim: int | None, _: bool) -> None:
    _require(dim is not None and x.ndim)
    assert dim is not None
    largest = _extreme(maximum, code, x.new_empty(out.shape), x, [dim])
    code.copy(out, x.shape[dim])
    inputs = x, largest, _positions(x, dim), x.shape[dim]
    code.map(_position_if_largest, out.view(largest.shape), *inputs, dtype=x.dtype, combine=minimum)


def _value_if_chosen(x: Any, index: Any, position: Any) -> Any:
    return where(index == position, x, 0)


def _is_outside(index: Any, size: Any) -> Any:
    return ((index < 0) | (index >= size)).to(index.element)


def _match(code: Routine, x: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor, Tensor]:
    """`index`, with a new axis at `dim` for the positions in `x`, and those positions.

    No address is computed from an index, so a wrong one cannot reach other memory.
    """
    _require(x.ndim and x.ndim == index.ndim and _kept_shape(x, [dim]) == _kept_shape(index, [dim]))
    _require(index.numel() * x.shape[dim] <= _MOST_COMPARISONS)
    if code.bad_index is None:
        code.bad_index = np.zeros((), bool)
    code.map(_is_outside, torch.from_numpy(code.bad_index), index, x.shape[dim], combine=maximum)
    dim %= x.ndim
    return dim, index.unsqueeze(dim), _positions(x, dim).unsqueeze(1)


def _gather(code: Routine, out: Tensor, x: Tensor, dim: int, index: Tensor, _: bool) -> None:
    dim, index, positions = _match(code, x, dim, index)
    _total(code, _value_if_chosen, out.unsqueeze(dim), x.unsqueeze(dim + 1), index, positions)


def _scatter_add(
    code: Routine, out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor
) -> None:
    _require(source.shape == index.shape)
    dim, index, positions = _match(code, x, dim, index)
    code.copy(out, x)
    inputs = source.unsqueeze(dim), index, positions
    code.map(_value_if_chosen, out.unsqueeze(dim + 1), *inputs, combine=operator.add)


def _log_softmax(code: Routine, out: Tensor, x: Tensor, dim: int, _: bool) -> None:
    shift = _extreme(maximum, code, x.new_empty(_kept_shape(x, [dim])), x, [dim])
    powers = torch.empty_like(out)  # apart, so that `exp` runs on whole vectors
    code.map(operator.sub, out, x, shift)
    code.map(exp, powers, out)
    code.map(formulas.log, shift, _total(code, identity, shift, powers))
    code.map(operator.sub, out, out, shift)


def _log_softmax_backward(
    code: Routine, out: Tensor, gradient: Tensor, y: Tensor, dim: int, _: torch.dtype
) -> None:
    total = _total(code, identity, y.new_empty(_kept_shape(y, [dim])), gradient)
    code.map(exp, out, y)
    code.map(formulas.FORMULAS["addcmul"], out, gradient, out, total, -1)


_EMPTY = ("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided")
_ZEROS = ("zero", "zeros", "zeros_like", "new_zeros")
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_elementwise, name) for name in formulas.FORMULAS},
    **{name: partial(_loss, formula) for name, formula in formulas.LOSSES.items()},
    **dict.fromkeys(_EMPTY, lambda code, out, *_: None),
    **dict.fromkeys(_ZEROS, lambda code, out, *_: code.copy(out, 0)),
    **dict.fromkeys(("clone", "_to_copy"), lambda code, out, x, *_: code.copy(out, x)),
    **dict.fromkeys(("copy", "fill"), lambda code, out, x, source, *_: code.copy(out, source)),
    "pow": _pow,
    "bitwise_not": _bitwise_not,
    "_foreach_lerp_": _foreach_lerp,
    "cat": _cat,
    "stack": _stack,
    **dict.fromkeys(("mm", "bmm"), _mm),
    **dict.fromkeys(("addmm", "baddbmm"), _addmm),
    "dot": lambda code, out, a, b: _total(code, operator.mul, out, a, b),
    "sum": _sum,
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "amax": partial(_extreme, maximum),
    "amin": partial(_extreme, minimum),
    "argmax": _argmax,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
}
