"""Finding the parts of a trained spiking actor, to look at them or to change them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from torch import Tensor, nn

from lightning_rl.errors import InputError
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.spiking.body import SpikingBody
from lightning_rl.nn.spiking.neurons import LIF, LeakyIntegrator


@dataclass(frozen=True)
class SpikingActor:
    """`synapses[i]` feeds `neurons[i]`, and the last of the synapses is the readout."""

    policy: ActorCriticPolicy
    encoder: list[nn.Module]
    synapses: list[nn.Linear]
    neurons: list[LIF]
    integrator: LeakyIntegrator | None  # of a leaky readout

    @classmethod
    def of(cls, policy: Policy, purpose: str) -> "SpikingActor":
        """The parts of `policy`, or an error saying that `purpose` needs a spiking one."""
        if isinstance(policy, ActorCriticPolicy):
            layers = [*policy.trunk.layers, *policy.actor.layers]
            for index, body in enumerate(layers):
                if isinstance(body, SpikingBody):
                    chain = [*body.layers, *layers[index + 1 :]]
                    synapses = [x for x in chain if isinstance(x, nn.Linear)]
                    neurons = [x for x in chain if isinstance(x, LIF)]
                    integrator = chain[-1] if isinstance(chain[-1], LeakyIntegrator) else None
                    return cls(policy, layers[:index], synapses, neurons, integrator)
        raise InputError(f"{purpose} needs an agent trained with network.kind=spiking")

    @property
    def widths(self) -> list[int]:
        return [layer.state_size for layer in self.neurons]

    @contextmanager
    def recording(self) -> Iterator[list[list[Tensor]]]:
        """For each layer, a list that gains its spikes `[env, neuron]` at every update."""
        spikes: list[list[Tensor]] = [[] for _ in self.neurons]
        record = dict(zip(self.neurons, spikes, strict=True))
        with ExitStack() as hooks:
            for layer in self.neurons:
                hook = layer.register_forward_hook(lambda x, _, out: record[x].append(out[0] > 0))
                hooks.enter_context(hook)
            yield spikes
