"""A replay gives torch's values and gradients, whatever the shapes, layouts and types."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from lightning_rl.fastpath import cpu
from lightning_rl.fastpath.kernels import KERNELS
from tests.support.capturing import capture

pytestmark = pytest.mark.quick


def picked(x, y):
    return x.gather(-1, y.argmax(-1, keepdim=True))


def in_place(x, y):
    z = x.detach().clone().mul_(y.detach()).add_(1, alpha=2).clamp_(-1, 1)
    z[..., :1].zero_()
    return z.relu_() + x


EXPRESSIONS = {
    "arithmetic": lambda x, y: (x + y) * (x - 2 * y) / (1 + y.square()) - (3 - x),
    "scaled": lambda x, y: x.add(y, alpha=0.3).sub(2, alpha=-1).addcmul(x, y, value=-2),
    "broadcast": lambda x, y: x * y[..., :1] + y[:1] - y.flatten()[0],
    "unary": lambda x, y: (-x).exp() + y.expm1() + (x.abs() + 1).log().sqrt() + y.tanh(),
    "reciprocals": lambda x, y: (x.square() + 1).rsqrt() + (y.abs() + 1).reciprocal() + x**3,
    "bounds": lambda x, y: x.clamp(-0.5, 0.4) + x.clamp(max=y) + y.clamp_min(0) + x.clamp_max(0),
    "extremes": lambda x, y: torch.maximum(x, y) - torch.minimum(x, 2 * y) + x.relu(),
    "masks": lambda x, y: torch.where(((x > y) & ~(y <= 0)) | (x == 1), x, -y) * (y >= 0),
    "integers": lambda x, y: x * (y.long() * 2 + 1) + (y.long() != 0) + (y.long() < 0.5) / 2,
    "sums": lambda x, y: x.sum(-1, keepdim=True) + y.sum(0) + x.mean() + y.mean((0, -1)).sum(),
    "middle": lambda x, y: x.sum(x.ndim // 2) + y.mean(y.ndim // 2),
    "largest": lambda x, y: x.amax(-1, keepdim=True) + y.amin(0) + x.amax(),
    "norm": lambda x, y: torch.linalg.vector_norm(x.flatten()) + x.flatten().dot(y.flatten()),
    "softmax": lambda x, y: x.log_softmax(-1) * y + y.log_softmax(0),
    "gather": picked,
    "huber": lambda x, y: functional.huber_loss(2 * x, y, reduction="none", delta=0.7),
    "joined": lambda x, y: torch.cat([torch.stack([x, y], -1), torch.zeros_like(y)[..., None]], -1),
    "linear": lambda x, y: functional.linear(x, y.flatten(0, -2), y.flatten(0, -2)[:, 0]),
    "batched": lambda x, y: torch.baddbmm(x.sum(), torch.atleast_3d(x), torch.atleast_3d(y).mT),
    "in place": in_place,
    "no kernel": lambda x, y: functional.layer_norm(x.cumsum(-1).sin(), x.shape[-1:]) + y.sort()[0],
}


def with_gradients(expression, reverses):
    def function(x, y):
        # Arguments arrive contiguous, so other layouts are made inside.
        x, y = (z.detach().requires_grad_() for z in (x, y))
        result = expression(*(z.transpose(0, -1) if reverses else z for z in (x, y)))
        gradients = torch.autograd.grad(result.sin().sum(), (x, y), allow_unused=True)
        return result.detach(), gradients

    return function


@pytest.mark.parametrize("name", EXPRESSIONS)
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 11]), min_size=2, max_size=3),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    reverses=st.booleans(),
)
def test_a_replay_on_new_values_agrees_with_torch(name, shape, dtype, reverses):
    function = with_gradients(EXPRESSIONS[name], reverses)
    captured, generator = capture(function), torch.Generator().manual_seed(0)
    for _ in range(3):
        x, y = torch.randn(2, *shape, generator=generator, dtype=dtype)
        torch.testing.assert_close(captured(x, y), function(x, y), rtol=1e-3, atol=1e-3)
    assert (captured.backend, captured.eager_reason) == ("numpy", None)


@pytest.mark.parametrize(("size", "backend"), [(80, "numpy"), (256, "torch")])
def test_large_products_and_activations_agree_with_torch(size, backend):
    function = with_gradients(lambda x, y: ((x @ y.mT / 16).tanh()[0] @ y[1] / 16).relu(), False)
    captured = capture(function)
    for seed in range(2):
        x, y = torch.randn(2, 2, size, size, generator=torch.Generator().manual_seed(seed))
        torch.testing.assert_close(captured(x, y), function(x, y), rtol=1e-3, atol=1e-4)
    assert (captured.backend, captured.eager_reason) == (backend, None)


def test_a_small_network_leaves_nothing_to_torch(monkeypatch):
    def function(x, weight):
        return functional.linear(x, weight).tanh().log_softmax(-1).mean()

    monkeypatch.setattr(cpu.Plan, "torch_step", None)
    captured = capture(function)
    captured(torch.ones(4, 3), torch.ones(2, 3))
    assert (captured.backend, captured.eager_reason) == ("numpy", None)


def test_a_negative_relu_input_gets_no_gradient_even_from_a_nan():
    def function(x, incoming):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(x.relu(), x, incoming)[0]

    assert "threshold_backward" in KERNELS
    assert capture(function)(torch.tensor([-1.0, 2]), torch.tensor([torch.nan, 3])).tolist() == [
        0,
        3,
    ]


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_is_an_error_as_in_torch(index):
    captured = capture(lambda x, i: x.gather(-1, i))
    assert captured(torch.eye(2), torch.tensor([[0], [0]])).tolist() == [[1], [0]]
    with pytest.raises(IndexError, match="out of bounds"):
        captured(torch.eye(2), torch.tensor([[index], [0]]))
