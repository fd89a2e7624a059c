import torch

from lightning_rl.nn.optimizers import Adam


def test_adam_is_bit_identical_to_torchs_with_groups_and_unused_parameters():
    def final_weights(make):
        torch.manual_seed(0)
        weights = [torch.randn(5, requires_grad=True) for _ in range(3)]
        optimizer = make([{"params": weights[:2]}, {"params": weights[2:], "lr": 0.5}])
        for step in range(8):
            for number, weight in enumerate(weights):
                weight.grad = None if number == 1 and step in (0, 1, 5) else torch.randn(5)
            optimizer.step()
        return torch.stack(weights)

    options = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-2}
    ours = final_weights(lambda groups: Adam(groups, **options))
    theirs = final_weights(lambda groups: torch.optim.Adam(groups, **options, fused=True))
    assert torch.equal(ours, theirs)
