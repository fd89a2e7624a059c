"""Rounds of averaging among clients, wherever they are."""

from collections import ChainMap
from typing import Any, TypeVar

import torch
from torch import Tensor

from lightning_rl.algorithms.federation.averaging import (
    added_tensors,
    client_weights,
    split_layers,
    weighted_sum,
)
from lightning_rl.algorithms.federation.client import Client
from lightning_rl.core.clients import FederationSettings
from lightning_rl.core.gathering import gather_on_first
from lightning_rl.core.ranks import Ranks

T = TypeVar("T")


class Server:
    """Averages the `count` clients of all ranks, of which `clients` are this rank's.

    Every rank has a server, and they act together.
    """

    def __init__(
        self, settings: FederationSettings, clients: list[Client], count: int, ranks: Ranks
    ) -> None:
        self.clients = clients
        self.shared, self.personal = split_layers(clients[0].learner.policy, settings)
        self.rounds = self.bytes_exchanged = 0
        self._settings, self._count, self._ranks = settings, count, ranks
        self._times_reached = self._count_times()

    def gather(self, values: list[T]) -> list[T]:
        """Every client's value, in order, from one for each of this rank's clients."""
        own = [(client.number, value) for client, value in zip(self.clients, values, strict=True)]
        numbered = dict(pair for pairs in self._ranks.gather(own) for pair in pairs)
        return [numbered[number] for number in range(self._count)]

    def gather_states(self) -> list[dict[str, Any]]:
        """Every client's state, in order, on rank 0 alone: they hold the replay buffers."""
        own = {client.number: client.state_dict() for client in self.clients}
        states = ChainMap(*gather_on_first(self._ranks, own))
        return [states[number] for number in sorted(states)]

    def hold_round_if_due(self) -> None:
        before, self._times_reached = self._times_reached, self._count_times()
        if self._times_reached > before:
            self.hold_round()

    def _count_times(self) -> int:
        own = [(client.learner.env_steps, client.episodes) for client in self.clients]
        steps, episodes = self._ranks.sum(torch.tensor(own).sum(0)).tolist()
        return self._settings.times_reached(steps / self._count, episodes / self._count)

    def hold_round(self) -> None:
        """Replace the shared layers of every online and target network by their averages."""
        models = [
            [side[name] for side in (client.online, client.target) for name in self.shared]
            + client.added
            for client in self.clients
        ]
        average = weighted_sum(models, self._weights(), self._ranks)
        for model in models:
            _assign(model, average)
        self.rounds += 1
        self.bytes_exchanged += 2 * self._count * sum(tensor.nbytes for tensor in models[0])

    def write_global_model(self, host: Any) -> None:
        """Give the global model the average, with client 0's personal layers and counts."""
        first_only = [float(client.number == 0) for client in self.clients]
        tensors, shares = host.policy.state_dict(), self._weights()
        if added := added_tensors(host):
            _assign(added, weighted_sum([x.added for x in self.clients], shares, self._ranks))
        counts = [name for name, x in tensors.items() if not x.is_floating_point()]
        for names, weights in ((self.shared, shares), (self.personal + counts, first_only)):
            models = [[client.online[name] for name in names] for client in self.clients]
            _assign([tensors[name] for name in names], weighted_sum(models, weights, self._ranks))

    def personal_layers(self, client: Client) -> dict[str, Tensor]:
        return {name: client.online[name] for name in self.personal}

    def _weights(self) -> list[float]:
        own = [(client.learner.env_steps, client.score) for client in self.clients]
        steps, scores = zip(*self.gather(own), strict=True)
        weights = client_weights(self._settings.weighting, steps, scores)
        return [float(weights[client.number]) for client in self.clients]

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "bytes": self.bytes_exchanged}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.rounds, self.bytes_exchanged = saved["rounds"], saved["bytes"]


def _assign(tensors: list[Tensor], values: list[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)
