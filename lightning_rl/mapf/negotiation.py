"""The network for the `moves` observation, in which conflicting moves exchange messages.

Every move that does not hit a wall has its own feature vector. In each round it receives messages
from its agent's other moves, from other moves into the same cell, and from moves that swap with or
cross it. These are the three kinds of conflict, so the network can decide who goes first.
"""

import torch
from torch import Tensor, nn

from lightning_rl.mapf.grid import MOVES
from lightning_rl.mapf.instance import MAX_SIDE
from lightning_rl.mapf.move_features import MOVE_SIZE, OWN_SIZE
from lightning_rl.mapf.network import Communication, FleetNetwork, Heads, Memory

_CONFLICTS = 3
_SPAN = 2 * MAX_SIDE + 2  # of a sum of two coordinates


def conflict_groups(points: Tensor, agent: Tensor, action: Tensor) -> Tensor:
    """Return group ids `[moves, 3]`, shared by moves with the same agent, target and midpoint.

    `points` is `[worlds, N, 2]`, and `agent` indexes the agents of all worlds, flattened.
    """
    source = points.flatten(0, 1).long()[agent]
    target = source + torch.as_tensor(MOVES, device=points.device)[action]
    world = agent // points.shape[1]
    places = [(world * _SPAN + at[:, 0]) * _SPAN + at[:, 1] for at in (target, source + target)]
    keys = torch.stack([_CONFLICTS * key + kind for kind, key in enumerate([agent, *places])], -1)
    return keys.unique(return_inverse=True)[1]


class Round(nn.Module):
    """One residual round of message passing between conflicting moves."""

    def __init__(self, width: int, message_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.say = nn.Linear(width, _CONFLICTS * message_size)
        self.think = nn.Linear(width, width)
        self.hear = nn.Linear(_CONFLICTS * message_size, width, bias=False)
        self.update = nn.Linear(width, width)

    def forward(self, moves: Tensor, groups: Tensor) -> Tensor:
        own = self.norm(moves)
        sent = self.say(own).relu().view(groups.numel(), -1)
        index = groups.view(-1, 1).expand_as(sent)
        received = torch.zeros_like(sent).scatter_add_(0, index, sent).gather(0, index) - sent
        return moves + self.update(
            (self.think(own) + self.hear(received.view(len(own), -1))).relu_()
        )


class MoveNetwork(FleetNetwork):
    """Half of the `rounds` come before the agent's memory and PICO's exchange, and half after."""

    def __init__(
        self, width: int, message_size: int, rounds: int, communication: Communication, radius: int
    ) -> None:
        super().__init__(communication, radius)
        self.from_move = nn.Linear(MOVE_SIZE, width)
        self.from_vector = nn.Linear(OWN_SIZE, width, bias=False)
        self.embed = nn.Linear(width, width)
        self.rounds = nn.ModuleList(Round(width, message_size) for _ in range(rounds))
        self.add_memory_and_messages(width, message_size)
        self.to_moves = nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, 1)
        self.heads = nn.Linear(width, 3)

    def forward(
        self, features: Tensor, vector: Tensor, valid: Tensor, points: Tensor, memory: Memory
    ) -> tuple[Heads, Memory]:
        features, vector = (x.to(self.heads.weight.dtype).flatten(0, 2) for x in (features, vector))
        agent, action = valid.flatten(0, 2).nonzero().unbind(-1)
        groups = conflict_groups(points.flatten(0, 1), agent, action)
        slot = agent * valid.shape[-1] + action
        own = self.from_vector(vector).index_select(0, agent)
        moves = self.from_move(features.flatten(0, 1).index_select(0, slot))
        moves = self.embed((moves + own).relu_())

        half = len(self.rounds) // 2
        for round_ in self.rounds[:half]:
            moves = round_(moves, groups)
        index = agent[:, None].expand_as(moves)
        pooled = moves.new_zeros(len(vector), moves.shape[1]).scatter_add_(0, index, moves)
        encoded = self.norm(pooled).unflatten(0, valid.shape[:3])
        state, priority, memory = self.remember_and_communicate(encoded, points, memory)
        moves = moves + self.to_moves(state.flatten(0, 2)).gather(0, index)
        for round_ in self.rounds[half:]:
            moves = round_(moves, groups)

        scores = self.score(moves).squeeze(-1)
        logits = scores.new_full((valid.numel(),), torch.finfo(scores.dtype).min)
        logits = logits.scatter(0, slot, scores).view(valid.shape)
        value, blocking, on_goal = self.heads(state).unbind(-1)
        return Heads(logits, logits, value, blocking, on_goal, priority), memory
