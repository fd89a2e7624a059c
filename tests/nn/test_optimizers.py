import pytest
import torch

from lightning_rl.nn.optimizers import Adam, RMSprop

pytestmark = pytest.mark.quick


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


@pytest.mark.parametrize("optimizer_class", [Adam, RMSprop])
def test_step_hooks_are_called_once_a_step(optimizer_class):
    weight, seen = torch.zeros(1, requires_grad=True), []
    torch.optim.Adam([weight]), torch.optim.RMSprop([weight])  # which wrap their classes' `step`
    optimizer = optimizer_class([weight], lr=0.1)
    optimizer.register_step_pre_hook(lambda *_: seen.append(weight.item()))
    optimizer.register_step_post_hook(lambda *_: seen.append(weight.item()))
    for _ in range(2):
        weight.grad = torch.ones(1)
        optimizer.step()
    assert len(seen) == 4
    assert 0 == seen[0] > seen[1] == seen[2] > seen[3]
