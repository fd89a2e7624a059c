"""Kernels that pick, place and join values."""

from functools import partial
from typing import Any

import numpy as np

from lightning_rl.fastpath.kernels.table import Array, NoKernel, copy, elementwise, kernel
from lightning_rl.fastpath.plan import Step


def _flat_places(x: Array, dim: int, index: Array) -> tuple[Array, list[Step]]:
    """Where in the flattened `x` each entry of an `index` into its last axis points."""
    if (
        not (x.ndim and x.flags.c_contiguous)
        or dim % x.ndim != x.ndim - 1
        or index.shape != (*x.shape[:-1], 1)
    ):
        raise NoKernel
    places, rows = np.empty(index.shape, np.int64), np.arange(0, x.size, x.shape[-1])
    width, in_row = np.array(x.shape[-1], np.uint64), index.view(np.uint64)
    is_outside = np.empty(index.shape, bool)

    def check() -> None:
        if np.count_nonzero(np.greater_equal(in_row, width, is_outside)):
            raise IndexError(f"an index is out of bounds for an axis of size {width}")

    return places, [check, *elementwise(np.add, places, index, rows.reshape(index.shape))]


@kernel("gather")
def _gather(out: Array, x: Array, dim: int, index: Array, **options: Any) -> list[Step]:
    places, steps = _flat_places(x, dim, index)
    return [*steps, partial(x.take, places, None, out, "clip")]


@kernel("scatter_add")
def _scatter_add(out: Array, x: Array, dim: int, index: Array, source: Array) -> list[Step]:
    places, steps = _flat_places(out, dim, index)
    if source.shape != index.shape:
        raise NoKernel
    taken = np.empty(index.shape, out.dtype)
    steps += [*copy(out, x), partial(out.take, places, None, taken, "clip")]
    return [*steps, *elementwise(np.add, taken, taken, source), partial(out.put, places, taken)]


@kernel("cat", "stack")
def _cat(out: Array, parts: list[Array], dim: int = 0) -> list[Step]:
    if any(part.dtype != out.dtype or not part.size for part in parts):
        raise NoKernel
    parts = [part if part.ndim == out.ndim else np.expand_dims(part, dim) for part in parts]
    return [partial(np.concatenate, parts, dim, out)]
