"""Linear layers with learned weight noise (Fortunato et al., 2018)."""

import torch
from torch import Tensor, nn


class NoisyLinear(nn.Module):
    """Weights `mu + sigma * outer(f(e_out), f(e_in))`, where `f(e) = sign(e) * sqrt(|e|)`.

    Each row of a batch gets a draw of its own, so envs explore independently. Factorised noise
    makes that one more matrix product.
    """

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__()
        self.mu = nn.Linear(inputs, outputs)
        self.sigma = nn.Linear(inputs, outputs)
        for parameter in self.sigma.parameters():
            nn.init.constant_(parameter, sigma * inputs**-0.5)

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """With no generator to draw from, the mean weights alone."""
        mean = self.mu(x)
        if generator is None:
            return mean
        sizes = [x.shape[-1], mean.shape[-1]]
        draws = torch.randn(*x.shape[:-1], sum(sizes), generator=generator, device=x.device)
        e_in, e_out = draws.abs().sqrt_().copysign_(draws).to(x.dtype).split(sizes, -1)
        return mean + e_out * self.sigma(x * e_in)


class NoisySequential(nn.Sequential):
    """Layers in turn, of which the noisy ones draw from `generator`."""

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        for layer in self:
            x = with_noise(layer, x, generator)
        return x


def with_noise(layer: nn.Module, x: Tensor, generator: torch.Generator | None) -> Tensor:
    return layer(x, generator) if isinstance(layer, (NoisyLinear, NoisySequential)) else layer(x)
