"""Seeing, on the CPU, what would wait for a GPU."""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_READS = {"item", "tolist", "numpy", "cpu", "nonzero", "masked_select", "unique", "equal"}
_READS |= {"__bool__", "__int__", "__float__", "__index__", "__array__"}


class _Listener(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.reads = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        is_masked = (
            name == "__getitem__" and isinstance(args[1], Tensor) and args[1].dtype == torch.bool
        )
        if name in _READS or is_masked or (name == "where" and len(args) == 1):
            self.reads.append(name)
        return function(*args, **(kwargs or {}))


@contextmanager
def host_reads():
    """Gives a list of the calls in this block that need a tensor's values on the host."""
    with _Listener() as listener:
        yield listener.reads
