"""Finding the layers of a trained spiking actor, to measure, prune or export them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from torch import Tensor, nn

from lightning_rl.errors import InputError
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.spiking.body import RateBody, SpikingBody
from lightning_rl.nn.spiking.neurons import LIF, LeakyIntegrator
from lightning_rl.nn.spiking.population import ReceptiveFields


@dataclass(frozen=True)
class SpikingActor:
    """`synapses[i]` feeds `neurons[i]`, and the last of the synapses is the readout.

    An output population is the last of the `neurons`. An input population is not among them.
    """

    policy: Policy
    encoder: list[nn.Module]
    fields: ReceptiveFields | None  # of an input population
    synapses: list[nn.Module]
    neurons: list[LIF]
    integrator: LeakyIntegrator | None  # of a leaky readout

    @classmethod
    def of(cls, policy: Policy, purpose: str) -> "SpikingActor":
        """Find the layers of `policy`.

        Args:
            policy: A trained policy.
            purpose: What needs a spiking policy, such as `"pruning"`, for the error message.

        Raises:
            InputError: If the policy is not spiking.
        """
        layers = policy.acting_layers()
        for index, body in enumerate(layers):
            if isinstance(body, SpikingBody | RateBody):
                chain = [*body.layers, *layers[index + 1 :]]
                fields = chain[0] if isinstance(chain[0], ReceptiveFields) else None
                chain = chain if fields is None else chain[2:]
                synapses = [x for x in chain if not isinstance(x, LeakyIntegrator)]
                neurons = [x for x in chain if isinstance(x, LIF)]
                integrator = chain[-1] if isinstance(chain[-1], LeakyIntegrator) else None
                return cls(policy, layers[:index], fields, synapses, neurons, integrator)
        raise InputError(f"{purpose} needs an agent trained with network.kind=spiking")

    @property
    def widths(self) -> list[int]:
        """The widths of the hidden layers."""
        return list(self.policy.network.hidden)

    def check_has_no_prior(self, purpose: str) -> None:
        """Raise `InputError` if a prior network, which has layers of its own, affects actions."""
        if getattr(self.policy, "prior", None) is not None:
            raise InputError(
                f"{purpose} needs one network, and this agent adds a prior network's values to "
                "it; train with algorithm.prior_scale=0"
            )

    @contextmanager
    def recording(self) -> Iterator[list[list[Tensor]]]:
        """Yield a list per layer, to which its spikes `[env, neuron]` are added at every update."""
        spikes: list[list[Tensor]] = [[] for _ in self.neurons]
        record = dict(zip(self.neurons, spikes, strict=True))
        with ExitStack() as hooks:
            for layer in self.neurons:
                hook = layer.register_forward_hook(lambda x, _, out: record[x].append(out[0] > 0))
                hooks.enter_context(hook)
            yield spikes
