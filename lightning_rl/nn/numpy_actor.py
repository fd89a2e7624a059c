"""Acting through NumPy views of a small dense network's weights.

For a few envs on the CPU, a step through torch costs several times its arithmetic in dispatch, and
is most of what an on-policy run pays outside its update. Every other policy acts through torch.
"""

from collections.abc import Callable, Iterable

import numpy as np
from torch import Tensor, nn

from lightning_rl.nn.kernels import Linear, Tanh, product
from lightning_rl.nn.normalization import RunningNormalizer

Function = Callable[[np.ndarray], np.ndarray]
_MOST_WEIGHTS = 100_000  # in one layer; beyond this, dispatch no longer matters


def numpy_network(layers: Iterable[nn.Module]) -> Function | None:
    """`layers` as a function of `[env, ...]`, or None if any has no NumPy form.

    It is valid until the weights or the normaliser next change.
    """
    functions = []
    for layer in layers:
        if (function := _translate(layer)) is None:
            return None
        functions.append(function)

    def network(x: np.ndarray) -> np.ndarray:
        x = x.reshape(len(x), -1)
        for function in functions:
            x = function(x)
        return x

    return network


def _translate(layer: nn.Module) -> Function | None:
    if layer._forward_hooks or layer._forward_pre_hooks:
        return None
    if type(layer) is Linear and layer.weight.numel() < _MOST_WEIGHTS:
        weight, bias = _view(layer.weight).T, _view(layer.bias)
        return lambda x: product(x, weight) + bias
    if type(layer) is Tanh:
        return np.tanh
    if type(layer) is nn.ReLU:
        return lambda x: np.maximum(x, 0)
    if type(layer) is RunningNormalizer:
        mean, scale, limit = _view(layer.mean), _view(layer.scale), layer.limit
        return lambda x: np.minimum(np.maximum((x - mean) * scale, -limit), limit)
    return None


def _view(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()
