"""A sequence of kernel calls on fixed tensors, which runs as one call from Python."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from lightning_rl.errors import RunError
from lightning_rl.fastpath.native import kernels
from lightning_rl.fastpath.native.formulas import Formula, identity
from lightning_rl.fastpath.native.jit import TYPES, VECTOR_BYTES
from lightning_rl.fastpath.tape import FREED

# On one thread, and on several. Torch is as quick with more, and can share them between threads.
_MOST_VALUES, _MOST_MULTIPLIES = (2**20, 2**15), (2**22, 2**20)
_MOST_CALLS = 64  # for one operation, over the axes that its kernel has no loop for
_MOST_TRANSPOSED = 2**13  # values in the right factor of a product
_TILE_HEIGHTS = (6, 4, 2, 1)

Address = tuple[UntypedStorage, int]  # with an offset in bytes


class Unsupported(Exception):
    """This use of an operation is left to torch."""


class _Axis(NamedTuple):
    size: int
    strides: list[int]  # one for each tensor


class Routine:
    """Add calls with `map` and `product`, then `link` them, and then call it."""

    def __init__(self) -> None:
        self.calls: list[tuple[int, list[int | Address]]] = []
        self.bad_index: np.ndarray | None = None  # a flag for the calls to set

    def map(
        self,
        formula: Formula,
        out: Tensor,
        *inputs: Any,
        dtype: torch.dtype | None = None,
        combine: Formula | None = None,
    ) -> None:
        """Add `out = formula(*inputs)`, with broadcasting.

        Args:
            formula: A function of one `Vector` or None for each input.
            out: Where the result goes.
            *inputs: Tensors, numbers or None.
            dtype: The type to compute in. By default it is that of `out`.
            combine: `operator.add`, `maximum` or `minimum`. It joins each result to what `out`
                holds, which reduces over the axes along which `out` is broadcast.
        """
        dtype = dtype or out.dtype
        dtype = dtype if dtype.is_floating_point else torch.int64
        given = [torch.tensor(x, dtype=dtype) if isinstance(x, int | float) else x for x in inputs]
        tensors = torch.broadcast_tensors(out, *(x for x in given if x is not None))
        _check_supported(tensors, tensors[0].numel(), _MOST_VALUES)
        if not tensors[0].numel():
            return
        most_lanes = VECTOR_BYTES // dtype.itemsize
        *outer, rows, columns = _loop_order(tensors, most_lanes)
        widths = (most_lanes, 1) if max(columns.strides) <= 1 else (1,)
        for lanes, start, count in _pieces(columns.size, widths):
            is_fixed = [not x and lanes > 1 for x in columns.strides]
            is_fixed[0] = bool(combine) and not columns.strides[0]
            operands = map(kernels.Operand, (x.dtype for x in tensors), is_fixed)
            kinds = [x if x is None else next(operands) for x in (out, *given)]
            kernel = kernels.elementwise(formula, combine, dtype, lanes, *kinds)
            for offsets in _offsets(outer, len(tensors)):
                words: list[int | Address] = [rows.size, count]
                layouts = zip(tensors, offsets, rows.strides, columns.strides, strict=True)
                for x, offset, row, column in layouts:
                    address = _address(x, offset + start * column)
                    words += address, row * x.itemsize, lanes * column * x.itemsize
                self.calls.append((kernel, words))

    def copy(self, out: Tensor, source: Any) -> None:
        self.map(identity, out, source, dtype=torch.float64 if out.dtype == torch.bool else None)

    def product(self, out: Tensor, addend: Tensor, a: Tensor, b: Tensor) -> None:
        """Add `out = addend + a @ b`, for matrices or batches of them."""
        (m, k), n, size = a.shape[-2:], b.shape[-1], out.itemsize
        _check_supported([out, addend, a, b], m * n * k, _MOST_MULTIPLIES)
        if not out.numel() or not k or (min(m, n) <= 2 and a.stride(-1) == b.stride(-2) == 1):
            self.copy(out, addend)
            terms = a.unsqueeze(-2), b.mT.unsqueeze(-3)
            self.map(operator.mul, out.unsqueeze(-1), *terms, combine=operator.add)
            return
        is_slow_to_copy = b.stride(-1) != 1 and k * n > _MOST_TRANSPOSED
        if is_slow_to_copy or not (out.is_floating_point() and out.is_contiguous()):
            raise Unsupported
        addend = self._with_contiguous_rows(addend.expand(*addend.shape[:-1], n))
        matrices = out, addend.expand(out.shape), a, self._with_contiguous_rows(b)
        batch = [_Axis(len(out), [x.stride(0) for x in matrices])] if out.ndim == 3 else []
        strides = [x.stride(-2) for x in matrices]
        widths = [2**i for i in reversed(range((2 * VECTOR_BYTES // size).bit_length()))]
        for offsets, (width, j, across), (height, i, down) in itertools.product(
            _offsets(batch, 4), _pieces(n, widths), _pieces(m, _TILE_HEIGHTS)
        ):
            starts = i * strides[0] + j, i * strides[1] + j, i * strides[2], j
            words: list[int | Address] = [down, across, k]
            for x, offset, start, stride in zip(matrices, offsets, starts, strides, strict=True):
                words += _address(x, offset + start), stride * size
            kernel = kernels.product(out.dtype, height, width)
            self.calls.append((kernel, [*words, a.stride(-1) * size]))

    def _with_contiguous_rows(self, x: Tensor) -> Tensor:
        if x.stride(-1) == 1 or x.shape[-1] == 1:
            return x
        copy = x.new_empty(x.shape)
        self.copy(copy, x)
        return copy

    def link(self, shared: Iterable[UntypedStorage]) -> None:
        """Write the table that the machine code reads.

        Args:
            shared: The storages that other code can reach, and so can move, as `resize_` does.
        """
        self._shared = list(shared)
        self._addresses = [x.data_ptr() for x in self._shared]
        self._sizes = [x.nbytes() for x in self._shared]
        index, words = [len(self.calls)], list[int]()
        for kernel, arguments in self.calls:
            index += kernel, 1 + 2 * len(self.calls) + len(words)
            words += [x[0].data_ptr() + x[1] if isinstance(x, tuple) else x for x in arguments]
        self._table = np.array(index + words, np.int64)
        self._run, self._table_address = kernels.runner(), self._table.ctypes.data

    def __call__(self) -> None:
        shared = self._shared
        if [*map(UntypedStorage.data_ptr, shared)] != self._addresses:
            if any(x.nbytes() < size for x, size in zip(shared, self._sizes, strict=True)):
                raise RunError(FREED)
            self.link(shared)
        if self.calls:
            self._run(self._table_address)
        if self.bad_index is not None and self.bad_index:
            self.bad_index.fill(False)
            raise IndexError("an index of gather or scatter_add is out of bounds")


def _check_supported(tensors: Sequence[Tensor], work: int, limits: tuple[int, int]) -> None:
    is_known = all(x.dtype in TYPES and x.is_cpu for x in tensors)
    if not is_known or work > limits[torch.get_num_threads() > 1]:
        raise Unsupported


def _address(x: Tensor, offset: int) -> Address:
    return x.untyped_storage(), (int(x.storage_offset()) + offset) * x.itemsize


def _loop_order(tensors: Sequence[Tensor], lanes: int) -> list[_Axis]:
    """At least two axes that cover tensors of one shape. The best to vectorise is last."""
    strides = map(list, zip(*(x.stride() for x in tensors), strict=True))
    axes: list[_Axis] = []
    for axis in sorted(map(_Axis, tensors[0].shape, strides), key=lambda x: sum(x.strides)):
        if axes and axis.strides == [x * axes[-1].size for x in axes[-1].strides]:
            axes[-1] = _Axis(axes[-1].size * axis.size, axes[-1].strides)
        elif axis.size > 1:
            axes.append(axis)
    axes.sort(key=lambda x: (x.size >= lanes and max(x.strides) <= 1, x.size, -x.strides[0]))
    return [_Axis(1, [0] * len(tensors))] * (2 - len(axes)) + axes


def _offsets(axes: list[_Axis], tensors: int) -> list[list[int]]:
    """Each tensor's offset, at every position along `axes`."""
    if math.prod(axis.size for axis in axes) > _MOST_CALLS:
        raise Unsupported
    offsets = [[0] * tensors]
    for size, strides in axes:
        offsets = [
            [x + i * stride for x, stride in zip(start, strides, strict=True)]
            for start in offsets
            for i in range(size)
        ]
    return offsets


def _pieces(length: int, sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Cover `length` with the largest `sizes` that fit: each size, its start and its count."""
    start = 0
    for size in sizes:
        count = (length - start) // size
        if count:
            yield size, start, count
        start += count * size
