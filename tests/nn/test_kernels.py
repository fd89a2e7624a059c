import copy

import pytest
import torch
from torch import nn

from lightning_rl.nn import kernels
from lightning_rl.nn.ensemble import EnsembleLinear
from lightning_rl.nn.kernels import Linear, Tanh


@pytest.fixture(autouse=True)
def whatever_the_processor(monkeypatch):
    monkeypatch.setattr(kernels, "_USES_NUMPY_TANH", True)
    monkeypatch.setattr(kernels, "_USES_ONEDNN", True)


def network(kind):
    torch.manual_seed(0)
    make = Linear if kind == "single" else lambda *sizes: EnsembleLinear(3, *sizes)
    return nn.Sequential(make(3, 160), Tanh(), make(160, 144), Tanh(), make(144, 1))


def derivatives(layers, x):
    """The output, its first derivatives, and those of a penalty on its slope."""
    x = x.to(layers[0].weight.dtype).requires_grad_()
    y, weights = layers(x), list(layers.parameters())
    first = torch.autograd.grad(y.square().mean(), [x, *weights], retain_graph=True)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return y, *first, *torch.autograd.grad(slope.square().mean(), weights[:-1])


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize("kind", ["single", "ensemble"])
def test_the_fast_kernels_agree_with_torchs_layers_in_double_precision(kind, onednn, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn)
    layers, x = network(kind), torch.randn(256, 3)
    fast, exact = derivatives(layers, x), derivatives(copy.deepcopy(layers).double(), x)
    assert fast[0].grad_fn.name() == "_AffineBackward" != exact[0].grad_fn.name()
    assert fast[0].grad_fn.next_functions[0][0].name() == "_TanhBackward"
    for found, expected in zip(fast, exact, strict=True):
        torch.testing.assert_close(found.double(), expected, atol=1e-6, rtol=1e-4)


def test_the_kernels_allow_an_activation_in_place():
    layer, x = EnsembleLinear(3, 160, 144), torch.randn(256, 160)
    (found,) = torch.autograd.grad(layer(x).relu_().sum(), layer.bias)
    torch.testing.assert_close(found, (layer(x) > 0).float().sum(1, keepdim=True))


def test_function_transforms_still_work():
    layers, x = network("single"), torch.randn(2, 256, 3)
    torch.testing.assert_close(torch.func.vmap(layers)(x)[1], layers(x[1]))
