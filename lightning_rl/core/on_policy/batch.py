"""A rollout made ready for gradient steps, and its minibatches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_rl.core.ranks import Ranks
from lightning_rl.data.rollout import Rollout
from lightning_rl.functional.chunks import in_chunks, rows_per_pass
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.modes import evaluating
from lightning_rl.nn.team import TeamPolicy


class Batch(NamedTuple):
    """Transitions `[step, ...]`, or for a recurrent policy, sequences `[time, env, ...]`.

    For a team, the fields from `value` to `log_prob` have a last axis of agents.

    Attributes:
        observation: As the env gave it, before normalisation.
        action: As the policy gave it.
        action_mask: True for the actions that were allowed, if the env has masks.
        state: The hidden state before each sequence, with no time axis.
        starts: True at the first step of an episode.
        value: The critic's estimate when the rollout was collected. This and the next two have a
            last axis of objectives, if there are several.
        advantage: The generalised advantage estimate.
        target: The return that the critic is fitted to.
        weight: Each step's weight in `mean`. It is zero on padding.
        log_prob: The log-probability of the action under the policy that took it, for PPO.
        extras: What the algorithm's `extras` returned, and the rollout's own.
        critic_observation: What only the critic sees, if the env has such an observation.
        groups: For a team, how many agents each group has.
        is_normalized: Whether it came from `normalized`, so that the weights add up to one.
    """

    observation: Tensor
    action: Tensor
    action_mask: Tensor | None
    state: Tensor
    starts: Tensor
    value: Tensor
    advantage: Tensor
    target: Tensor
    weight: Tensor
    log_prob: Tensor | None = None
    extras: dict[str, Tensor] = {}  # never changed in place  # noqa: RUF012
    critic_observation: Tensor | None = None
    groups: tuple[int, ...] | None = None
    is_normalized: bool = False

    @classmethod
    def from_rollout(cls, rollout: Rollout, **fields: Any) -> "Batch":
        """What the policy saw and did in `rollout`, with the `fields` computed from it."""
        return cls(
            observation=rollout.observation,
            action=rollout.action,
            action_mask=rollout.action_mask,
            state=rollout.state,
            starts=rollout.starts,
            critic_observation=rollout.critic_observation,
            **fields,
        )

    @property
    def axis(self) -> int:
        """The batch dimension: 0 for transitions, 1 for sequences."""
        return self.weight.ndim - (2 if self.groups else 1)

    def mean(self, per_step: Tensor) -> Tensor:
        """Average one number for each step, or for each step and objective, leaving out padding.

        After `normalized`, its average over the ranks is the mean over all their steps.
        """
        if per_step.ndim > self.weight.ndim and per_step.shape == self.target.shape:
            per_step = per_step.mean(-1)
        total = torch.dot(self.weight.flatten(), per_step.flatten())
        return total if self.is_normalized else total / self.weight.sum().clamp(min=1e-12)

    @property
    def passes(self) -> int:
        """The number of parts to `split` it into, so that a network's activations stay small."""
        rows = rows_per_pass(self.observation.flatten(0, self.axis))
        if self.axis:  # each step of a sequence is a pass, which should not be narrow
            rows *= 16
        return min(math.ceil(self.weight.numel() / rows), len(self.state))

    def map(self, change: Callable[[Tensor, int], Any]) -> "Batch":
        """Apply `change(tensor, batch_dimension)` to every tensor."""
        axis = self.axis
        fields: dict[str, Any] = {
            name: change(x, 0 if name == "state" else axis) if isinstance(x, Tensor) else x
            for name, x in self._asdict().items()
        }
        fields["extras"] = {name: change(x, axis) for name, x in self.extras.items()}
        return Batch(**fields)

    def shuffled(self, generator: torch.Generator) -> "Batch":
        """A copy with the transitions or sequences in a random order."""
        return self.take(self.random_order(generator))

    def random_order(self, generator: torch.Generator) -> Tensor:
        """Draw a permutation of the steps or sequences, to give to `take`."""
        return torch.randperm(len(self.state), generator=generator, device=generator.device)

    def take(self, order: Tensor) -> "Batch":
        """A copy of the steps or sequences with these indices."""
        return self.map(lambda x, axis: x.index_select(axis, order))

    def split(self, count: int) -> list["Batch"]:
        """`count` minibatches of consecutive steps or sequences, the longer ones first."""
        if count == 1:
            return [self]
        parts: Any = self.map(lambda x, axis: x.tensor_split(count, axis))
        extras = [{name: x[i] for name, x in parts.extras.items()} for i in range(count)]
        parts = parts._replace(
            extras=extras, groups=[self.groups] * count, is_normalized=[self.is_normalized] * count
        )
        columns = (column or [None] * count for column in parts)
        return [Batch(*fields) for fields in zip(*columns, strict=True)]

    def normalized(self, count: int, ranks: Ranks, normalize_advantages: bool) -> "Batch":
        """Weights scaled, and advantages standardised, within each part of `split(count)`.

        Ranks may hold unequal numbers of steps, and their gradients are averaged equally. Dividing
        by the weight of all their parts makes that the gradient of the joined minibatch.
        """
        return self._normalized(count, ranks, normalize_advantages)._replace(is_normalized=True)

    def _normalized(self, count: int, ranks: Ranks, normalize_advantages: bool) -> "Batch":
        if self.groups:
            return self._normalized_by_group(count, ranks, normalize_advantages)
        if self.advantage.ndim > self.weight.ndim:
            alone = (self._replace(advantage=own) for own in self.advantage.unbind(-1))
            parts = [batch.normalized(count, ranks, normalize_advantages) for batch in alone]
            return parts[0]._replace(advantage=torch.stack([x.advantage for x in parts], -1))
        weight, advantage = self.weight.double(), self.advantage.double()
        moments = torch.stack([weight, weight * advantage, weight * advantage.square()])
        moments = moments.flatten(1, -2).sum(1) if weight.ndim > 1 else moments
        total, first, second = _spread(ranks.sum(_sums(moments, count)), weight.shape[-1])
        total = total.clamp(min=1e-12)
        if normalize_advantages:
            mean = first / total
            deviation = (second / total - mean.square()).clamp(min=0).sqrt()
            advantage = (advantage - mean) / (deviation + 1e-8)
        dtype = self.advantage.dtype
        return self._replace(
            weight=(weight * ranks.size / total).to(dtype), advantage=advantage.to(dtype)
        )

    def _normalized_by_group(self, count: int, ranks: Ranks, normalize_advantages: bool) -> "Batch":
        """Each group as if it learned alone, and with an equal share of the loss."""
        sizes = list(self.groups or ())
        split = (x.movedim(-1, 0).split(sizes) for x in (self.weight, self.advantage))
        alone = (
            self._replace(weight=w, advantage=a, groups=None) for w, a in zip(*split, strict=True)
        )
        parts = [batch.normalized(count, ranks, normalize_advantages) for batch in alone]
        return self._replace(
            weight=torch.cat([x.weight.movedim(0, -1) for x in parts], -1) / len(parts),
            advantage=torch.cat([x.advantage.movedim(0, -1) for x in parts], -1),
        )


class ValueInput(NamedTuple):
    """All that a critic may read about some states. The tensors share their leading axes."""

    observation: Tensor
    state: Tensor
    critic_observation: Tensor | None

    @classmethod
    def before(cls, rollout: Rollout) -> "ValueInput":
        """At the start of each step, `[time, env, ...]`."""
        return cls(rollout.observation, rollout.state, rollout.critic_observation)

    @classmethod
    def after(cls, rollout: Rollout) -> "ValueInput":
        """What each step led to, even where the next row starts another episode."""
        return cls(rollout.next_observation, rollout.next_state, rollout.next_critic_observation)

    def map(self, change: Callable[..., Tensor], *others: "ValueInput") -> "ValueInput":
        """Apply `change` to each tensor, together with the same field of `others`."""
        fields = zip(self, *others, strict=True)
        return ValueInput._make(None if x[0] is None else change(*x) for x in fields)

    def values(self, policy: ActorCriticPolicy | TeamPolicy) -> Tensor:
        """The critic's estimates for inputs `[batch, ...]`, in evaluation mode."""
        with evaluating(policy):
            return in_chunks(policy.value, *(x for x in self if x is not None))


def _sums(x: Tensor, count: int) -> Tensor:
    """`[k, n]` to `[k, count]`: the sum of each part of `tensor_split(count)`."""
    size, longer = divmod(x.shape[1], count)
    if not longer:
        return x.view(len(x), count, size).sum(2)
    cut = longer * (size + 1)
    return torch.cat([_sums(x[:, :cut], longer), _sums(x[:, cut:], count - longer)], 1)


def _spread(x: Tensor, length: int) -> Tensor:
    """`[k, count]` to `[k, length]`: each part's value, for every member of it."""
    size, longer = divmod(length, x.shape[1])
    if not longer:
        return x.repeat_interleave(size, 1)
    return torch.cat(
        [x[:, :longer].repeat_interleave(size + 1, 1), x[:, longer:].repeat_interleave(size, 1)], 1
    )
