"""Action distributions, as heads that interpret a network's outputs.

They do not use `torch.distributions`, which cannot sample from a given generator, and whose
objects cost more to build than a small network does to run.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_rl.envs.actions import ActionCodec, CompositeActionCodec
from lightning_rl.functional.q_learning import existing_choices
from lightning_rl.nn.precision import full_precision

_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
_MASKED_LOGIT = -1e9  # finite, so that a masked action adds 0 to the entropy rather than NaN


class Head(nn.Module):
    """Interprets a network's outputs as a distribution over actions.

    Attributes:
        size: The number of network outputs that it reads.
    """

    size: int

    def act(
        self, outputs: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        """Choose actions.

        Args:
            outputs: The network's outputs, `[..., size]`.
            mask: True for the allowed discrete actions, `[..., dimension, choice]`, or None.
            generator: The source of randomness. Without it, the most likely action is chosen.

        Returns:
            The actions, `[..., dimension]`.
        """
        raise NotImplementedError

    def score(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """Evaluate given actions.

        Args:
            outputs: The network's outputs, `[..., size]`.
            mask: True for the allowed discrete actions, `[..., dimension, choice]`, or None.
            action: The actions, `[..., dimension]`.

        Returns:
            Their log-probability and the entropy, each `[...]` and summed over dimensions.
        """
        raise NotImplementedError


class CategoricalHead(Head):
    """An independent categorical distribution for each action dimension.

    Args:
        choices: The number of choices in each dimension.
    """

    exists: Tensor | None

    def __init__(self, choices: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = (len(choices), max(choices))
        self.size = math.prod(self.shape)
        self.register_buffer("exists", existing_choices(choices), persistent=False)

    def logits(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Reshape outputs `[..., size]` into masked logits `[..., dimension, choice]`."""
        logits = full_precision(outputs.reshape(*outputs.shape[:-1], *self.shape))
        allowed = self.exists if mask is None else mask[..., : self.shape[1]]
        return logits if allowed is None else logits.masked_fill(~allowed, _MASKED_LOGIT)

    def act(
        self, outputs: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        logits = self.logits(outputs, mask)
        if generator is not None:  # the Gumbel-max trick
            logits = logits - torch.empty_like(logits).exponential_(generator=generator).log_()
        return logits.argmax(-1)

    def score(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self.logits(outputs, mask).log_softmax(-1)
        chosen = log_probs.gather(-1, action.long().unsqueeze(-1))
        return chosen.sum((-2, -1)), -(log_probs.exp() * log_probs).sum((-2, -1))


class GaussianHead(Head):
    """A diagonal Gaussian.

    Args:
        dimensions: The number of action dimensions.
        sigma: The standard deviation: a fixed number, `"learned"` for a parameter, or `"state"`
            for the sigmoid of further network outputs.
        initial_sigma: The initial value of a `"learned"` sigma.
        tanh_mean: Whether the mean is squashed into [-1, 1].
    """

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
        """Return the mean, `[..., dimension]`, and a log sigma that broadcasts to it."""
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


class ProductHead(Head):
    """Independent distributions, one for each part of a `Dict` or `Tuple` of actions.

    Args:
        heads: Each part's distribution.
        widths: Each part's number of action dimensions.
    """

    def __init__(self, heads: list[Head], widths: list[int]) -> None:
        super().__init__()
        self.heads, self.widths = nn.ModuleList(heads), widths
        self.output_sizes = [head.size for head in heads]
        self.size = sum(self.output_sizes)

    def act(
        self, outputs: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        actions = [head.act(*inputs, generator) for head, *inputs in self._split(outputs, mask)]
        return torch.cat([action.to(full_precision(outputs).dtype) for action in actions], -1)

    def score(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(self._split(outputs, mask), action.split(self.widths, -1), strict=True)
        log_probs, entropies = zip(
            *(head.score(*inputs, taken) for (head, *inputs), taken in parts), strict=True
        )
        return torch.stack(log_probs).sum(0), torch.stack(entropies).sum(0)

    def _split(self, outputs: Tensor, mask: Tensor | None) -> Iterator[tuple[Any, ...]]:
        masks = [None] * len(self.heads) if mask is None else mask.split(self.widths, -2)
        return zip(self.heads, outputs.split(self.output_sizes, -1), masks, strict=True)


def make_head(
    actions: ActionCodec,
    sigma: float | Literal["learned", "state"],
    initial_sigma: float,
    tanh_mean: bool,
) -> Head:
    """Make the distribution for an action space. The other arguments are `GaussianHead`'s."""
    if isinstance(actions, CompositeActionCodec):
        leaves = [leaf for _, leaf, _ in actions.leaves()]
        heads = [make_head(leaf, sigma, initial_sigma, tanh_mean) for leaf in leaves]
        return ProductHead(heads, [leaf.size for leaf in leaves])
    if actions.choices:
        return CategoricalHead(actions.choices)
    return GaussianHead(actions.size, sigma, initial_sigma, tanh_mean)
