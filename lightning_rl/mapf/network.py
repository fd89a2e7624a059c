"""PICO's network (Li et al., ICRA 2022). All agents share it, and each has its own memory."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from lightning_rl.mapf import communication
from lightning_rl.mapf.grid import count_actions
from lightning_rl.mapf.observation import shapes
from lightning_rl.mapf.sight import DEFAULT_SIGHT, Sight

Communication = Literal["priority", "average", "none", "shuffled"]


class Memory(NamedTuple):
    """What agents carry from step to step; all zeros at the start of an episode."""

    hidden: Tensor  # [B, N, width]
    cell: Tensor  # [B, N, width]
    roles: Tensor  # [B, N]


class Heads(NamedTuple):
    """`[T, B, N]` each; the first two have an axis of actions too. All but `value` are logits."""

    policy: Tensor  # a move into a wall has probability zero
    unmasked: Tensor
    value: Tensor
    blocking: Tensor
    on_goal: Tensor
    priority: Tensor


class FleetNetwork(nn.Module):
    """What PICO adds to any encoder: a memory, a priority and an exchange of messages.

    `forward` runs `T` steps of observations, `[T, B, N, ...]`: one when acting, a chunk in a loss.
    """

    def __init__(self, communication: Communication, radius: int) -> None:
        super().__init__()
        self.communication = communication
        self.radius = radius

    def add_memory_and_messages(self, width: int, message_size: int) -> None:
        self.norm = nn.LayerNorm(width)
        self.lstm = nn.LSTM(width, width)
        self.priority = nn.Linear(width, 1)
        self.message = nn.Linear(width, message_size)
        self.merge = nn.Sequential(nn.Linear(width + message_size, width), nn.ReLU(inplace=True))

    def initial_memory(self, worlds: int, agents: int) -> Memory:
        hidden = self.priority.weight.new_zeros(worlds, agents, self.lstm.hidden_size)
        return Memory(hidden, hidden.clone(), hidden.new_zeros(worlds, agents, dtype=torch.long))

    def remember_and_communicate(
        self, encoded: Tensor, points: Tensor, memory: Memory
    ) -> tuple[Tensor, Tensor, Memory]:
        """From `encoded`, `[T, B, N, width]`: each agent's state, its priority, and the memory."""
        start = memory.hidden.flatten(0, 1)[None], memory.cell.flatten(0, 1)[None]
        lstm_output, (hidden, cell) = self.lstm(encoded.flatten(1, 2), start)
        state = encoded + lstm_output.view_as(encoded)
        priority = self.priority(state).squeeze(-1)
        received, roles = self._exchange(self.message(state), priority, points, memory.roles)
        memory = Memory(hidden.view_as(state[0]), cell.view_as(state[0]), roles)
        return self.merge(torch.cat([state, received], dim=-1)), priority, memory

    def _exchange(
        self, messages: Tensor, priority: Tensor, points: Tensor, roles: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What each agent receives at each step, and the roles after the last."""
        if self.communication == "none":
            return messages, roles
        visible = communication.visibility(points, self.radius)
        if self.communication == "average":
            return communication.average_neighbours(visible, messages), roles
        if self.communication == "shuffled":
            priority = communication.shuffled(priority, points)
        history = communication.cluster(visible, priority, roles)
        return communication.relay_through_leaders(
            visible, history == communication.HIGH, messages
        ), history[-1]


class PicoNetwork(FleetNetwork):
    def __init__(
        self,
        channels: Sequence[int],
        convolutions: int,
        width: int,
        message_size: int,
        communication: Communication,
        diagonal: bool,
        sight: Sight = DEFAULT_SIGHT,
    ) -> None:
        """Each entry of `channels` is a stage of `convolutions` layers that halves the window."""
        super().__init__(communication, sight.radius)
        actions = count_actions(diagonal)
        layers: list[nn.Module] = []
        (side, _, depth), vector_size = shapes(sight, actions)
        for stage in channels:
            for _ in range(convolutions - 1):
                layers += [nn.Conv2d(depth, stage, 3, padding=1), nn.ReLU(inplace=True)]
                depth = stage
            layers += [nn.Conv2d(depth, stage, 3, stride=2), nn.ReLU(inplace=True)]
            depth, side = stage, (side - 1) // 2
        self.convolutions = nn.Sequential(*layers)
        self.from_window = nn.Linear(depth * side * side, width, bias=False)
        self.from_vector = nn.Linear(vector_size, width)
        self.residual = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, width)
        )
        self.add_memory_and_messages(width, message_size)
        self.heads = nn.Linear(width, actions + 3)

    def forward(
        self, window: Tensor, vector: Tensor, valid: Tensor, points: Tensor, memory: Memory
    ) -> tuple[Heads, Memory]:
        window, vector = (x.to(self.heads.weight.dtype) for x in (window, vector))
        images = window.flatten(0, 2).permute(0, 3, 1, 2)
        seen = self.convolutions(images).permute(0, 2, 3, 1).flatten(1)
        encoded = torch.relu(self.from_window(seen) + self.from_vector(vector.flatten(0, 2)))
        encoded = self.norm(encoded + self.residual(encoded)).unflatten(0, valid.shape[:3])
        state, priority, memory = self.remember_and_communicate(encoded, points, memory)
        outputs = self.heads(state)
        logits, (value, blocking, on_goal) = outputs[..., :-3], outputs[..., -3:].unbind(-1)
        policy = logits.masked_fill(~valid, torch.finfo(logits.dtype).min)
        return Heads(policy, logits, value, blocking, on_goal, priority), memory
