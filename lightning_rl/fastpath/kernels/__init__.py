"""Torch's operations as NumPy calls on fixed arrays.

Each kernel takes the array to fill and then the operation's own arguments, and gives the calls
that fill it. All that can be worked out from shapes is done here, once.
"""

from lightning_rl.fastpath.kernels import indexing, layers, pointwise, reductions
from lightning_rl.fastpath.kernels.table import KERNELS, NoKernel

__all__ = ["KERNELS", "NoKernel", "indexing", "layers", "pointwise", "reductions"]
