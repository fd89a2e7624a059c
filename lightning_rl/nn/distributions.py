"""Action distributions, as heads that interpret a network's outputs.

`torch.distributions` builds and checks an object on each call, which for small networks costs more
than the network, and it cannot draw from a given generator.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from lightning_rl.nn.precision import full_precision

_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
_FORBIDDEN = -1e9  # finite, so that an impossible action adds 0 to the entropy rather than NaN


class Head(nn.Module):
    """Reads `[..., size]` network outputs as a distribution over actions `[..., dimension]`."""

    size: int

    def act(
        self, outputs: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        """A sample drawn from `generator`, or with no generator the most likely action."""
        raise NotImplementedError

    def score(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `action` and the entropy, each summed over dimensions."""
        raise NotImplementedError


class CategoricalHead(Head):
    """One independent choice in each dimension. `mask` is `[..., dimension, choice]`."""

    exists: Tensor | None

    def __init__(self, choices: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = (len(choices), max(choices))
        self.size = math.prod(self.shape)
        exists = torch.arange(max(choices)) < torch.tensor(choices).unsqueeze(1)
        self.register_buffer("exists", None if exists.all() else exists, persistent=False)

    def logits(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        logits = full_precision(outputs.reshape(*outputs.shape[:-1], *self.shape))
        allowed = self.exists if mask is None else mask
        return logits if allowed is None else logits.masked_fill(~allowed, _FORBIDDEN)

    def act(
        self, outputs: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        logits = self.logits(outputs, mask)
        if generator is not None:  # the Gumbel-max trick
            logits = logits - torch.empty_like(logits).exponential_(generator=generator).log_()
        return logits.argmax(-1)

    def score(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self.logits(outputs, mask).log_softmax(-1)
        chosen = log_probs.gather(-1, action.unsqueeze(-1))
        return chosen.sum((-2, -1)), -(log_probs.exp() * log_probs).sum((-2, -1))


class GaussianHead(Head):
    """A diagonal Gaussian; sigma is a parameter, a function of the state in (0, 1), or fixed."""

    def __init__(
        self,
        dimensions: int,
        sigma: float | Literal["learned", "state"],
        initial_sigma: float,
        tanh_mean: bool,
    ) -> None:
        super().__init__()
        self.dimensions = dimensions
        self.tanh_mean = tanh_mean
        self.size = 2 * dimensions if sigma == "state" else dimensions
        self.log_sigma: nn.Parameter | None = None
        if sigma != "state":
            start = math.log(initial_sigma if sigma == "learned" else sigma)
            self.log_sigma = nn.Parameter(torch.full([dimensions], start), sigma == "learned")

    def mean_and_log_sigma(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean = full_precision(outputs)
        log_sigma: Tensor | None = self.log_sigma
        if log_sigma is None:
            mean, logit = mean.split(self.dimensions, -1)
            log_sigma = nn.functional.logsigmoid(logit)
        return mean.tanh() if self.tanh_mean else mean, full_precision(log_sigma)

    def act(
        self, outputs: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        mean, log_sigma = self.mean_and_log_sigma(outputs)
        if generator is None:
            return mean
        return mean.addcmul(log_sigma.exp(), torch.empty_like(mean).normal_(generator=generator))

    def score(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_sigma = self.mean_and_log_sigma(outputs)
        log_scale = log_sigma.sum(-1) + self.dimensions * _LOG_SQRT_TWO_PI
        log_prob = -0.5 * ((action - mean) / log_sigma.exp()).square().sum(-1) - log_scale
        return log_prob, (log_scale + 0.5 * self.dimensions).expand_as(log_prob)
