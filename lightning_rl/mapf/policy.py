"""PICO's network as a `Policy`, so that it is saved and loaded like any other."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from lightning_rl.mapf.negotiation import MoveNetwork
from lightning_rl.mapf.network import FleetNetwork, Heads, Memory, PicoNetwork
from lightning_rl.mapf.sight import Sight
from lightning_rl.mapf.spaces import FleetActions, FleetObservations
from lightning_rl.mapf.world import Observation
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.modes import evaluating
from lightning_rl.nn.policy import Policy


class PicoPolicy(Policy):
    """Controls any number of agents. The spaces are one agent's; `options` go to the network."""

    drives_a_fleet = True

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: NetworkConfig,
        **options: Any,
    ) -> None:
        super().__init__(observation_space, action_space, network, **options)
        self.observations = FleetObservations(observation_space)
        self.actions = FleetActions.of(action_space)
        self.sight = Sight(**options.pop("sight", {}))
        self.net: FleetNetwork
        if self.sight.observation == "moves":
            del options["diagonal"]
            self.net = MoveNetwork(**options, radius=self.sight.radius)
        else:
            self.net = PicoNetwork(**options, sight=self.sight)

    @property
    def is_greedy_by_default(self) -> bool:
        """Only if it was scored so, since sampling breaks the ties between agents."""
        return self.acts_greedily is True

    @property
    def diagonal(self) -> bool:
        return self.options["diagonal"]

    @torch.no_grad()
    def run_network(self, observation: Observation, memory: Memory) -> tuple[Heads, Memory]:
        """One step of a batch of worlds; the heads have no time axis."""
        inputs = (torch.as_tensor(part, device=self.device)[None] for part in observation)
        with evaluating(self):
            heads, memory = self.net(*inputs, memory)
        return Heads(*(head[0] for head in heads)), memory

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Actions `[B, N]` for encoded fleets `[B, N, size]`, whose observations hold the mask.

        The state is empty at first, as only the observation tells how many agents there are.
        """
        worlds, agents = observation.shape[:2]
        window, vector, valid, points = (
            observation[None, ..., part.columns].unflatten(-1, part.space.shape or ())
            for part in self.observations.parts
        )
        memory = self.net.initial_memory(worlds, agents)
        if state.numel():
            hidden, cell = state[..., :-1].chunk(2, dim=-1)
            memory = Memory(hidden.contiguous(), cell.contiguous(), state[..., -1].long())
        heads, memory = self.net(window, vector, valid.bool(), points, memory)
        state = torch.cat([memory.hidden, memory.cell, memory.roles[..., None]], dim=-1)
        logits = heads.policy[0]
        return logits.argmax(-1) if generator is None else sample(logits, generator), state


def sample(logits: Tensor, generator: torch.Generator) -> Tensor:
    probabilities = logits.flatten(0, -2).float().softmax(-1)
    return torch.multinomial(probabilities, 1, generator=generator).view(logits.shape[:-1])
