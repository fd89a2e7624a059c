"""Variants of `nn.Linear`: an ensemble run as one operation, and a layer with weight noise."""

import torch
from torch import Tensor, nn


class EnsembleLinear(nn.Module):
    """Independent linear layers, each initialised as `nn.Linear` is.

    Args:
        members: The number of layers.
        inputs: The number of input features.
        outputs: The number of output features.
        bias: Whether they have a bias.
    """

    def __init__(self, members: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        start = torch.empty(members, 1, outputs).uniform_(-bound, bound)
        self.bias = nn.Parameter(start) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        """Apply every member.

        Args:
            x: `[member, batch, inputs]`, or `[batch, inputs]` to give all members the same input.

        Returns:
            `[member, batch, outputs]`.
        """
        x = x.expand(len(self.weight), -1, -1)
        return x.bmm(self.weight) if self.bias is None else torch.baddbmm(self.bias, x, self.weight)


class NoisyLinear(nn.Module):
    """A linear layer with learned, factorised weight noise (Fortunato et al., 2018).

    The weights are `mu + sigma * outer(f(e_out), f(e_in))`, where `f(e) = sign(e) * sqrt(|e|)`.
    Each row of a batch gets its own noise, so envs explore independently.

    Args:
        inputs: The number of input features.
        outputs: The number of output features.
        sigma: The initial noise scale, which is divided by `sqrt(inputs)`.
    """

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__()
        self.mu = nn.Linear(inputs, outputs)
        self.sigma = nn.Linear(inputs, outputs)
        for parameter in self.sigma.parameters():
            nn.init.constant_(parameter, sigma * inputs**-0.5)

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Apply the layer.

        Args:
            x: `[..., inputs]`.
            generator: The source of the noise. Without it, the mean weights are used.

        Returns:
            `[..., outputs]`.
        """
        mean = self.mu(x)
        if generator is None:
            return mean
        sizes = [x.shape[-1], mean.shape[-1]]
        noise = torch.randn(*x.shape[:-1], sum(sizes), generator=generator, device=x.device)
        e_in, e_out = noise.abs().sqrt_().copysign_(noise).to(x.dtype).split(sizes, -1)
        return mean + e_out * self.sigma(x * e_in)


class NoisySequential(nn.Sequential):
    """An `nn.Sequential` that passes a generator to its noisy layers."""

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        for layer in self:
            x = with_noise(layer, x, generator)
        return x


def with_noise(layer: nn.Module, x: Tensor, generator: torch.Generator | None) -> Tensor:
    """Apply any layer, passing `generator` only if it is a noisy one."""
    return layer(x, generator) if isinstance(layer, (NoisyLinear, NoisySequential)) else layer(x)
