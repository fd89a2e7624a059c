import math

import pytest
import torch

from lightning_rl.nn.sgld import AdamSGLD, PreconditionedSGLD


def descend(optimizer, weight, *gradients):
    for gradient in gradients:
        weight.grad = torch.zeros_like(weight) + gradient
        optimizer.step()


def test_two_steps_match_the_rule_worked_by_hand():
    weight = torch.nn.Parameter(torch.ones(1))
    descend(AdamSGLD([weight], lr=0.1, a=0.5, s=0, betas=(0.5, 0.75)), weight, 2, -4)
    # m = 1 then -1.5, v = 1 then 4.75, with no bias correction.
    assert weight.item() == pytest.approx(1 - 0.1 * 2.5 - 0.1 * (-4 - 0.75 / math.sqrt(4.75)))


def test_with_no_drift_and_no_noise_it_is_sgd():
    ours, theirs = (torch.nn.Parameter(torch.arange(3.0)) for _ in range(2))
    descend(
        AdamSGLD([{"params": [ours], "a": 0, "s": 0}], lr=0.3, weight_decay=0.1), ours, 1, -2, 5
    )
    descend(torch.optim.SGD([theirs], lr=0.3, weight_decay=0.1), theirs, 1, -2, 5)
    assert torch.allclose(ours, theirs)


def test_it_samples_the_gaussian_whose_energy_it_is_given():
    # Langevin dynamics on w^2 / 2 settles at a standard deviation of s.
    weight = torch.nn.Parameter(torch.zeros(5000))
    optimizer = AdamSGLD([weight], lr=0.02, a=0, s=3, generator=torch.Generator().manual_seed(0))
    for _ in range(250):
        descend(optimizer, weight, weight.detach())
    assert weight.std().item() == pytest.approx(3, rel=0.04)


@pytest.mark.parametrize(("a", "lr"), [(0, 0.05), (1, 0.01)])
def test_preconditioned_chains_sample_the_posterior_of_a_linear_regression(a, lr):
    x, y = torch.tensor([[1, 0.5], [1, 1], [-0.5, 0], [0.5, 1]]), torch.tensor([1.0, 2, -1, 0])
    chains = torch.nn.Parameter(torch.zeros(2000, 2))
    options = {"weight_decay": 2, "generator": torch.Generator().manual_seed(0)}
    optimizer = PreconditionedSGLD([chains], lr, a, s=1.5, **options)
    optimizer.data_size = 4
    for _ in range(1000):
        descend(optimizer, chains, 2 * (chains.detach() @ x.T - y) @ x / 4)  # of the mean loss
    precision = 2 * x.T @ x + 2 * torch.eye(2)
    mean = torch.linalg.solve(precision, 2 * x.T @ y)
    whitened = (chains.detach() - mean) @ torch.linalg.cholesky(precision) / 1.5
    assert whitened.mean(0).abs().max() < 0.1
    assert torch.allclose(whitened.T.cov(), torch.eye(2), atol=0.15)


@pytest.mark.parametrize("bad", [{"lr": -1}, {"s": math.nan}, {"betas": (1, 0.5)}])
def test_a_bad_setting_is_refused_by_name(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        AdamSGLD([torch.nn.Parameter(torch.ones(1))], **bad)
