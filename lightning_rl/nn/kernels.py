"""`Linear` and `Tanh`, with faster CPU kernels than torch's defaults for training on a batch.

Torch computes both with MKL, which leaves AVX-512 unused on the AMD processors that have it. There
tanh takes several times NumPy's time, and from Zen 5 on a product twice that of torch's oneDNN.
Other processors, devices and types, small batches, evaluation and compiled code get torch's layers.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Each is the size from which the gain exceeds the cost of a call into Python.
_FEWEST_TANH_VALUES = 2**13
_FEWEST_LINEAR_VALUES = 2**15
_MOST_NUMPY_MULTIPLIES = 2**18  # beyond this its BLAS would also start threads of its own


def _amd_avx512_family() -> int:
    """The family of an AMD processor with AVX-512, and 0 for any other."""
    about = Path("/proc/cpuinfo")
    if not about.exists() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return 0
    found = re.search(r"AuthenticAMD\s+cpu family\s*: (\d+)", about.read_text())
    return int(found[1]) if found else 0


# Told from the processor, as a choice made by timing would not repeat from run to run.
_FAMILY, _ZEN_4, _ZEN_5 = _amd_avx512_family(), 25, 26
_USES_NUMPY_TANH = _FAMILY >= _ZEN_4
_USES_ONEDNN = _FAMILY >= _ZEN_5 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Tanh(nn.Tanh):
    def forward(self, input: Tensor) -> Tensor:
        is_worth_it = _USES_NUMPY_TANH and input.numel() >= _FEWEST_TANH_VALUES
        if is_worth_it and self.training and _suits_kernels(input):
            return _Tanh.apply(input)
        return input.tanh()


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.ndim == 2 and suits_affine(input, self.out_features):
            return affine(input, self.weight.T, self.bias)
        return nn.functional.linear(input, self.weight, self.bias)


def suits_affine(x: Tensor, outputs: int) -> bool:
    batch, inputs = x.shape[-2:]
    is_worth_it = _USES_ONEDNN and batch * max(inputs, outputs) >= _FEWEST_LINEAR_VALUES
    return is_worth_it and _suits_kernels(x)


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`x @ weight + bias`; the weight, and with it `x`, may have a first axis of members."""
    return _Affine.apply(x, weight, bias)


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b` for two float32 matrices."""
    if len(a) * b.size <= _MOST_NUMPY_MULTIPLIES:
        return a.dot(b)
    left, right = torch.from_numpy(a), torch.from_numpy(b)
    if _USES_ONEDNN and torch.backends.mkldnn.enabled:
        return torch.ops.mkldnn._linear_pointwise.default(
            left, right.T, None, "none", [], ""
        ).numpy()
    return left.mm(right).numpy()


def _suits_kernels(x: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if torch.is_grad_enabled():  # for a second derivative
        return a @ b
    left, right = a.numpy(), b.numpy()
    if a.ndim == b.ndim == 2:
        return torch.from_numpy(product(left, right))
    lefts = left if a.ndim == 3 else [left] * len(right)
    return torch.from_numpy(np.array([product(*pair) for pair in zip(lefts, right, strict=True)]))


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = torch.from_numpy(np.tanh(x.numpy()))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, by_y: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.default(by_y, *ctx.saved_tensors)


class _Affine(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # a diverged loss is reported by the algorithm
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _matmul(x, weight).add_(bias)

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, by_y: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        by_x = _matmul(by_y, weight.mT) if wanted[0] else None
        by_weight = None
        if wanted[1]:  # laid out as the weight is, or autograd would copy it
            by_weight = _matmul(x.mT, by_y) if weight.ndim == 3 else _matmul(by_y.T, x).T
        return by_x, by_weight, by_y if wanted[2] else None  # autograd sums what was broadcast
