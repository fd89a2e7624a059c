"""Removing neurons from a spiking actor, based on how they fired.

A removed neuron's input to the next layer is replaced by its least-squares prediction from the
remaining neurons. If it never or always fired, that is a constant, which is added to the next bias
with no change in behaviour. The order is that of Optimal Brain Surgeon (Hassibi and Stork, 1993).
"""

import dataclasses
import heapq
from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor, nn

from lightning_rl.errors import InputError
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.q_policy import QPolicy
from lightning_rl.nn.spiking.actor import SpikingActor
from lightning_rl.schema import to_plain

Neuron = tuple[int, int]  # a layer, and an index in it
_RIDGE = 1e-6  # makes a covariance invertible when two neurons always fire together


class Activity:
    """How often one layer's neurons fired, alone and in pairs."""

    def __init__(self, width: int) -> None:
        self._updates = 0
        self._coincidences = torch.zeros(width, width, dtype=torch.float64)

    def add(self, spikes: Tensor) -> None:
        """Count spikes, `[update, neuron]`."""
        self._updates += len(spikes)
        self._coincidences += spikes.T.float() @ spikes.float()

    @property
    def rate(self) -> Tensor:
        return self._coincidences.diagonal() / self._updates

    @property
    def covariance(self) -> Tensor:
        return self._coincidences / self._updates - self.rate.outer(self.rate)


def constant_neurons(activities: Sequence[Activity]) -> list[Neuron]:
    """List the neurons that never or always fired, but leave at least one in each layer."""
    neurons = []
    for layer, activity in enumerate(activities):
        is_constant = (activity.rate == 0) | (activity.rate == 1)
        is_constant[0] &= ~is_constant.all()
        neurons += [(layer, index) for index in is_constant.nonzero().flatten().tolist()]
    return neurons


def removal_order(actor: SpikingActor, activities: Sequence[Activity]) -> list[Neuron]:
    """List the other neurons, least important first, until one is left in each layer."""
    layers = [
        _removals(layer, activity, _linear(actor.synapses[layer + 1]).weight.detach().double())
        for layer, activity in enumerate(activities)
    ]
    return [neuron for _, neuron in heapq.merge(*layers)]


def check_can_prune(actor: SpikingActor) -> None:
    """Raise `InputError` unless the actor is one network with a plain linear readout."""
    actor.check_has_no_prior("pruning")
    _linear(actor.synapses[len(actor.widths)])


def _linear(reader: nn.Module) -> nn.Linear:
    if not isinstance(reader, nn.Linear):
        raise InputError("pruning cannot refit the readout of an ensemble or of a noisy network")
    return reader


def _removals(layer: int, activity: Activity, outgoing: Tensor) -> Iterator[tuple[float, Neuron]]:
    """Yield neurons in order, each with the fraction of the next layer's input variance lost."""
    remaining = (activity.rate > 0) & (activity.rate < 1)
    covariance, lost = activity.covariance, 0.0
    precision = _regularized(covariance).inverse()
    variance = float((outgoing @ covariance * outgoing).sum()) or 1.0
    while remaining.sum() > 1:
        errors = (outgoing.square().sum(0) / precision.diagonal()).masked_fill(
            ~remaining, torch.inf
        )
        index = int(errors.argmin())
        lost += float(errors[index]) / variance
        yield lost, (layer, index)
        regression = precision[index] / precision[index, index]
        outgoing = outgoing - outgoing[:, index].outer(regression)
        precision = precision - precision[:, index].outer(regression)
        remaining[index] = False


@torch.no_grad()
def without(
    actor: SpikingActor, activities: Sequence[Activity], removed: Collection[Neuron]
) -> Policy:
    """Build a narrower copy of a spiking policy.

    Args:
        actor: The policy's layers. They are not changed.
        activities: The recorded activity of each hidden layer.
        removed: The neurons to remove.

    Returns:
        The pruned policy, in evaluation mode.
    """
    policy = actor.policy
    other_head = _other_head(policy)
    names: dict[Tensor, str] = {x: name for name, x in policy.named_parameters()}
    weights, widths = policy.state_dict(), []
    for layer, activity in enumerate(activities):
        kept = torch.ones(actor.widths[layer], dtype=torch.bool)
        kept[[index for its_layer, index in removed if its_layer == layer]] = False
        widths.append(int(kept.sum()))
        for parameter in (*actor.synapses[layer].parameters(), *actor.neurons[layer].parameters()):
            if len(parameter) == len(kept):  # a leak may be one for the whole layer
                weights[names[parameter]] = weights[names[parameter]][kept]
        readers: list[nn.Module] = [actor.synapses[layer + 1]]
        if other_head is not None and layer == len(actor.neurons) - 1:
            readers.append(other_head)
        for reader in readers:
            weight, bias = (names[parameter] for parameter in reader.parameters())
            weights[weight], weights[bias] = _refit(weights[weight], weights[bias], activity, kept)
    network = dataclasses.replace(policy.network, hidden=widths)
    has_own_critic = other_head is None and not isinstance(policy, QPolicy)
    if has_own_critic and network.critic_hidden is None:
        network = dataclasses.replace(network, critic_hidden=policy.network.hidden)
    changes = {"network": to_plain(network), "weight_bits": None}  # refitting undoes quantising
    pruned = Policy.from_config(policy.get_config() | changes)
    pruned.load_state_dict(weights)
    return pruned.eval()


def _other_head(policy: Policy) -> nn.Module | None:
    """Find any other reader of the last spikes: a shared critic, or a dueling state value."""
    if isinstance(policy, ActorCriticPolicy) and len(policy.trunk.layers):
        return policy.critic.layers[0]
    return policy.q.value if isinstance(policy, QPolicy) else None


def _refit(weight: Tensor, bias: Tensor, activity: Activity, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Fit the weight and bias that best imitate this layer from the `kept` inputs alone."""
    rate, covariance, removed_weight = (
        activity.rate,
        activity.covariance[kept],
        weight[:, ~kept].double(),
    )
    slopes = torch.linalg.solve(_regularized(covariance[:, kept]), covariance[:, ~kept]).T
    intercepts = rate[~kept] - slopes @ rate[kept]
    return (weight[:, kept] + removed_weight @ slopes).float(), (
        bias + removed_weight @ intercepts
    ).float()


def _regularized(covariance: Tensor) -> Tensor:
    return covariance + _RIDGE * torch.eye(len(covariance))
