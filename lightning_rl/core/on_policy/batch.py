"""A rollout made ready for gradient steps, and its minibatches."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_rl.core.ranks import Ranks


class Batch(NamedTuple):
    """Single steps `[step, ...]`, or for a policy with a memory, sequences `[time, env, ...]`."""

    observation: Tensor
    action: Tensor
    action_mask: Tensor | None
    state: Tensor  # the state before each sequence, with no time axis
    starts: Tensor
    value: Tensor
    advantage: Tensor
    target: Tensor
    weight: Tensor
    log_prob: Tensor | None = None

    def mean(self, per_step: Tensor) -> Tensor:
        """A weighted mean such that its average over ranks is the mean over all their steps."""
        return torch.dot(self.weight.flatten(), per_step.flatten())

    def split(self, count: int, order: torch.Generator) -> list["Batch"]:
        """Deal the steps or sequences at random into `count` minibatches."""
        if count == 1:
            return [self]
        shuffled = torch.randperm(len(self.state), generator=order, device=order.device)
        columns = []
        for x in self:
            axis = 0 if x is self.state else self.weight.ndim - 1
            columns.append(
                [None] * count
                if x is None
                else x.index_select(axis, shuffled).tensor_split(count, axis)
            )
        return [Batch(*fields) for fields in zip(*columns, strict=True)]


def balance(batches: list[Batch], ranks: Ranks, normalize_advantages: bool) -> list[Batch]:
    """Scale the weights, and standardise the advantages, of each minibatch over all ranks' parts.

    Ranks may hold unequal numbers of steps, and DDP averages their gradients equally. Dividing by
    the global weight makes that average the gradient of the joined minibatch.
    """
    own = torch.stack([_moments(batch.weight, batch.advantage.double()) for batch in batches])
    weight, total, squares = ranks.sum(own).unbind(1)
    weight = weight.clamp(min=1e-12)
    mean = total / weight
    deviation = (squares / weight - mean.square()).clamp(min=0).sqrt()
    statistics = torch.stack([ranks.size / weight, mean, deviation + 1e-8], 1).float()
    balanced = []
    for batch, (scale, shift, spread) in zip(batches, statistics, strict=True):
        advantage = (batch.advantage - shift) / spread if normalize_advantages else batch.advantage
        balanced.append(batch._replace(weight=batch.weight * scale, advantage=advantage))
    return balanced


def _moments(weight: Tensor, x: Tensor) -> Tensor:
    weighted = weight * x
    return torch.stack([weight.double(), weighted, weighted * x]).flatten(1).sum(1)
