"""The machine code: a loop over elements, a matrix product, and a function that calls kernels.

Sizes, strides and addresses are arguments. A process therefore compiles a few dozen kernels, once
each, however many networks it trains.
"""

import ctypes
import itertools
import operator
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from llvmlite import ir

from lightning_rl.fastpath.native.formulas import Formula
from lightning_rl.fastpath.native.jit import KERNEL, TYPES, WORD, Function, Vector


class Operand(NamedTuple):
    dtype: torch.dtype
    is_broadcast: bool  # along a row, where it is otherwise contiguous unless there is one lane


@cache
def elementwise(
    formula: Formula,
    combine: Formula | None,
    dtype: torch.dtype,
    lanes: int,
    out: Operand,
    *inputs: Operand | None,
) -> int:
    """Compile `out = formula(*inputs)`, or `out = combine(out, formula(*inputs))`, in `dtype`.

    The kernel takes the number of rows and of vectors in a row. Then for `out`, and each input
    that is not None, it takes the address and the bytes between rows and between vectors.
    """
    f = Function()
    arguments = f.arguments()
    rows, columns = next(arguments), next(arguments)
    operands = [out, *filter(None, inputs)]
    layouts = [list(itertools.islice(arguments, 3)) for _ in operands]

    def row(index: ir.Value) -> None:
        starts = [f.offset(address, index, stride) for address, stride, _ in layouts]
        fixed = {
            i: f.vector(starts[i], x.dtype, 1).to(TYPES[dtype]).take([0] * lanes)
            for i, x in enumerate(operands)
            if x.is_broadcast
        }

        def load(i: int, column: ir.Value) -> Vector:
            if i in fixed:
                return fixed[i]
            address = f.offset(starts[i], column, layouts[i][2])
            return f.vector(address, operands[i].dtype, lanes).to(TYPES[dtype])

        def compute(column: ir.Value) -> Vector:
            loaded = (load(i, column) for i in itertools.count(1))
            return formula(*(x and next(loaded) for x in inputs))

        def write(column: ir.Value) -> None:
            value = combine(load(0, column), compute(column)) if combine else compute(column)
            value.to(TYPES[out.dtype]).store(f.offset(starts[0], column, layouts[0][2]))

        if not (combine and out.is_broadcast):
            f.loop(columns, write)
            return
        first = fixed[0].like(0) if combine is operator.add else fixed[0]
        (total,) = f.loop(columns, lambda i, total: [combine(total, compute(i))], first)
        while total.lanes > 1:
            total = combine(*(total.take(range(i, total.lanes, 2)) for i in range(2)))
        combine(fixed[0].take([0]), total).to(TYPES[out.dtype]).store(starts[0])

    f.loop(rows, row)
    return f.compile()


@cache
def product(dtype: torch.dtype, height: int, width: int) -> int:
    """Compile `out = addend + a @ b`, by tiles of `height` by `width` that stay in registers.

    The kernel takes the number of tiles down and across, and the length of the sums. Then for each
    of the four matrices it takes the address and the bytes between rows, and last the bytes between
    the columns of `a`. The rows of the others are contiguous.
    """
    f = Function()
    arguments = f.arguments()
    down, across, length = itertools.islice(arguments, 3)
    out, addend, a, b = (list(itertools.islice(arguments, 2)) for _ in range(4))
    a_step = next(arguments)

    def tile(i: ir.Value, j: ir.Value) -> None:
        rows = [f.offset(WORD(row), i, WORD(height)) for row in range(height)]
        left = f.mul(j, WORD(width * dtype.itemsize))

        def at(matrix: list[ir.Value], row: ir.Value, column_bytes: ir.Value) -> ir.Value:
            return f.add(f.offset(matrix[0], row, matrix[1]), column_bytes)

        def add_term(k: ir.Value, *sums: Vector) -> list[Vector]:
            right, column = f.vector(at(b, k, left), dtype, width), f.mul(k, a_step)
            factors = (f.vector(at(a, row, column), dtype, 1).take([0] * width) for row in rows)
            return [total + x * right for total, x in zip(sums, factors, strict=True)]

        first = [f.vector(at(addend, row, left), dtype, width) for row in rows]
        for row, total in zip(rows, f.loop(length, add_term, *first), strict=True):
            total.store(at(out, row, left))

    f.loop(across, lambda j: f.loop(down, lambda i: tile(i, j)))
    return f.compile()


@cache
def runner() -> Callable[[int], None]:
    """Compile a function that runs a table, without releasing the GIL.

    A table has the number of calls, then for each its kernel and where its arguments start.
    """
    f = Function()
    (table,) = f.function.args

    def call(index: ir.Value) -> None:
        kernel, start = (f.word(f.offset(f.add(table, WORD(x)), index, WORD(16))) for x in (8, 16))
        f.call(f.inttoptr(kernel, KERNEL.as_pointer()), [f.offset(table, start, WORD(8))])

    f.loop(f.word(table), call)
    return ctypes.PYFUNCTYPE(None, ctypes.c_int64)(f.compile())
