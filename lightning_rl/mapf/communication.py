"""PICO's communication: clustering agents by priority, and averaging their messages."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from lightning_rl.mapf.sight import DEFAULT_SIGHT

# An agent's role. Those below LOW are undefined, and count the steps that it has waited.
UNDEFINED, PATIENCE, LOW, HIGH = 0, 2, 3, 4


def visibility(points: Tensor, radius: int = DEFAULT_SIGHT.radius) -> Tensor:
    """`[..., N, N]` from `[..., N, 2]`: whether two agents are in each other's window."""
    rows, columns = points.to(torch.int16).unbind(-1)
    near_row = (rows[..., :, None] - rows[..., None, :]).abs() <= radius
    return near_row & ((columns[..., :, None] - columns[..., None, :]).abs() <= radius)


def shuffled(priority: Tensor, points: Tensor) -> Tensor:
    """Permute priorities `[..., N]` among agents: an ablation of whether they matter.

    The permutation is a hash of all agents' positions, so the loss sees the same one as acting.
    """
    places = points[..., 0].long() * 4099 + points[..., 1].long()
    keys = (places + 31 * places.sum(-1, keepdim=True)) % 1_000_003
    return priority.gather(-1, (keys * keys * 48_271 % 1_000_003).argsort(stable=True))


def cluster(visible: Tensor, priority: Tensor, roles: Tensor) -> Tensor:
    """The roles `[T, B, N]` after each step, from `roles` `[B, N]` before the first.

    All agents are updated from the same state, and the lower index wins a tie in priority.
    """
    history = np.empty((len(priority) + 1, *roles.shape), np.int64)
    history[0] = roles.cpu().numpy()
    scores = priority.detach().float().cpu().contiguous().numpy()
    _cluster(visible.cpu().contiguous().numpy(), scores, history)
    return torch.from_numpy(history[1:]).to(roles.device)


@njit(cache=True)
def _cluster(visible: np.ndarray, priority: np.ndarray, roles: np.ndarray) -> None:
    steps, worlds, agents = priority.shape
    for step in range(steps):
        for world in range(worlds):
            before, score = roles[step, world], priority[step, world]
            for agent in range(agents):
                outranked = sees_high = False
                for other in range(agents):
                    if other != agent and visible[step, world, agent, other]:
                        sees_high |= before[other] == HIGH
                        outranked |= score[other] > score[agent] or (
                            score[other] == score[agent] and other < agent
                        )
                role = before[agent]
                if role == HIGH:
                    role = LOW if outranked else HIGH
                elif sees_high:
                    role = LOW
                elif role == LOW:
                    role = UNDEFINED
                else:
                    role = role + 1 if outranked and role < PATIENCE else HIGH
                roles[step + 1, world, agent] = role


def average_neighbours(visible: Tensor, messages: Tensor) -> Tensor:
    """Each agent's mean of the `[..., N, D]` messages that it sees, its own included."""
    links = visible.to(messages.dtype)
    return links @ messages / links.sum(-1, keepdim=True)


def relay_through_leaders(visible: Tensor, high: Tensor, messages: Tensor) -> Tensor:
    """Each `high` agent broadcasts the mean that it sees, and all average what they receive.

    An agent that receives nothing keeps its own message.
    """
    links = (visible & high[..., None, :]).to(messages.dtype)
    leaders = links.sum(-1, keepdim=True)
    received = links @ average_neighbours(visible, messages) / leaders.clamp(min=1)
    return torch.where(leaders > 0, received, messages)
