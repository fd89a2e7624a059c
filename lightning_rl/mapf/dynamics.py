"""The compiled rules of the world: simultaneous moves, and who blocks whom."""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE, UNREACHABLE, swaps_or_crosses

SUCCEEDED, HIT_WALL, HIT_AGENT = 0, 1, 2
BLOCKING_DETOUR = 10


@njit(cache=True)
def move(
    successors: np.ndarray,
    cells: np.ndarray,
    occupant: np.ndarray,
    actions: np.ndarray,
    width: int,
    outcomes: np.ndarray,
) -> None:
    """Move all agents of all worlds at once, updating `cells`, `occupant` and `outcomes`.

    A move fails on a wall, a shared cell, a swap or a crossing. Its agent then stays, which fails
    whoever was following it. Following and rotation are allowed.
    """
    worlds, agents = cells.shape
    targets = np.empty(agents, np.int32)
    claims = np.zeros(successors.shape[1], np.int32)
    for world in range(worlds):
        now, here, outcome = cells[world], occupant[world], outcomes[world]
        for agent in range(agents):
            target = successors[world, now[agent], actions[world, agent]]
            outcome[agent] = HIT_WALL if target == NONE else SUCCEEDED
            targets[agent] = now[agent] if target == NONE else target
            claims[targets[agent]] += 1
        for agent in range(agents):
            if swaps_or_crosses(now[agent], targets[agent], width, here, targets):
                outcome[agent] = HIT_AGENT
        changed = True
        while changed:
            changed = False
            for agent in range(agents):
                if targets[agent] != now[agent] and (
                    outcome[agent] == HIT_AGENT or claims[targets[agent]] > 1
                ):
                    outcome[agent], targets[agent], changed = HIT_AGENT, now[agent], True
                    claims[now[agent]] += 1  # its old claim stands, so that its rivals fail too
        for agent in range(agents):
            target = successors[world, now[agent], actions[world, agent]]
            claims[now[agent]], here[now[agent]] = 0, NONE
            if target != NONE:
                claims[target] = 0
        for agent in range(agents):
            now[agent], here[targets[agent]] = targets[agent], agent


@njit(cache=True)
def count_blocked(
    successors: np.ndarray,
    distances: np.ndarray,
    cells: np.ndarray,
    goals: np.ndarray,
    resting: np.ndarray,
    width: int,
    radius: int,
    counts: np.ndarray,
) -> None:
    """Add to `counts` how many agents each `resting` agent blocks.

    It blocks one that it sees if that one's shortest path, with the others it sees as obstacles,
    vanishes or grows by more than `BLOCKING_DETOUR` when it is an obstacle too.
    """
    worlds, agents = cells.shape
    size = successors.shape[1]
    closed, seen = np.zeros(size, np.int32), np.zeros(size, np.int32)
    queue = np.empty((3, size * successors.shape[2] + 2), np.int32)
    visible = np.empty(agents, np.int32)
    search = 0
    for world in range(worlds):
        now, moves = cells[world], successors[world]
        for agent in range(agents):
            if not resting[world, agent]:
                continue
            row, column, count = now[agent] // width, now[agent] % width, 0
            for other in range(agents):
                if max(abs(now[other] // width - row), abs(now[other] % width - column)) <= radius:
                    visible[count], closed[now[other]], count = other, 1, count + 1
            for other in visible[:count]:
                start, to_goal = now[other], distances[world, other]
                if start == goals[world, other] or closed[goals[world, other]]:
                    continue
                search += 2
                around = _path_length(moves, to_goal, start, closed, seen, search, queue)
                if around > to_goal[start] + BLOCKING_DETOUR:
                    closed[now[agent]] = 0
                    through = _path_length(moves, to_goal, start, closed, seen, search + 1, queue)
                    closed[now[agent]] = 1
                    counts[world, agent] += around > through + BLOCKING_DETOUR
            for other in visible[:count]:
                closed[now[other]] = 0


@njit(cache=True)
def _path_length(
    successors: np.ndarray,
    to_goal: np.ndarray,
    start: int,
    closed: np.ndarray,
    seen: np.ndarray,
    search: int,
    stacks: np.ndarray,
) -> int:
    """A* around `closed` cells. A move adds 0, 1 or 2 to the estimate, so 3 stacks are a queue."""
    estimate = to_goal[start]
    stacks[estimate % 3, 0], stacks[(estimate + 1) % 3, 0], stacks[(estimate + 2) % 3, 0] = 1, 0, 0
    stacks[estimate % 3, 1] = start  # column 0 holds each stack's height
    while stacks[0, 0] + stacks[1, 0] + stacks[2, 0] > 0:
        level = estimate % 3
        if stacks[level, 0] == 0:
            estimate += 1
            continue
        cell = stacks[level, stacks[level, 0]]
        stacks[level, 0] -= 1
        if to_goal[cell] == 0:
            return estimate
        if seen[cell] == search:
            continue
        seen[cell] = search
        for action in range(1, successors.shape[1]):
            neighbour = successors[cell, action]
            if neighbour != NONE and not closed[neighbour] and seen[neighbour] != search:
                later = (level + 1 + to_goal[neighbour] - to_goal[cell]) % 3
                stacks[later, 0] += 1
                stacks[later, stacks[later, 0]] = neighbour
    return UNREACHABLE
