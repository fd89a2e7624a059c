"""PICO's network (Li et al., ICRA 2022). All agents share it, and each has its own memory."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from lightning_rl.mapf import communication as talk
from lightning_rl.mapf.grid import count_actions
from lightning_rl.mapf.observation import CHANNELS, SIDE, vector_size

Communication = Literal["priority", "average", "none"]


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


class PicoNetwork(nn.Module):
    def __init__(
        self,
        channels: Sequence[int],
        convolutions: int,
        width: int,
        message_size: int,
        communication: Communication,
        diagonal: bool,
    ) -> None:
        """Each entry of `channels` is a stage of `convolutions` layers that halves the window."""
        super().__init__()
        self.communication = communication
        self.actions = count_actions(diagonal)
        layers: list[nn.Module] = []
        depth, side = CHANNELS, SIDE
        for stage in channels:
            for _ in range(convolutions - 1):
                layers += [nn.Conv2d(depth, stage, 3, padding=1), nn.ReLU(inplace=True)]
                depth = stage
            layers += [nn.Conv2d(depth, stage, 3, stride=2), nn.ReLU(inplace=True)]
            depth, side = stage, (side - 1) // 2
        self.convolutions = nn.Sequential(*layers)
        self.from_window = nn.Linear(depth * side * side, width, bias=False)
        self.from_vector = nn.Linear(vector_size(self.actions), width)
        self.residual = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, width)
        )
        self.norm = nn.LayerNorm(width)
        self.lstm = nn.LSTM(width, width)
        self.priority = nn.Linear(width, 1)
        self.message = nn.Linear(width, message_size)
        self.merge = nn.Sequential(nn.Linear(width + message_size, width), nn.ReLU(inplace=True))
        self.heads = nn.Linear(width, self.actions + 3)

    def initial_memory(self, worlds: int, agents: int) -> Memory:
        hidden = self.heads.weight.new_zeros(worlds, agents, self.lstm.hidden_size)
        return Memory(hidden, hidden.clone(), hidden.new_zeros(worlds, agents, dtype=torch.long))

    def forward(
        self, window: Tensor, vector: Tensor, valid: Tensor, points: Tensor, memory: Memory
    ) -> tuple[Heads, Memory]:
        """Run `T` steps of observations, `[T, B, N, ...]`: one when acting, a chunk in a loss."""
        steps, worlds, agents = valid.shape[:3]
        window, vector = (x.to(self.heads.weight.dtype) for x in (window, vector))
        images = window.flatten(0, 2).permute(0, 3, 1, 2)
        seen = self.convolutions(images).permute(0, 2, 3, 1).flatten(1)
        encoded = torch.relu(self.from_window(seen) + self.from_vector(vector.flatten(0, 2)))
        encoded = self.norm(encoded + self.residual(encoded)).view(steps, worlds * agents, -1)

        start = memory.hidden.flatten(0, 1)[None], memory.cell.flatten(0, 1)[None]
        recalled, (hidden, cell) = self.lstm(encoded, start)
        state = (encoded + recalled).view(steps, worlds, agents, -1)

        priority = self.priority(state).squeeze(-1)
        received, roles = self._exchange(self.message(state), priority, points, memory.roles)
        outputs = self.heads(self.merge(torch.cat([state, received], dim=-1)))
        logits, (value, blocking, on_goal) = outputs[..., :-3], outputs[..., -3:].unbind(-1)
        policy = logits.masked_fill(~valid, torch.finfo(logits.dtype).min)
        return (
            Heads(policy, logits, value, blocking, on_goal, priority),
            Memory(hidden.view(worlds, agents, -1), cell.view(worlds, agents, -1), roles),
        )

    def _exchange(
        self, messages: Tensor, priority: Tensor, points: Tensor, roles: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What each agent receives at each step, and the roles after the last."""
        if self.communication == "none":
            return messages, roles
        visible = talk.visibility(points)
        if self.communication == "average":
            return talk.average_neighbours(visible, messages), roles
        history = talk.cluster(visible, priority, roles)
        return talk.relay_through_leaders(visible, history == talk.HIGH, messages), history[-1]
