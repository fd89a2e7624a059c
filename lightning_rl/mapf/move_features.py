"""The `moves` observation: what lies along each of an agent's moves, and a vector on itself.

It holds no compass direction, so what is learned about one corridor serves for all. An agent knows
the whole map, and of the other agents only those in its field of view.
"""

import numpy as np
from numba import njit

from lightning_rl.mapf.corridors import exits_from, follower_of, ways_on
from lightning_rl.mapf.grid import NONE, WAIT
from lightning_rl.mapf.routes import WORST, hinders

OWN_SIZE = 9
CORRIDOR, TRAFFIC, RIVALS, MOVE_SIZE = 14, 18, 31, 35  # where each part of a move's row starts
_LONGEST_CORRIDOR = 24


@njit(cache=True)
def fill_moves(
    radius: int,
    successors: np.ndarray,
    distances: np.ndarray,
    cells: np.ndarray,
    points: np.ndarray,
    previous: np.ndarray,
    failed: np.ndarray,
    away: np.ndarray,
    moves_on: np.ndarray,
    costs: np.ndarray,
    moves: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Write one world's `moves`, `[N, actions, MOVE_SIZE]`, and `vectors`; both start as zeros.

    `previous` is where each agent stood a step ago, and `costs` are those of `routes`.
    """
    agents = len(cells)
    urgency = away * agents - np.arange(agents)  # PIBT's order
    patience = np.minimum(np.log1p(away) / 5, 1.0)
    seen, in_sight = np.full(len(successors), NONE, np.int32), np.empty(agents, np.int32)
    for agent in range(agents):
        here, to_goal, count, ahead_of = cells[agent], distances[agent], 0, 0
        for other in range(agents):
            down, right = points[other, 0] - points[agent, 0], points[other, 1] - points[agent, 1]
            if max(abs(down), abs(right)) <= radius:
                seen[cells[other]], in_sight[count], count = other, cells[other], count + 1
                ahead_of += urgency[agent] >= urgency[other]
        own, best = vectors[agent], costs[agent, 1:].min()
        own[0], own[1] = to_goal[here] == 0, 1 / (1 + 0.5 * to_goal[here])
        own[2], own[3], own[4] = min(1.0, to_goal[here] / 24), failed[agent], moves_on[agent]
        own[5], own[6], own[7] = patience[agent], ahead_of / count, min(1.0, count / 32)
        own[8] = min(1.0, ways_on(successors, NONE, here)[0] / 4)
        for action in range(successors.shape[1]):
            cell, move = successors[here, action], moves[agent, action]
            if cell == NONE:
                continue
            move[0], move[1], move[2] = action == WAIT, to_goal[cell] == 0, cell == previous[agent]
            _describe_rivals(successors, distances, seen, urgency, agent, cell, move[RIVALS:])
            if action == WAIT:
                continue
            move[3], move[4] = to_goal[cell] < to_goal[here], costs[agent, action] == best
            move[5] = min(1.0, (costs[agent, action] - best) / 3)
            move[6], move[7] = costs[agent, action] / WORST, seen[cell] != NONE
            move[8] = cell - here == here - previous[agent]
            move[9] = hinders(successors, distances, seen, here, cell)
            move[10] = exits_from(successors, distances, seen, here, cell)[0] > 1
            _describe_corridor(successors, distances, seen, agent, here, cell, move[CORRIDOR:])
            _describe_traffic(
                successors, distances, seen, urgency, patience, previous, failed, agent, here, cell,
                move[TRAFFIC:],
            )  # fmt: skip
            if to_goal[cell] < to_goal[here]:
                follower = follower_of(
                    successors, distances, seen, agent, here, cell, moves_on[agent]
                )
                move[11] = follower != NONE
                for way in range(1, successors.shape[1] if follower != NONE else 0):
                    beside = successors[here, way]
                    if beside != NONE:
                        moves[agent, way, 12] = beside == cells[follower]
                        moves[agent, way, 13] = (
                            distances[follower, beside] < distances[follower, here]
                        )
        for index in range(count):
            seen[in_sight[index]] = NONE


@njit(cache=True)
def _describe_rivals(
    successors: np.ndarray,
    distances: np.ndarray,
    seen: np.ndarray,
    urgency: np.ndarray,
    agent: int,
    cell: int,
    out: np.ndarray,
) -> None:
    """Whether others want `cell`, more urgently or as their goal, and how much room is round it."""
    for action in range(1, successors.shape[1]):
        beside = successors[cell, action]
        if beside == NONE:
            continue
        other = seen[beside]
        if other == NONE:
            out[0] += 1 / (successors.shape[1] - 1)
        elif other != agent and distances[other, cell] < distances[other, beside]:
            out[1] = 1
            out[2] = max(out[2], urgency[other] > urgency[agent])
            out[3] = max(out[3], distances[other, cell] == 0)


@njit(cache=True)
def _describe_corridor(
    successors: np.ndarray,
    distances: np.ndarray,
    seen: np.ndarray,
    agent: int,
    behind: int,
    cell: int,
    out: np.ndarray,
) -> None:
    """How far off the next junction is, whether the way ends first, and if the goal is on it."""
    ways = 1
    for length in range(1, _LONGEST_CORRIDOR + 1):
        exits, onward = exits_from(successors, distances, seen, behind, cell)
        ways = max(ways, ways_on(successors, behind, cell)[0])
        out[0], out[1], out[2] = 1 / length, exits == 0, exits == 0 and ways == 1
        out[3] = max(out[3], distances[agent, cell] == 0)
        if exits != 1:
            return
        behind, cell = cell, onward


@njit(cache=True)
def _describe_traffic(
    successors: np.ndarray,
    distances: np.ndarray,
    seen: np.ndarray,
    urgency: np.ndarray,
    patience: np.ndarray,
    previous: np.ndarray,
    failed: np.ndarray,
    agent: int,
    behind: int,
    cell: int,
    out: np.ndarray,
) -> None:
    """The agents up to the next junction: the first of them, then all of them together."""
    here, met = behind, 0
    for length in range(1, _LONGEST_CORRIDOR + 1):
        other = seen[cell]
        if other == agent:
            return
        if other != NONE:
            resting = distances[other, cell] == 0
            oncoming = distances[other, behind] < distances[other, cell]
            outranks = urgency[other] > urgency[agent]
            if met == 0:
                out[0], out[1], out[2], out[3] = 1 / length, resting, oncoming, outranks
                out[4], out[5] = patience[other] - patience[agent], failed[other]
                out[6] = previous[other] != cell and previous[other] != behind
                out[7] = distances[other, here] == 0
            met += 1
            kind = 8 if resting else 9 if oncoming else 10
            out[kind] = min(1.0, out[kind] + 1 / 3)
            if oncoming and outranks:
                out[11], out[12] = 1, max(out[12], met == length)  # it pushes an unbroken queue
        ways, onward = ways_on(successors, behind, cell)
        if ways != 1:
            return
        behind, cell = cell, onward
