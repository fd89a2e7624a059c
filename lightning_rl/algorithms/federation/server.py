"""Rounds of exchange among clients, wherever they are."""

from collections import ChainMap
from typing import Any, TypeVar

import torch
from torch import Tensor

from lightning_rl.algorithms.dqn.federation_settings import FederationSettings
from lightning_rl.algorithms.federation.averaging import (
    added_tensors,
    client_weights,
    split_layers,
    weighted_mean,
)
from lightning_rl.algorithms.federation.client import Client
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.ranks import Ranks, gather_on_first

T = TypeVar("T")


class Server:
    """Holds the rounds of the `count` clients of all ranks, of which `clients` are this rank's.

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
        self._waited = 0  # intervals since the last round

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
        self._waited += self._times_reached - before
        if self._times_reached > before and self._is_wanted():
            self.hold_round()

    def _is_wanted(self) -> bool:
        """The determinant rule: one client that has learned enough calls a round for all."""
        if self._settings.sync != "determinant":
            return True
        gain = max(client.information_gain() for client in self.clients)
        return self._ranks.total(gain > self._settings.threshold / self._waited) > 0

    def _count_times(self) -> int:
        own = [(client.learner.env_steps, client.episodes) for client in self.clients]
        steps, episodes = self._ranks.sum(torch.tensor(own).sum(0)).tolist()
        return self._settings.times_reached(steps / self._count, episodes / self._count)

    def hold_round(self) -> None:
        if self._settings.shares_weights:
            self._average_weights()
        if self._settings.shares_transitions:
            self._pool_transitions()
        if self._settings.sync == "determinant":
            self._pool_information()
        self.rounds, self._waited = self.rounds + 1, 0

    def _pool_transitions(self) -> None:
        """Each client's unsent transitions go up once, and down to each of the others."""
        sent = self.gather([client.learner.replay.take_unsent() for client in self.clients])
        for sender, steps in enumerate(sent):
            if steps:
                for client in self.clients:
                    if client.number != sender:
                        client.receive(steps)
                self.bytes_exchanged += self._count * sum(x.nbytes for x in steps.values())

    def _pool_information(self) -> None:
        """A client that is sent the others' transitions has measured them itself."""
        own = [client.information for client in self.clients if client.information]
        added = [information.unsent for information in own]
        if not self._settings.shares_transitions:
            total = torch.stack(self.gather([unsent.cpu() for unsent in added])).sum(0)
            added = [total.to(self._ranks.device)] * len(own)
            self.bytes_exchanged += 2 * self._count * total.nbytes
        for information, sums in zip(own, added, strict=True):
            information.shared += sums
            information.unsent.zero_()

    def _average_weights(self) -> None:
        """Replace the shared layers of every online and target network by their averages."""
        models = [
            [side[name] for side in (client.online, client.target) for name in self.shared]
            + client.added
            for client in self.clients
        ]
        average = weighted_mean(models, self._weights(), self._ranks)
        for model in models:
            _assign(model, average)
        self.bytes_exchanged += 2 * self._count * sum(tensor.nbytes for tensor in models[0])

    def write_global_model(self, host: Algorithm) -> None:
        """Give the global model the average, with client 0's personal layers and counts."""
        first_only = [float(client.number == 0) for client in self.clients]
        tensors = host.policy.state_dict()
        shares = self._weights() if self._settings.shares_weights else first_only
        added = added_tensors(host)
        if added:
            _assign(added, weighted_mean([x.added for x in self.clients], shares, self._ranks))
        counts = [name for name, x in tensors.items() if not x.is_floating_point()]
        for names, weights in ((self.shared, shares), (self.personal + counts, first_only)):
            models = [[client.online[name] for name in names] for client in self.clients]
            _assign([tensors[name] for name in names], weighted_mean(models, weights, self._ranks))

    def personal_layers(self, client: Client) -> dict[str, Tensor]:
        return {name: client.online[name] for name in self.personal}

    def _weights(self) -> list[float]:
        own = [(client.learner.env_steps, client.score) for client in self.clients]
        steps, scores = zip(*self.gather(own), strict=True)
        weights = client_weights(self._settings.weighting, steps, scores)
        return [float(weights[client.number]) for client in self.clients]

    def totals(self) -> dict[str, float]:
        return {"rounds": self.rounds, "bytes": self.bytes_exchanged}

    def state_dict(self) -> dict[str, Any]:
        return self.totals() | {"waited": self._waited}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.rounds, self.bytes_exchanged = saved["rounds"], saved["bytes"]
        self._waited = saved["waited"]


def _assign(tensors: list[Tensor], values: list[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)
