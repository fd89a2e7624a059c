"""Matrix products on the CPU, each by the library that is quickest at its size."""

import math
from functools import partial

import numpy as np
import torch

from lightning_rl.fastpath.kernels.table import NoKernel, elementwise
from lightning_rl.fastpath.plan import Step
from lightning_rl.fastpath.tape import Op

_MOST_NUMPY_MULTIPLIES = 2**18  # beyond this its BLAS would start threads of its own
_FEWEST_WIDE_MULTIPLIES = 2**23


def is_wide(op: Op) -> bool:
    """Whether `op` is a convolution, or a product so large that torch's kernels set the pace."""
    name = "" if op.is_live else op.function.overloadpacket.__name__
    if name in ("mm", "addmm", "bmm", "baddbmm"):
        return math.prod(op.makes[0].shape) * op.reads[-1].shape[-2] >= _FEWEST_WIDE_MULTIPLIES
    return name == "convolution"


def _product(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> list[Step]:
    if not out.flags.c_contiguous or out.dtype.kind != "f":
        raise NoKernel
    if out.ndim == 3:
        if out[0].size * a.shape[-1] < 2**14:  # one call for all members
            return [partial(np.matmul, a, b, out)]
        return [step for member in zip(out, a, b, strict=True) for step in _product(*member)]
    if out.size * a.shape[-1] <= _MOST_NUMPY_MULTIPLIES:
        return [partial(a.dot, b, out)]
    result, left, right = map(torch.from_numpy, (out, a, b))
    return [partial(torch.mm, left, right, out=result)]


def _affine(
    out: np.ndarray,
    bias: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    beta: float = 1,
    alpha: float = 1,
) -> list[Step]:
    if beta != 1 or alpha != 1 or np.may_share_memory(out, bias):
        raise NoKernel
    return _product(out, a, b) + elementwise(np.add, out, out, bias)


def _dot(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> list[Step]:
    if a.size > 2**13:  # NumPy's BLAS would start threads
        raise NoKernel
    return [partial(a[None].dot, b, out.reshape(1))]


PRODUCTS = {"mm": _product, "bmm": _product, "addmm": _affine, "baddbmm": _affine, "dot": _dot}
