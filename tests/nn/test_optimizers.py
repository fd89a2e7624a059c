import pytest
import torch

from lightning_rl.nn.optimizers import Adam, RMSprop, clip_gradient_norm


def final_weights(optimizer_class, **options):
    """After steps with two groups, and a parameter that is sometimes unused."""
    torch.manual_seed(0)
    weights = [torch.randn(37, requires_grad=True) for _ in range(3)]
    groups = [{"params": weights[:2]}, {"params": weights[2:], "lr": 0.5}]
    optimizer = optimizer_class(groups, lr=0.1, eps=1e-2, **options)
    for step in range(8):
        for number, weight in enumerate(weights):
            weight.grad = None if number == 1 and step in (0, 1, 5) else torch.randn(37)
        optimizer.step()
    return torch.stack(weights)


@pytest.mark.parametrize("options", [{"betas": (0.8, 0.9)}, {"weight_decay": 0.1}])
def test_adam_is_bit_identical_to_torchs(options):
    expected = final_weights(torch.optim.Adam, **options, fused=True)
    assert torch.equal(final_weights(Adam, **options), expected)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.9}, {"momentum": 0.5}])
def test_rmsprop_agrees_with_torchs(options):
    expected = final_weights(torch.optim.RMSprop, **options)
    torch.testing.assert_close(final_weights(RMSprop, **options), expected)


@pytest.mark.parametrize(("limit", "scale"), [(None, 1), (20.0, 1), (6.5, 0.5)])
def test_gradients_are_scaled_down_to_the_limit_together(limit, scale):
    first, second, unused = (torch.zeros(size, requires_grad=True) for size in ((1, 2), 1, 1))
    first.grad, second.grad = torch.tensor([[3.0, 4.0]]), torch.tensor([12.0])
    assert clip_gradient_norm([first, second, unused], limit) == 13
    assert [*first.grad[0], *second.grad] == [3 * scale, 4 * scale, 12 * scale]


def test_parameters_that_the_loss_did_not_reach_have_a_norm_of_zero():
    assert clip_gradient_norm([torch.ones(2, requires_grad=True)], 1.0) == 0
